/* A column's pages, and the levels and values in them. */
#include "data/formats/parquet/parquet.h"

/* The numbers of Thrift's fields. The three kinds of page have their count in common. */
enum { CHUNK_FILE = 1, CHUNK_METADATA = 3 };
enum { CHUNK_CODEC = 4, CHUNK_ENTRIES, CHUNK_FIRST_PAGE = 9, CHUNK_DICTIONARY = 11 };
enum { PAGE_TYPE = 1, PAGE_SIZE, PAGE_PACKED_SIZE, PAGE_CHECKSUM, PAGE_V1, PAGE_DICTIONARY = 7, PAGE_V2 };
enum { PAGE_COUNT = 1, V1_ENCODING, V1_DEFINITION_ENCODING, V1_REPETITION_ENCODING };
enum { V2_ENCODING = 4, V2_DEFINITION_BYTES, V2_REPETITION_BYTES, V2_IS_COMPRESSED };

enum { TYPE_V1, TYPE_DICTIONARY = 2, TYPE_V2 };

enum {
    PLAIN,
    PLAIN_DICTIONARY = 2,
    RLE,
    BIT_PACKED,
    DELTA_BINARY_PACKED,
    DELTA_LENGTH_BYTE_ARRAY,
    DELTA_BYTE_ARRAY,
    RLE_DICTIONARY,
    BYTE_STREAM_SPLIT
};

#define MAGIC_BYTES 4

Status column_open(Column *column, const SchemaNode *node, PageStore *store, Cursor *footer)
{
    ThriftStruct chunk = thrift_next(footer);
    int64_t next = footer->rest.at;
    ThriftStruct metadata = thrift_struct(footer, chunk.fields[CHUNK_METADATA]);
    footer->rest.at = next;
    int64_t start = metadata.fields[CHUNK_FIRST_PAGE].number,
            dictionary = metadata.fields[CHUNK_DICTIONARY].number;
    if (dictionary >= MAGIC_BYTES && (dictionary < start || start < MAGIC_BYTES))
        start = dictionary;
    /* Some writers misstate a chunk's size, so its count of entries ends it. */
    *column = (Column){node,
                       store,
                       metadata.fields[CHUNK_CODEC].number,
                       {footer->rest.file, NULL, start, footer->rest.end},
                       metadata.fields[CHUNK_ENTRIES].number};
    if (chunk.fields[CHUNK_FILE].number > 0)
        return FAIL("its values lie in other files; name those");
    if (footer->failed || start < 0 || start > footer->rest.end || column->left < 0)
        return FAIL_DAMAGED("its footer misplaces a column");
    return check_codec(column->codec);
}

void column_close(Column *column)
{
    page_release(column->store, &column->page);
    page_release(column->store, &column->dictionary);
    Cursor *cursors[] = {
        &column->dictionary_values, &column->repetitions.bits.in, &column->definitions.bits.in,
        &column->indices.bits.in,   &column->numbers.bits.in,     &column->prefixes.bits.in,
        &column->values.in};
    for (int i = 0; i < COUNT_OF(cursors); i++)
        cursor_release(cursors[i]);
    free(column->dictionary_offsets);
    free(column->value.items);
    *column = (Column){0};
}

/* ---- Pages ---- */

static Stretch skip_with_length(Cursor *in)
{
    return cursor_skip(in, (int64_t)cursor_little_endian(in, 4));
}

static Status read_dictionary(Column *column, const ThriftStruct *header, Stretch packed, int64_t count)
{
    const SchemaNode *node = column->node;
    int64_t size = header->fields[PAGE_SIZE].number;
    if (column->dictionary_count > 0 || node->physical == STORED_BOOLEAN || count < 0 ||
        count > size / (node->width ? node->width : 4))
        return FAIL_DAMAGED("a dictionary is not as its header says");
    if (node->physical == STORED_BYTES &&
        (column->store->dictionary_entries += count) > PARQUET_DICTIONARY_LIMIT)
        return FAIL("a row group's dictionaries have more than the limit of %d texts; " REMEDY_REWRITE,
                    PARQUET_DICTIONARY_LIMIT);
    TRY(page_load(column->store, packed, column->codec, size, &column->dictionary));
    Cursor *in = &column->dictionary_values;
    cursor_start(in, column->dictionary.bytes);
    column->dictionary_count = count;
    if (node->physical != STORED_BYTES || count == 0)
        return STATUS_OK;
    column->dictionary_offsets = host_resize(NULL, count, sizeof(int32_t));
    for (int64_t i = 0; i < count; i++) {
        column->dictionary_offsets[i] = (int32_t)(in->rest.at - column->dictionary.bytes.at);
        skip_with_length(in);
    }
    return in->failed ? FAIL_DAMAGED("a dictionary is cut short") : STATUS_OK;
}

static void start_levels(RunDecoder *levels, Stretch bytes, int32_t highest)
{
    runs_start(levels, bytes, highest ? 32 - __builtin_clz(highest) : 0);
}

