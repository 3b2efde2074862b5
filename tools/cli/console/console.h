/* The command line is the only code that prints. Results go to standard output, and all else to standard
 * error. With --json, standard output gets one object and nothing more. */
#pragma once

#include <stdio.h>

#include "engine/base/reporter.h"
#include "tools/train/options/options.h"

extern const Reporter CONSOLE;

/* Where tables and other results for people go. On ranks other than 0, that is nowhere. */
FILE *text_stream(const Options *options);
bool takes_colour(FILE *stream); /* a terminal, unless NO_COLOR or TERM says otherwise */

/* For text that came from files: control characters, and bytes that are not UTF-8, are written as \xNN. A
 * message keeps its line breaks, and gets a last one. */
void print_plain(FILE *to, const char *text);
void print_prose(FILE *to, const char *text); /* keeps line breaks and tabs */
void print_line(FILE *to, const char *format, ...) PRINTF_LIKE(2);
void print_message(const char *prefix, const char *text);

/* A line that the next one replaces, on a terminal. Elsewhere it stays, so it is printed only now and then,
 * or if it is `final`. */
void show_status(bool final, const char *format, ...) PRINTF_LIKE(2);
void clear_status(void); /* before anything else is printed */

void print_json(const json_t *object);
json_t *ids_json(const int32_t *ids, int64_t count);

/* A member of an object, which may be null. A missing number is NAN, and a missing text null. */
double number_in(const json_t *object, const char *key);
const char *text_in(const json_t *object, const char *key);

static inline const char *plural(int64_t count)
{
    return count == 1 ? "" : "s";
}

#define ADD_TEXT(path, ...) text_append((path).text, sizeof(path).text, __VA_ARGS__)
