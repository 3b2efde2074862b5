/* Parquet files as records: the footer, and the row groups in turn. A location's line is the row, from 1. */
#include "data/formats/parquet/rows.h"
#include "data/formats/reader.h"

/* The numbers of Thrift's fields. */
enum { FILE_SCHEMA = 2, FILE_ROW_GROUPS = 4, FILE_METADATA, FILE_ENCRYPTION = 8 };
enum { GROUP_COLUMNS = 1, GROUP_ROWS = 3 };
enum { PAIR_KEY = 1, PAIR_VALUE };

#define MAGIC "PAR1"
#define ENCRYPTED_MAGIC "PARE"
#define TAIL_BYTES 8 /* the footer's size, and the magic */
#define ROW_BYTES 16 /* the least that a row counts as, unpacked */

#define FAIL_ENCRYPTED() FAIL("this Parquet file is encrypted, which heft does not read; save it unencrypted")

typedef struct {
    OpenFile file;
    Cursor footer;
    int64_t next_group_at, groups_left;
    int64_t rows_given, rows_left; /* of the file, and of its row group */
    PageStore pages;
    RowReader rows;
} ParquetState;

static Status find_footer(ParquetState *p)
{
    Cursor *in = &p->footer;
    cursor_start(in, (Stretch){&p->file, .end = p->file.size});
    Span head = cursor_take(in, MIN(p->file.size, 4));
    if (spans_equal(head, span_of(ENCRYPTED_MAGIC)))
        return FAIL_ENCRYPTED();
    if (!spans_equal(head, span_of(MAGIC)))
        return FAIL("not a Parquet file, by its first bytes; copy or download it again, unpack it if it is "
                    "gzipped, or name it as what it is");
    cursor_skip(in, cursor_left(in) - TAIL_BYTES);
    int64_t end = in->rest.at, size = (int64_t)cursor_little_endian(in, 4);
    if (!spans_equal(cursor_take(in, 4), span_of(MAGIC)) || size > end)
        return FAIL("this Parquet file is cut short; copy or download it again");
    cursor_start(in, (Stretch){&p->file, NULL, end - size, end});
    return STATUS_OK;
}

/* `datasets` describes its columns as {"info": {"features": {COLUMN: {"_type": "ClassLabel", "names": []}}}}.
 */
static Status read_class_names(RecordReader *reader, Span metadata)
{
    TRY(json_size_add("its \"huggingface\" metadata", metadata.bytes, metadata.size, JSON_VALUE_LIMIT,
                      &(JsonSize){0}));
    json_auto_t *all = json_loadb(metadata.bytes, metadata.size, 0, NULL);
    const char *column;
    json_t *feature;
    json_object_foreach (json_member(json_member(all, "info"), "features"), column, feature) {
        json_t *names = json_member(feature, "names");
        bool are_names = text_equal(json_string_value(json_member(feature, "_type")), "ClassLabel");
        for (size_t i = 0; i < json_array_size(names); i++)
            are_names &= json_is_string(json_array_get(names, i));
        if (are_names && json_array_size(names) > 0)
            json_object_set(reader->class_names, column, names);
    }
    return STATUS_OK;
}

static Status read_metadata(RecordReader *reader, Cursor *footer, ThriftField pairs)
{
    const Span wanted = span_of("huggingface");
    for (int64_t i = 0, at = pairs.at; i < pairs.number && !footer->failed; i++) {
        ThriftStruct pair = thrift_struct(footer, (ThriftField){true, .at = at});
        at = footer->rest.at;
        if (pair.fields[PAIR_KEY].number != wanted.size ||
            !spans_equal(thrift_string(footer, pair.fields[PAIR_KEY]), wanted))
            continue;
        if (pair.fields[PAIR_VALUE].number > RECORD_LIMIT)
            return FAIL("its \"huggingface\" metadata is larger than the limit of %lld MiB; save it without",
                        (long long)(RECORD_LIMIT / MIB));
        return read_class_names(reader, thrift_string(footer, pair.fields[PAIR_VALUE]));
    }
    return STATUS_OK;
}

static bool is_binary(const SchemaNode *node)
{
    return node->physical == STORED_BYTES && node->logical == LOGICAL_NONE && !node->is_repeated;
}

