#include "data/dataset/json_records.h"

#include <stdlib.h>
#include <string.h>

#include "data/dataset/chat_messages.h"
#include "data/dataset/json_frames.h"
#include "data/files.h"
#include "data/json.h"

#define SPACES " \t\n"
#define CUT_TOKEN_BYTES 16 /* an error so near to where a limit cut the text may be the cut's doing */

bool json_records_start(const char *head)
{
    head += strspn(head, SPACES);
    for (int depth = 0; depth < 2 && *head == '['; depth++)
        head += 1 + strspn(head + 1, SPACES);
    return *head == '{';
}

static Status locate_failure(const JsonRecords *records)
{
    return FAIL("%s:%lld: %s", text_stream_path(records->stream), (long long)records->line, status_message());
}

/* ---- Between records ---- */

/* The bytes at the start of `text` that belong between records. Files joined by `cat` have marks there. */
static size_t take_separator(JsonRecords *records, const char *text, bool stays_in_array)
{
    if (*text == (records->array_line ? ']' : '[') && !stays_in_array) {
        records->array_line = records->array_line ? 0 : text_stream_line(records->stream);
        return 1;
    }
    return text_starts_with(text, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : strspn(text, SPACES ",");
}

/* Skips to the next value's first byte, which is zero at the end of the file. */
static Status skip_separators(JsonRecords *records, bool stays_in_array, char *first)
{
    records->line = text_stream_line(records->stream);
    for (int64_t gap = 0; gap <= GAP_LIMIT;) {
        const char *text;
        size_t size;
        TRY(text_stream_peek(records->stream, &text, &size));
        size_t separator = take_separator(records, text, stays_in_array);
        *first = *text;
        if (separator == 0) {
            records->line = text_stream_line(records->stream);
            return STATUS_OK;
        }
        text_stream_skip(records->stream, separator);
        gap += (int64_t)separator;
    }
    status_describe("the blank space after this point is past the limit of %lld MiB; remove it",
                    (long long)(GAP_LIMIT / MIB));
    return locate_failure(records);
}

static const char *remedy_for_stray(char first)
{
    if (first == '`')
        return "remove the Markdown fence round the records";
    if (first == '#' || first == '/')
        return "remove this comment, which JSON does not allow";
    return "remove what is not one, or name the file .txt if it is plain text";
}

static Status refuse_stray(const JsonRecords *records, char first)
{
    const char *path = text_stream_path(records->stream);
    if (first == '\0')
        return FAIL(
            "%s:%lld: the array that opens here never closes; the file is cut short, so copy it again", path,
            (long long)records->array_line);
    return FAIL("%s:%lld: expected a record such as {\"text\": \"...\"}; %s", path, (long long)records->line,
                remedy_for_stray(first));
}

/* ---- One value ---- */

static const char *remedy_for_syntax(const json_error_t *error)
{
    switch (json_error_code(error)) {
    case json_error_duplicate_key:
        return "keep one of the two";
    case json_error_premature_end_of_input:
        return "the file is cut short, so copy it again or remove this record";
    default:
        return "mend or remove it (JSON needs double quotes, \\n for a line break in a text, and no comma "
               "before a closing bracket)";
    }
}

static Status refuse_syntax(const JsonRecords *records, const json_error_t *error)
{
    char where[48] = "";
    if (error->line > 1)
        text_append(where, sizeof where, " on line %lld", (long long)records->line + error->line - 1);
    return FAIL("%s:%lld: this record is not valid JSON: %s%s; %s", text_stream_path(records->stream),
                (long long)records->line, error->text, where, remedy_for_syntax(error));
}

/* A record that lacks its closing brace runs on to a limit, but its own first lines show the real fault. */
static Status refuse_excess(const JsonRecords *records, const Extent *extent)
{
    Span head = {records->text.items, MIN(records->text.count, 256 * KIB)};
    json_error_t error;
    json_decref(parse_record_json(head, &error));
    if (json_error_code(&error) == json_error_invalid_syntax && error.position + CUT_TOKEN_BYTES < head.size)
        return refuse_syntax(records, &error);
    extent_check(extent);
    return locate_failure(records);
}

/* Reads the list or object that comes next, and adds its size to `extent`. */
static Status read_value(JsonRecords *records, Extent *extent, json_t **value)
{
    records->text.count = 0;
    extent->ended = false;
    for (int64_t taken = 1; taken > 0 && !extent->ended;) {
        const char *text;
        size_t size;
        TRY(text_stream_peek(records->stream, &text, &size));
        taken = extent_scan(extent, (Span){text, (int64_t)size});
        span_append(&records->text, (Span){text, taken});
        text_stream_skip(records->stream, taken);
    }
    if (extent_check(extent) != STATUS_OK)
        return refuse_excess(records, extent);
    json_error_t error;
    *value = parse_record_json(SPAN_OF_BUFFER(records->text), &error);
    if (!*value && json_replace_lone_surrogates(records->text.items, records->text.count)) {
        records->has_half_character = true;
        *value = parse_record_json(SPAN_OF_BUFFER(records->text), &error);
    }
    return *value ? STATUS_OK : refuse_syntax(records, &error);
}

/* ---- Records ---- */

/* The array that seemed to hold records is a conversation, whose first message has been read. */
static Status gather_messages(JsonRecords *records, Extent *extent, json_t *messages)
{
    for (;;) {
        char first;
        TRY(skip_separators(records, true, &first));
        if (first == ']') {
            records->line = records->array_line;
            return STATUS_OK;
        }
        if (first != '{')
            return refuse_stray(records, first);
        json_t *message = NULL;
        TRY(read_value(records, extent, &message));
        json_array_append_new(messages, message);
    }
}

static Status read_record(JsonRecords *records, json_t **record)
{
    char first;
    TRY(skip_separators(records, false, &first));
    if (first == '\0' && !records->array_line)
        return STATUS_OK;
    if (first != '{' && !(first == '[' && records->reads_chats))
        return refuse_stray(records, first);

    Extent extent = {0};
    json_t *value = NULL;
    TRY(read_value(records, &extent, &value));
    if (records->reads_chats && records->array_line && is_message(value)) {
        value = json_pack("[o]", value);
        Status status = gather_messages(records, &extent, value);
        if (status != STATUS_OK) {
            json_decref(value);
            return status;
        }
    }
    *record = json_is_array(value) ? json_pack("{so}", "messages", value) : value;
    return STATUS_OK;
}

/* An object is a data frame only if the file holds nothing else. In JSON Lines, lists are one record's. */
static Status find_frame(JsonRecords *records, json_t *object)
{
    bool is_lines = strcasestr(path_name(text_stream_path(records->stream)), ".jsonl") != NULL;
    json_t *frame = records->array_line ? NULL : records_of_frame(object, !is_lines);
    int64_t line = records->line;
    char next = '\0';
    Status status = frame ? skip_separators(records, true, &next) : STATUS_OK;
    records->line = line;
    records->frame = status == STATUS_OK && next == '\0' ? json_incref(frame) : NULL;
    json_decref(frame);
    return status;
}

Status json_records_next(JsonRecords *records, json_t **record)
{
    json_t *object = NULL;
    Status status = records->frame ? STATUS_OK : read_record(records, &object);
    if (object && records->given == 0)
        status = find_frame(records, object);
    *record = status != STATUS_OK
                  ? NULL
                  : json_incref(records->frame ? json_array_get(records->frame, records->given) : object);
    json_decref(object);
    records->given++;
    return status;
}

void json_records_release(JsonRecords *records)
{
    free(records->text.items);
    json_decref(records->frame);
}
