/* Reads a stretch of bytes that lies in memory or in a file, and the Thrift structures in it. */
#pragma once

#include "data/files.h"

typedef struct {
    const OpenFile *file; /* null where the bytes are in `memory` */
    const char *memory;
    int64_t at, end;
} Stretch;

/* Reading past the end gives zeros and sets `failed`, so a caller checks once, after many reads. */
typedef struct {
    Stretch rest;
    bool failed;
    char *window; /* the part of a file that was last read */
    int64_t window_at, window_size;
} Cursor;

void cursor_start(Cursor *cursor, Stretch stretch); /* a zeroed one, or one that was used before */
void cursor_release(Cursor *cursor);

static inline int64_t cursor_left(const Cursor *cursor)
{
    return cursor->rest.end - cursor->rest.at;
}

Stretch cursor_skip(Cursor *cursor, int64_t size); /* gives what it skipped */
Span cursor_take(Cursor *cursor, int64_t size);    /* valid until the next read; empty on failure */
uint64_t cursor_little_endian(Cursor *cursor, int size);
uint64_t cursor_varint(Cursor *cursor);
int64_t cursor_zigzag(Cursor *cursor);

/* ---- Thrift's compact protocol ---- */

#define THRIFT_FIELDS 20 /* those with higher numbers are skipped */

typedef struct {
    bool is_set;
    int64_t number; /* an integer, a boolean, or the length of a list or a string */
    int64_t at;     /* where a string's bytes, a list's elements or a struct's fields begin */
} ThriftField;

typedef struct {
    ThriftField fields[THRIFT_FIELDS]; /* by number */
} ThriftStruct;

/* The struct that comes next. What is nested in it is only located. */
ThriftStruct thrift_next(Cursor *cursor);

/* These two move the cursor. A field that is not set gives an empty result. */
ThriftStruct thrift_struct(Cursor *cursor, ThriftField field);
Span thrift_string(Cursor *cursor, ThriftField field);
