#include "data/formats/location.h"

#include <stdarg.h>
#include <stdio.h>

void location_release(Location *at)
{
    json_decref(at->said);
}

Path location_text(const Location *at)
{
    return at->line ? path_format("%s:%lld", at->path, (long long)at->line) : path_format("%s", at->path);
}

static void report(const Location *at, bool warns, const char *format, va_list arguments)
{
    char text[1024];
    vsnprintf(text, sizeof text, format, arguments);
    (warns ? report_warning : report_note)(at->reporter, "%s: %s", location_text(at).text, text);
}

void report_at(const Location *at, bool warns, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    report(at, warns, format, arguments);
    va_end(arguments);
}

void report_once(Location *at, bool warns, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (json_set_add(&at->said, format))
        report(at, warns, format, arguments);
    va_end(arguments);
}
