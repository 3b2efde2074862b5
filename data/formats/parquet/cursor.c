#include "data/formats/parquet/cursor.h"

#define WINDOW_BYTES (8 * KIB)
#define THRIFT_DEPTH_LIMIT 16

void cursor_start(Cursor *cursor, Stretch stretch)
{
    *cursor = (Cursor){stretch, .window = cursor->window};
}

void cursor_release(Cursor *cursor)
{
    free(cursor->window);
}

Stretch cursor_skip(Cursor *cursor, int64_t size)
{
    Stretch skipped = cursor->rest;
    cursor->failed |= size < 0 || size > cursor_left(cursor);
    cursor->rest.at += cursor->failed ? 0 : size;
    skipped.end = cursor->rest.at;
    return skipped;
}

Span cursor_take(Cursor *cursor, int64_t size)
{
    Stretch taken = cursor_skip(cursor, size);
    if (cursor->failed || size == 0)
        return (Span){"", 0};
    if (!taken.file)
        return (Span){taken.memory + taken.at, size};
    if (taken.at < cursor->window_at || taken.end > cursor->window_at + cursor->window_size) {
        cursor->window_at = taken.at;
        cursor->window_size = MAX(size, MIN(WINDOW_BYTES, cursor->rest.end - taken.at));
        cursor->window = host_resize(cursor->window, cursor->window_size, 1);
        cursor->failed = file_read_at(taken.file, cursor->window, cursor->window_size, taken.at) != STATUS_OK;
    }
    return (Span){cursor->window + (taken.at - cursor->window_at), cursor->failed ? 0 : size};
}

uint64_t cursor_little_endian(Cursor *cursor, int size)
{
    Span bytes = cursor_take(cursor, size);
    uint64_t value = 0;
    while (bytes.size > 0)
        value = value << 8 | (uint8_t)bytes.bytes[--bytes.size];
    return value;
}

uint64_t cursor_varint(Cursor *cursor)
{
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
        uint64_t byte = cursor_little_endian(cursor, 1);
        value |= (byte & 0x7f) << shift;
        if (byte < 0x80)
            return value;
    }
    cursor->failed = true;
    return 0;
}

int64_t cursor_zigzag(Cursor *cursor)
{
    uint64_t value = cursor_varint(cursor);
    return (int64_t)(value >> 1 ^ -(value & 1));
}

/* ---- Thrift ---- */

typedef enum {
    THRIFT_TRUE = 1,
    THRIFT_FALSE,
    THRIFT_BYTE,
    THRIFT_I16,
    THRIFT_I32,
    THRIFT_I64,
    THRIFT_DOUBLE,
    THRIFT_STRING,
    THRIFT_LIST,
    THRIFT_SET,
    THRIFT_STRUCT = 12
} ThriftType;

static ThriftField read_field(Cursor *cursor, ThriftType type, int depth);

static ThriftStruct read_struct(Cursor *cursor, int depth)
{
    ThriftStruct read = {0};
    for (uint64_t number = 0, head; (head = cursor_little_endian(cursor, 1));) {
        number = head >> 4 ? number + (head >> 4) : (uint64_t)cursor_zigzag(cursor);
        ThriftField field = read_field(cursor, head & 15, depth + 1);
        if (number < THRIFT_FIELDS && !cursor->failed)
            read.fields[number] = field;
    }
    return read;
}

static ThriftField read_list(Cursor *cursor, int depth)
{
    uint64_t head = cursor_little_endian(cursor, 1);
    ThriftField list = {true, (int64_t)(head >> 4 == 15 ? cursor_varint(cursor) : head >> 4)};
    list.at = cursor->rest.at;
    cursor->failed |= list.number < 0 || list.number > cursor_left(cursor);
    for (int64_t i = 0; i < list.number && !cursor->failed; i++)
        read_field(cursor, MAX(head & 15, THRIFT_BYTE), depth + 1); /* here a boolean takes a byte */
    return list;
}

static ThriftField read_field(Cursor *cursor, ThriftType type, int depth)
{
    ThriftField field = {true, type == THRIFT_TRUE, cursor->rest.at};
    cursor->failed |= depth > THRIFT_DEPTH_LIMIT;
    switch (type) {
    case THRIFT_TRUE:
    case THRIFT_FALSE:
        break;
    case THRIFT_BYTE:
    case THRIFT_DOUBLE:
        field.number = (int64_t)cursor_little_endian(cursor, type == THRIFT_BYTE ? 1 : 8);
        break;
    case THRIFT_I16:
    case THRIFT_I32:
    case THRIFT_I64:
        field.number = cursor_zigzag(cursor);
        break;
    case THRIFT_STRING:
        field.number = (int64_t)cursor_varint(cursor);
        field.at = cursor_skip(cursor, field.number).at;
        break;
    case THRIFT_LIST:
    case THRIFT_SET:
        return read_list(cursor, depth);
    case THRIFT_STRUCT:
        read_struct(cursor, depth);
        break;
    default:
        cursor->failed = true;
    }
    return field;
}

ThriftStruct thrift_next(Cursor *cursor)
{
    return read_struct(cursor, 0);
}

ThriftStruct thrift_struct(Cursor *cursor, ThriftField field)
{
    if (!field.is_set)
        return (ThriftStruct){0};
    cursor->rest.at = field.at;
    return thrift_next(cursor);
}

Span thrift_string(Cursor *cursor, ThriftField field)
{
    if (!field.is_set)
        return (Span){"", 0};
    cursor->rest.at = field.at;
    return cursor_take(cursor, field.number);
}
