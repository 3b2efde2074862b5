/* JSON Lines, a JSON array, pretty-printed objects, or one object that holds a whole data frame. */
#include "data/formats/limits.h"
#include "data/formats/reader.h"

#define SPACES " \t\n"
#define CUT_TOKEN_BYTES 16 /* an error so near to where a limit cut the text may be the cut's doing */

typedef struct {
    int64_t array_line; /* where the array that is still open began, or 0 */
    SpanBuffer text;    /* of the last value */
    json_t *frame;      /* the records, where the file is one data frame */
    size_t given;       /* records so far */
} JsonState;

bool starts_like_json(const char *head)
{
    head += strspn(head, SPACES);
    for (int depth = 0; depth < 2 && *head == '['; depth++)
        head += 1 + strspn(head + 1, SPACES);
    return *head == '{';
}

/* ---- Between records ---- */

/* Skips to the next value's first byte, which is zero at the end of the file. Files joined by `cat` have byte
 * order marks between records. */
static Status skip_separators(RecordReader *reader, bool stays_in_array, char *first)
{
    JsonState *json = reader->state;
    reader->at->line = text_stream_line(reader->stream);
    for (int64_t gap = 0; gap <= GAP_LIMIT;) {
        Span text;
        TRY(text_stream_peek(reader->stream, &text));
        *first = *text.bytes;
        int64_t separator = text_starts_with(text.bytes, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK)
                                                                          : strspn(text.bytes, SPACES ",");
        if (*first == (json->array_line ? ']' : '[') && !stays_in_array) {
            json->array_line = json->array_line ? 0 : text_stream_line(reader->stream);
            separator = 1;
        }
        if (separator == 0) {
            reader->at->line = text_stream_line(reader->stream);
            return STATUS_OK;
        }
        text_stream_skip(reader->stream, separator);
        gap += separator;
    }
    return FAIL_AT(reader->at, "the blank space after this point is past the limit of %lld MiB; remove it",
                   (long long)(GAP_LIMIT / MIB));
}

static Status refuse_stray(const RecordReader *reader, char first)
{
    if (first == '\0')
        return FAIL(
            "%s:%lld: the array that opens here never closes; the file is cut short, so copy it again",
            reader->at->path, (long long)((JsonState *)reader->state)->array_line);
    return FAIL_AT(reader->at, "expected a record such as {\"text\": \"...\"}; %s",
                   first == '`' ? "remove the Markdown fence around the records"
                   : first == '#' || first == '/'
                       ? "remove this comment, which JSON does not allow"
                       : "remove what is not one, or name the file .txt if it is plain text");
}

/* ---- One value ---- */

static Status refuse_syntax(const Location *at, const json_error_t *error)
{
    const char *remedy = "fix or remove it (JSON needs double quotes, \\n for a line break in a text, and no "
                         "comma before a closing bracket)";
    if (json_error_code(error) == json_error_duplicate_key)
        remedy = "keep one of the two";
    if (json_error_code(error) == json_error_premature_end_of_input)
        remedy = "the file is cut short, so copy it again or remove this record";
    char where[48] = "";
    if (error->line > 1)
        text_append(where, sizeof where, " on line %lld", (long long)at->line + error->line - 1);
    return FAIL_AT(at, "this record is not valid JSON: %s%s; %s", error->text, where, remedy);
}

/* Reads the list or object that comes next, and adds its size to `extent`. */
static Status read_value(RecordReader *reader, JsonExtent *extent, json_t **value)
{
    SpanBuffer *text = &((JsonState *)reader->state)->text;
    text->count = 0;
    extent->ended = false;
    for (Span more = {.size = 1}; more.size > 0 && !extent->ended;) {
        TRY(text_stream_peek(reader->stream, &more));
        more.size = extent_scan(extent, more);
        span_append(text, more);
        text_stream_skip(reader->stream, more.size);
    }
    bool is_too_large = extent_check(extent) != STATUS_OK;
    text->count = is_too_large ? MIN(text->count, 256 * KIB) : text->count;
    span_terminate(text);
    json_error_t error;
    *value = parse_record_json(SPAN_OF_BUFFER(*text), &error);
    if (is_too_large) {
        /* A record that lacks its closing brace runs on to a limit, but its first lines show the real fault.
         */
        bool is_broken = !*value && json_error_code(&error) == json_error_invalid_syntax &&
                         error.position + CUT_TOKEN_BYTES < text->count;
        return is_broken ? refuse_syntax(reader->at, &error) : FAIL_AT(reader->at, "%s", status_message());
    }
    if (!*value && json_replace_lone_surrogates(text->items, text->count) &&
        (*value = parse_record_json(SPAN_OF_BUFFER(*text), &error)))
        warn_once(reader->at, HALF_CHARACTER_WARNING);
    return *value ? STATUS_OK : refuse_syntax(reader->at, &error);
}

/* ---- Data frames ---- */

static json_t *first_member(json_t *object)
{
    return json_object_iter_value(json_object_iter(object));
}

static bool are_all_objects(json_t *frame)
{
    const char *key;
    json_t *member;
    json_object_foreach (frame, key, member) {
        if (json_object_size(member) == 0)
            return false;
    }
    return json_object_size(frame) > 0;
}

/* A record's own lists hold messages or token ids, so only one of texts or of lists shows a column. */
static bool are_all_columns(json_t *frame)
{
    const char *key;
    json_t *member;
    bool shows = false;
    json_object_foreach (frame, key, member) {
        const json_t *cell = json_array_get(member, 0);
        if (json_array_size(member) != json_array_size(first_member(frame)) || !cell || json_is_object(cell))
            return false;
        shows |= json_is_string(cell) || json_is_array(cell);
    }
    return shows && !json_is_number(json_array_get(record_value(frame, "input_ids"), 0));
}

