/* Strings that know where their bytes came from. Every operation on them carries the marks along. */
#pragma once

#include "data/chat/jinja/machine.h"

#define NO_ORIGIN 0 /* the template's own text */

typedef enum {
    MARK_DATA,       /* bytes of an input string; empty where none of them is left */
    MARK_ITERATION,  /* what one pass of a loop over an input object wrote */
    MARK_GENERATION, /* what a {% generation %} block wrote */
} MarkKind;

/* Data marks come in order and do not overlap. The other kinds follow the marks that they enclose. */
typedef struct {
    int32_t start, end;
    int32_t origin; /* a number that the caller gave to the input */
    MarkKind kind;
} Mark;

/* A string being written, in the arena; empty when zeroed. */
typedef struct {
    SpanBuffer bytes;
    ARRAY(Mark) marks;
    int64_t shared_marks; /* those that a finished string holds, which must not change */
} Writer;

/* Valid UTF-8, and immutable. */
typedef struct {
    Span span;
    const Mark *marks;
    int64_t mark_count;
    Writer *writer; /* whose beginning it is, or null */
} String;

#define NOT_FOUND (-1)

/* The string borrows `span`. */
const String *string_new(Machine *m, Span span, int32_t origin);
const String *string_slice(Machine *m, const String *string, int64_t start, int64_t end);

/* Takes time for `right` alone where `left` is the latest result, so a sum that grows in a loop is linear. */
const String *string_concatenate(Machine *m, const String *left, const String *right);

/* The offset of the first `needle` at or after `from`, or NOT_FOUND. */
int64_t string_find(Machine *m, const String *string, Span needle, int64_t from);

void writer_span(Machine *m, Writer *out, Span span);
void writer_text(Machine *m, Writer *out, const char *text);
void writer_character(Machine *m, Writer *out, int32_t character);
void writer_string(Machine *m, Writer *out, const String *string);
void writer_slice(Machine *m, Writer *out, const String *string, int64_t start, int64_t end);

/* Writes `replacement` for a slice of `string`, and gives it that slice's marks. */
void writer_instead(Machine *m, Writer *out, const String *string, int64_t start, int64_t end,
                    Span replacement);

/* Marks all that was written since `start`. */
void writer_mark(Machine *m, Writer *out, int64_t start, MarkKind kind, int32_t origin);

const String *writer_finish(Machine *m, Writer *out);

/* For "%.*s" in a message. */
#define QUOTED(span) (int)MIN((span).size, 400), (span).bytes