static Status describe_columns(RecordReader *reader, const SchemaNode *root)
{
    json_auto_t *seen = NULL;
    text_append(reader->description, sizeof reader->description, "Parquet, with %d column%s", root->children,
                PLURAL(root->children));
    EACH_CHILD (column, root) {
        if (!json_set_add(&seen, column->name))
            return FAIL("two columns are named %s; rename one", quoted(column->name).text);
        json_array_append_new(reader->columns, json_string(column->name));
        bool holds_files = is_binary(column);
        EACH_CHILD (member, column)
            holds_files |= text_equal(member->name, "bytes") && is_binary(member);
        if (holds_files)
            json_array_append_new(reader->file_columns, json_string(column->name));
    }
    return STATUS_OK;
}

static Status read_footer(RecordReader *reader, ParquetState *p)
{
    TRY(find_footer(p));
    ThriftStruct footer = thrift_next(&p->footer);
    if (p->footer.failed || !footer.fields[FILE_ROW_GROUPS].is_set)
        return FAIL_DAMAGED("its footer cannot be read");
    if (footer.fields[FILE_ENCRYPTION].is_set)
        return FAIL_ENCRYPTED();
    TRY(schema_read(&p->footer, footer.fields[FILE_SCHEMA], &p->rows.schema));
    const SchemaNode *root = p->rows.schema.items;
    p->rows.columns = host_zeroed(root->columns + 1, sizeof(Column));
    p->rows.keeps_bytes = reader->options.keeps_bytes;
    p->rows.file_bytes = p->file.size;
    p->next_group_at = footer.fields[FILE_ROW_GROUPS].at;
    p->groups_left = root->columns ? footer.fields[FILE_ROW_GROUPS].number : 0;
    TRY(describe_columns(reader, root));
    return read_metadata(reader, &p->footer, footer.fields[FILE_METADATA]);
}

static Status parquet_open(RecordReader *reader)
{
    ParquetState *p = reader->state;
    char head[32] = "";
    TRY(file_open(reader->at->path, &p->file));
    TRY(file_read_at(&p->file, head, MIN(p->file.size, (int64_t)sizeof head), 0));
    TRY(refuse_lfs_pointer(p->file.path, head, sizeof head));
    reader->columns = json_array();
    reader->file_columns = json_array();
    reader->class_names = json_object();
    TRY_AT(reader->at, read_footer(reader, p));
    return STATUS_OK;
}

static void close_group(ParquetState *p)
{
    for (int32_t i = 0; p->rows.columns && i < p->rows.schema.items->columns; i++)
        column_close(&p->rows.columns[i]);
    temp_file_close(p->pages.spill);
    p->pages = (PageStore){0};
}

static Status open_group(ParquetState *p)
{
    const Schema *schema = &p->rows.schema;
    ThriftStruct group = thrift_struct(&p->footer, (ThriftField){true, .at = p->next_group_at});
    int64_t rows = group.fields[GROUP_ROWS].number;
    p->next_group_at = p->footer.rest.at;
    p->groups_left--;
    if (p->footer.failed || rows < 0 || rows > INT64_MAX / 2 / ROW_BYTES ||
        group.fields[GROUP_COLUMNS].number != schema->items->columns)
        return FAIL_DAMAGED("a row group does not match the schema");
    TRY(check_growth(p->rows.unpacked_bytes += rows * ROW_BYTES, p->file.size));
    p->footer.rest.at = group.fields[GROUP_COLUMNS].at;
    for (const SchemaNode *node = schema->items; rows > 0 && node < schema->items + schema->count; node++)
        if (node->children == 0)
            TRY(column_open(&p->rows.columns[node->first_column], node, &p->pages, &p->footer));
    p->rows_left = rows;
    return STATUS_OK;
}

static Status parquet_next(RecordReader *reader, json_t **record)
{
    ParquetState *p = reader->state;
    while (p->rows_left == 0) {
        reader->at->line = 0;
        TRY_AT(reader->at, rows_check_end(&p->rows));
        close_group(p);
        if (p->groups_left <= 0)
            return STATUS_OK;
        TRY_AT(reader->at, open_group(p));
    }
    p->rows_left--;
    reader->at->line = ++p->rows_given;
    TRY_AT(reader->at, row_read(&p->rows, record));
    return STATUS_OK;
}

static void parquet_close(RecordReader *reader)
{
    ParquetState *p = reader->state;
    close_group(p);
    free(p->rows.columns);
    schema_release(&p->rows.schema);
    cursor_release(&p->footer);
    file_close(&p->file);
}

const RecordFormat PARQUET_FORMAT = {
    NAMES(".parquet", ".pq"), true, sizeof(ParquetState), parquet_open, parquet_next, parquet_close};
