#include "engine/base/reporter.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_WARNINGS 200 /* kept; any more are still said */

void warnings_add(Warnings *warnings, const char *text)
{
    bool keeps = warnings && warnings->count < MAX_WARNINGS;
    for (int64_t i = 0; keeps && i < warnings->count; i++)
        keeps = !text_equal(warnings->items[i], text);
    if (keeps)
        ARRAY_PUSH(warnings, text_copy(text));
}

void warnings_clear(Warnings *warnings)
{
    for (int64_t i = 0; i < warnings->count; i++)
        free(warnings->items[i]);
    free(warnings->items);
    *warnings = (Warnings){0};
}

static void say(const Reporter *reporter, Message message, const char *format, va_list arguments)
{
    if (!reporter || !reporter->say)
        return;
    char text[2048];
    vsnprintf(text, sizeof text, format, arguments);
    message.text = text;
    if (message.warns)
        warnings_add(reporter->warnings, text);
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