static bool suits(int64_t encoding, const SchemaNode *node)
{
    switch (encoding) {
    case PLAIN:
    case RLE_DICTIONARY:
        return true;
    case RLE:
        return node->physical == STORED_BOOLEAN;
    case DELTA_BINARY_PACKED:
        return node->physical == STORED_INT32 || node->physical == STORED_INT64;
    case DELTA_LENGTH_BYTE_ARRAY:
    case DELTA_BYTE_ARRAY:
        return node->physical >= STORED_BYTES;
    case BYTE_STREAM_SPLIT:
        return node->width > 0;
    default:
        return false;
    }
}

/* A page of nulls may have no values at all, so a fault here shows only when one is read. */
static Status start_values(Column *column, Stretch bytes, int64_t encoding)
{
    encoding = encoding == PLAIN_DICTIONARY ? RLE_DICTIONARY : encoding;
    if (!suits(encoding, column->node))
        return FAIL("it has encoding number %lld, which heft does not read; " REMEDY_REWRITE,
                    (long long)encoding);
    column->encoding = encoding;
    column->values_at = bytes.at;
    column->value.count = 0;
    column->indices.bits.in.failed = column->numbers.bits.in.failed = column->prefixes.bits.in.failed = false;
    if (encoding == DELTA_BYTE_ARRAY)
        bytes = deltas_start(&column->prefixes, bytes);
    if (encoding >= DELTA_BINARY_PACKED && encoding <= DELTA_BYTE_ARRAY)
        bytes = deltas_start(&column->numbers, bytes);
    Cursor *in = &column->values.in;
    bits_start(&column->values, bytes);
    if (encoding == RLE)
        runs_start(&column->indices, skip_with_length(in), 1);
    if (encoding == RLE_DICTIONARY) {
        int width = (int)cursor_little_endian(in, 1);
        runs_start(&column->indices, in->rest, width);
    }
    return STATUS_OK;
}

/* Its levels are packed with the values, each kind after its length. */
static Status read_v1_page(Column *column, const ThriftStruct *header, Stretch packed,
                           const ThriftField *fields)
{
    const SchemaNode *node = column->node;
    if ((node->repetition && fields[V1_REPETITION_ENCODING].number != RLE) ||
        (node->definition && fields[V1_DEFINITION_ENCODING].number != RLE))
        return FAIL("its levels have the old encoding BIT_PACKED, which heft does not read; " REMEDY_REWRITE);
    TRY(page_load(column->store, packed, column->codec, header->fields[PAGE_SIZE].number, &column->page));
    AUTO(cursor_release) Cursor in = {column->page.bytes};
    if (node->repetition)
        start_levels(&column->repetitions, skip_with_length(&in), node->repetition);
    if (node->definition)
        start_levels(&column->definitions, skip_with_length(&in), node->definition);
    return in.failed ? FAIL_DAMAGED("a page is cut short")
                     : start_values(column, in.rest, fields[V1_ENCODING].number);
}

/* Its levels are never packed. */
static Status read_v2_page(Column *column, const ThriftStruct *header, Stretch packed,
                           const ThriftField *fields)
{
    Cursor in = {packed};
    start_levels(&column->repetitions, cursor_skip(&in, fields[V2_REPETITION_BYTES].number),
                 column->node->repetition);
    start_levels(&column->definitions, cursor_skip(&in, fields[V2_DEFINITION_BYTES].number),
                 column->node->definition);
    int64_t size = header->fields[PAGE_SIZE].number;
    if (in.failed || size < 0)
        return FAIL_DAMAGED("a page is cut short");
    bool is_packed = !fields[V2_IS_COMPRESSED].is_set || fields[V2_IS_COMPRESSED].number;
    TRY(page_load(column->store, in.rest, is_packed ? column->codec : 0, size - (in.rest.at - packed.at),
                  &column->page));
    return start_values(column, column->page.bytes, fields[V2_ENCODING].number);
}

static uint32_t checksum_of(Stretch bytes)
{
    AUTO(cursor_release) Cursor in = {bytes};
    uint32_t checksum = 0;
    for (Span piece; (piece = cursor_take(&in, MIN(cursor_left(&in), 64 * KIB))).size > 0;)
        checksum = checksum_add(checksum, piece.bytes, piece.size);
    return checksum;
}

static Status read_page(Column *column)
{
    AUTO(cursor_release) Cursor in = {column->chunk};
    ThriftStruct header = thrift_next(&in);
    Stretch packed = cursor_skip(&in, header.fields[PAGE_PACKED_SIZE].number);
    column->chunk = in.rest;
    int64_t type = header.fields[PAGE_TYPE].number;
    ThriftField kind = header.fields[type == TYPE_V1 ? PAGE_V1 : type == TYPE_V2 ? PAGE_V2 : PAGE_DICTIONARY];
    ThriftStruct details = thrift_struct(&in, kind);
    int64_t count = details.fields[PAGE_COUNT].number;
    if (in.failed || !kind.is_set || count < 0 || (type != TYPE_DICTIONARY && count > column->left))
        return FAIL_DAMAGED("a page's header cannot be read");
    ThriftField checksum = header.fields[PAGE_CHECKSUM];
    if (checksum.is_set && (uint32_t)checksum.number != checksum_of(packed))
        return FAIL_DAMAGED("a page does not match its checksum");
    if (type == TYPE_DICTIONARY)
        return count > 0 ? read_dictionary(column, &header, packed, count) : STATUS_OK;
    column->left_in_page = count;
    return count > 0
               ? (type == TYPE_V1 ? read_v1_page : read_v2_page)(column, &header, packed, details.fields)
               : STATUS_OK;
}