/* Null unless every member has the keys of the first, and a name short enough to copy into each record. */
static json_t *records_of_columns(json_t *frame)
{
    json_t *first = first_member(frame), *records = json_array(), *column;
    void *at = json_object_iter(first); /* null in a list */
    size_t rows = json_object_size(first) + json_array_size(first);
    for (size_t row = 0; row < rows; row++, at = json_object_iter_next(first, at)) {
        json_t *record = json_object();
        json_array_append_new(records, record);
        const char *name;
        json_object_foreach (frame, name, column) {
            json_t *cell =
                at ? json_object_get(column, json_object_iter_key(at)) : json_array_get(column, row);
            if (!cell || json_object_size(column) != json_object_size(first) ||
                strlen(name) >= sizeof(Cell)) {
                json_decref(records);
                return NULL;
            }
            json_object_set(record, name, cell);
        }
    }
    return records;
}

static json_t *records_of_rows(const json_t *names, const json_t *rows)
{
    json_t *records = json_array();
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        json_t *record = json_object();
        for (size_t column = 0; column < json_array_size(row); column++)
            json_object_set(record, cell_of(json_array_get(names, column)).text, json_array_get(row, column));
        json_array_append_new(records, record);
    }
    return records;
}

/* A new array of the records in `frame`, or null if it is none of these:
 *   {"text": {"0": "a", "1": "b"}}                       orient="columns", which is pandas' default
 *   {"0": {"text": "a"}, "1": {"text": "b"}}             orient="index"
 *   {"columns": ["text"], "data": [["a"], ["b"]]}        orient="split"
 *   {"schema": {"fields": ...}, "data": [{"text": "a"}]} orient="table"
 *   {"text": ["a", "b"]}                                 a dictionary of lists, if `takes_lists` */
static json_t *records_of_frame(json_t *frame, bool takes_lists)
{
    json_t *names = json_object_get(frame, "columns"), *data = json_object_get(frame, "data"), *record;
    if (json_is_array(names) && json_is_array(json_array_get(data, 0)))
        return records_of_rows(names, data);
    if (json_object_get(json_object_get(frame, "schema"), "fields") &&
        json_is_object(json_array_get(data, 0)))
        return json_incref(data);
    if (!are_all_objects(frame))
        return takes_lists && are_all_columns(frame) ? records_of_columns(frame) : NULL;
    if (is_number(json_object_iter_key(json_object_iter(first_member(frame)))))
        return records_of_columns(frame);
    if (!is_number(json_object_iter_key(json_object_iter(frame))))
        return NULL;
    json_t *records = json_array();
    const char *index;
    json_object_foreach (frame, index, record)
        json_array_append(records, record);
    return records;
}

/* ---- Records ---- */

/* The array that seemed to hold records is a conversation, whose first message has been read. */
static Status gather_messages(RecordReader *reader, JsonExtent *extent, json_t *messages)
{
    for (char first;;) {
        TRY(skip_separators(reader, true, &first));
        if (first == ']')
            break;
        if (first != '{')
            return refuse_stray(reader, first);
        json_auto_t *message = NULL;
        TRY(read_value(reader, extent, &message));
        json_array_append(messages, message);
    }
    reader->at->line = ((JsonState *)reader->state)->array_line;
    return STATUS_OK;
}

static Status read_record(RecordReader *reader, json_t **record)
{
    const JsonState *json = reader->state;
    bool reads_chats = reader->options.is_message && !reader->options.layout.text_column;
    char first;
    TRY(skip_separators(reader, false, &first));
    if (first == '\0' && !json->array_line)
        return STATUS_OK;
    if (first != '{' && !(first == '[' && reads_chats))
        return refuse_stray(reader, first);

    JsonExtent extent = {0};
    json_auto_t *value = NULL;
    TRY(read_value(reader, &extent, &value));
    if (reads_chats && json->array_line && reader->options.is_message(value)) {
        value = json_pack("[o]", value);
        TRY(gather_messages(reader, &extent, value));
    }
    *record = json_is_array(value) ? json_pack("{sO}", "messages", value) : json_incref(value);
    return STATUS_OK;
}

/* An object is a data frame only if the file holds nothing else. In JSON Lines, lists are one record's. */
static Status find_frame(RecordReader *reader, json_t *object)
{
    json_auto_t *frame = records_of_frame(object, !strcasestr(path_name(reader->at->path), ".jsonl"));
    int64_t line = reader->at->line;
    char next = '\0';
    if (frame)
        TRY(skip_separators(reader, true, &next));
    reader->at->line = line;
    ((JsonState *)reader->state)->frame = next == '\0' ? json_incref(frame) : NULL;
    return STATUS_OK;
}

static Status json_next(RecordReader *reader, json_t **record)
{
    JsonState *json = reader->state;
    json_auto_t *object = NULL;
    if (!json->frame)
        TRY(read_record(reader, &object));
    if (object && json->given == 0 && !json->array_line)
        TRY(find_frame(reader, object));
    *record = json_incref(json->frame ? json_array_get(json->frame, json->given) : object);
    json->given++;
    return STATUS_OK;
}

static void json_close(RecordReader *reader)
{
    JsonState *json = reader->state;
    free(json->text.items);
    json_decref(json->frame);
}

const RecordFormat JSON_FORMAT = {NAMES(".jsonl", ".ndjson", ".json"), .state_size = sizeof(JsonState),
                                  .next = json_next, .close = json_close};
