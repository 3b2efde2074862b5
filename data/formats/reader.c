#include "data/formats/reader.h"

#include "data/formats/table_rows.h"

/* ---- Plain text ---- */

static Status text_open(RecordReader *reader)
{
    Span head;
    TRY(text_stream_peek(reader->stream, &head));
    if (format_by_name(reader->at->path) != &TEXT_FORMAT)
        report_at(reader->at, false, "reading it as one plain text");
    else if (starts_like_json(head.bytes))
        warn_at(reader->at, "reading it as one plain text, though it starts like JSON; name it .jsonl if it "
                            "holds records");
    return STATUS_OK;
}

static Status text_next(RecordReader *reader, json_t **record)
{
    Span text;
    TRY(text_stream_peek(reader->stream, &text));
    text_stream_skip(reader->stream, text.size);
    *record = text.size ? json_pack("{so}", "text", json_of_span(text)) : NULL;
    return STATUS_OK;
}

const RecordFormat TEXT_FORMAT = {NAMES(".txt", ".text", ".md"), .open = text_open, .next = text_next};

static Status lines_open(RecordReader *reader)
{
    *(TableRows *)reader->state = (TableRows){reader->stream, .never_quoted = true, .forgets = true};
    return STATUS_OK;
}

static Status lines_next(RecordReader *reader, json_t **record)
{
    TableRows *rows = reader->state;
    json_auto_t *row = NULL;
    TRY(table_rows_next(rows, &row));
    reader->at->line = rows->line;
    *record = row ? json_pack("{sO}", "text", json_array_get(row, 0)) : NULL;
    return STATUS_OK;
}

static void lines_close(RecordReader *reader)
{
    free(((TableRows *)reader->state)->text.items);
}

const RecordFormat LINES_FORMAT = {NULL, false, sizeof(TableRows), lines_open, lines_next, lines_close};

/* ---- Choosing the format ---- */

/* These hold data, but must be converted or unpacked first. The text stream says how. */
static const RecordFormat UNSUPPORTED_FORMAT = {NAMES(".arrow", ".zst", ".xz", ".bz2")};

static const RecordFormat *const FORMATS[] = {&JSON_FORMAT, &CSV_FORMAT, &PARQUET_FORMAT, &TEXT_FORMAT,
                                              &UNSUPPORTED_FORMAT};

const RecordFormat *format_by_name(const char *path)
{
    const char *extension = strrchr(path, '.');
    if (extension && text_is_among_any_case(extension, NAMES(".gz")))
        return format_by_name(path_format("%.*s", (int)(extension - path), path).text);
    for (int i = 0; extension && i < COUNT_OF(FORMATS); i++)
        if (text_is_among_any_case(extension, FORMATS[i]->extensions))
            return FORMATS[i];
    return NULL;
}

/* The name decides, and where it says nothing, the first characters and the options do. */
static const RecordFormat *choose_text_format(const RecordFormat *named, Span head,
                                              const ReadOptions *options)
{
    const FileLayout *layout = &options->layout;
    bool may_hold_records = named != &TEXT_FORMAT || options->fallback != &TEXT_FORMAT;
    if (head.size == 0)
        return &LINES_FORMAT; /* which finds no record, and says nothing */
    if (named == &JSON_FORMAT || named == &CSV_FORMAT)
        return named;
    if (may_hold_records && starts_like_json(head.bytes))
        return &JSON_FORMAT;
    if (layout->separator || (may_hold_records && (layout->text_column || layout->header != HEADER_GUESSED)))
        return &CSV_FORMAT;
    return options->fallback;
}

/* A pipe would lose what is read from it, and cannot give Parquet anyway. */
static bool starts_like_parquet(const char *path)
{
    AUTO(file_close) OpenFile file = {0};
    char head[5];
    return is_file(path) && file_open(path, &file) == STATUS_OK &&
           file_read_at(&file, head, sizeof head, 0) == STATUS_OK &&
           memcmp(head, "PAR1\x15", sizeof head) == 0;
}

Status reader_open(Location *at, ReadOptions options, RecordReader *reader)
{
    *reader = (RecordReader){at, options};
    at->line = 0;
    const RecordFormat *format = starts_like_parquet(at->path) ? &PARQUET_FORMAT : format_by_name(at->path);
    if (!format || !format->is_binary) {
        Span head;
        TRY(text_stream_open(at->path, options.encoding, at->reporter, &reader->stream));
        TRY(text_stream_peek(reader->stream, &head));
        format = choose_text_format(format, head, &options);
    }
    reader->format = format;
    reader->state = host_zeroed(1, format->state_size);
    return format->open ? format->open(reader) : STATUS_OK;
}

void reader_close(RecordReader *reader)
{
    if (reader->format && reader->format->close)
        reader->format->close(reader);
    free(reader->state);
    json_decref(reader->columns);
    json_decref(reader->class_names);
    json_decref(reader->file_columns);
    text_stream_close(reader->stream);
}

Status reader_next(RecordReader *reader, json_t **record)
{
    json_decref(*record);
    *record = NULL;
    return reader->format->next(reader, record);
}

void split_column_pair(const char *given, Cell halves[2])
{
    size_t size = strcspn(given, ",");
    halves[0] = halves[1] = (Cell){0};
    text_append(halves[0].text, sizeof halves[0].text, "%.*s", (int)size, given);
    text_append(halves[1].text, sizeof halves[1].text, "%s", given + size + (given[size] == ','));
}