/* ---- Entries ---- */

Status column_peek(Column *column)
{
    if (column->has_entry || column->left == 0)
        return STATUS_OK;
    while (column->left_in_page == 0)
        TRY(read_page(column));
    column->left--;
    column->left_in_page--;
    column->repetition = (int32_t)runs_next(&column->repetitions);
    column->definition = (int32_t)runs_next(&column->definitions);
    column->has_entry = true;
    if (column->repetitions.bits.in.failed || column->definitions.bits.in.failed)
        return FAIL_DAMAGED("a page's levels are cut short");
    return STATUS_OK;
}

static Status take_bytes(Cursor *in, int64_t size, Span *value)
{
    if (size > PARQUET_RECORD_LIMIT && size <= cursor_left(in))
        return FAIL("a value is larger than the limit of %lld MiB; shrink or remove it",
                    (long long)(PARQUET_RECORD_LIMIT / MIB));
    *value = cursor_take(in, size);
    return STATUS_OK;
}

static Status read_plain(const SchemaNode *node, Cursor *in, Span *value)
{
    return take_bytes(in, node->width ? node->width : (int64_t)cursor_little_endian(in, 4), value);
}

static Status read_from_dictionary(Column *column, Span *value)
{
    Cursor *in = &column->dictionary_values;
    int64_t index = (int64_t)runs_next(&column->indices);
    if (index >= column->dictionary_count)
        return FAIL_DAMAGED("a value is not in its dictionary");
    in->rest.at =
        column->dictionary.bytes.at +
        (column->dictionary_offsets ? column->dictionary_offsets[index] : index * column->node->width);
    return read_plain(column->node, in, value);
}

/* It begins as the one before it does. */
static Status read_suffix(Column *column, Span *value)
{
    int64_t kept = (uint32_t)deltas_next(&column->prefixes);
    TRY(take_bytes(&column->values.in, (uint32_t)deltas_next(&column->numbers), value));
    if (kept > column->value.count)
        return FAIL_DAMAGED("a value shares too much with the one before");
    column->value.count = kept;
    span_append(&column->value, *value);
    span_terminate(&column->value);
    *value = SPAN_OF_BUFFER(column->value);
    return STATUS_OK;
}

/* The page has all the values' first bytes, then all their second bytes, and so on. */
static Span read_split(Column *column)
{
    Cursor *in = &column->values.in;
    int64_t width = column->node->width, at = in->rest.at;
    int64_t stride = (in->rest.end - column->values_at) / width;
    in->failed |= at - column->values_at >= stride;
    column->value.count = 0;
    for (int64_t i = 0; i < width && !in->failed; i++) {
        in->rest.at = at + i * stride;
        span_append(&column->value, cursor_take(in, 1));
    }
    in->rest.at = at + 1;
    return SPAN_OF_BUFFER(column->value);
}

static Span hold_integer(Column *column, uint64_t number)
{
    column->value.count = 0;
    for (int i = 0; i < MAX(column->node->width, 1); i++)
        ARRAY_PUSH(&column->value, (char)(number >> 8 * i));
    return SPAN_OF_BUFFER(column->value);
}

static Status decode_value(Column *column, Span *value)
{
    switch (column->encoding) {
    case RLE_DICTIONARY:
        return read_from_dictionary(column, value);
    case DELTA_LENGTH_BYTE_ARRAY:
        return take_bytes(&column->values.in, (uint32_t)deltas_next(&column->numbers), value);
    case DELTA_BYTE_ARRAY:
        return read_suffix(column, value);
    case DELTA_BINARY_PACKED:
        *value = hold_integer(column, deltas_next(&column->numbers));
        break;
    case BYTE_STREAM_SPLIT:
        *value = read_split(column);
        break;
    case RLE:
        *value = hold_integer(column, runs_next(&column->indices));
        break;
    default:
        if (column->node->physical != STORED_BOOLEAN)
            return read_plain(column->node, &column->values.in, value);
        *value = hold_integer(column, bits_next(&column->values, 1));
    }
    return STATUS_OK;
}

Status column_value(Column *column, Span *value)
{
    TRY(decode_value(column, value));
    if (column->values.in.failed || column->indices.bits.in.failed || column->numbers.bits.in.failed ||
        column->prefixes.bits.in.failed || column->dictionary_values.failed ||
        (column->node->width && value->size != column->node->width))
        return FAIL_DAMAGED("a page's values are cut short");
    return STATUS_OK;
}
