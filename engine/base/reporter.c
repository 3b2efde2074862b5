#include "engine/base/reporter.h"

#include <stdarg.h>
#include <stdio.h>

static void say(const Reporter *reporter, Message message, const char *format, va_list arguments)
{
    if (!reporter || !reporter->say)
        return;
    char text[2048];
    vsnprintf(text, sizeof text, format, arguments);
    message.text = text;
    reporter->say(reporter->context, message);
}

void report_note(const Reporter *reporter, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    say(reporter, (Message){0}, format, arguments);
    va_end(arguments);
}

void report_warning(const Reporter *reporter, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    say(reporter, (Message){.warns = true}, format, arguments);
    va_end(arguments);
}

void report_own_warning(const Reporter *reporter, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    say(reporter, (Message){.warns = true, .own = true}, format, arguments);
    va_end(arguments);
}

void report_progress(const Reporter *reporter, const char *what, int64_t done_bytes, int64_t total_bytes)
{
    if (reporter && reporter->progress)
        reporter->progress(reporter->context, what, done_bytes, total_bytes);
}
