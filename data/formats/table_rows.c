#include "data/formats/table_rows.h"

#include <assert.h>
#include <csv.h>

#include "data/formats/limits.h"
#include "data/formats/records.h"

/* The ways to read a row, in the order in which they are tried. Only the first two go past a line's end. */
typedef enum {
    BY_THE_RULES,   /* of RFC 4180 */
    PADDED,         /* with spaces around the quotes */
    LOOSELY_QUOTED, /* with unescaped quotes inside cells */
    UNQUOTED,
} Reading;

typedef struct {
    json_t *cells; /* null if the text cannot be read this way */
    int64_t end;
    bool ended;
} Attempt;

/* Where the line that begins at `start` ends, after its "\n". That is `start` at the end of the file. */
static Status find_line_end(TableRows *rows, int64_t start, int64_t *end)
{
    for (*end = start;;) {
        int64_t unsearched = rows->text.count - *end;
        const char *found = unsearched > 0 ? memchr(rows->text.items + *end, '\n', unsearched) : NULL;
        *end = found ? found + 1 - rows->text.items : rows->text.count;
        if (*end - start > RECORD_LIMIT)
            return FAIL("%s:%lld: this row is larger than the limit of %lld MiB; split it into several",
                        text_stream_path(rows->stream), (long long)rows->line,
                        (long long)(RECORD_LIMIT / MIB));
        if (found)
            return STATUS_OK;
        Span text;
        TRY(text_stream_peek(rows->stream, &text));
        if (text.size == 0 && *end == start)
            return STATUS_OK;
        span_append(&rows->text, text.size > 0 ? text : span_of("\n"));
        text_stream_skip(rows->stream, text.size);
    }
}

/* One cell past the limit is enough to refuse the row by. */
static void end_cell(void *text, size_t size, void *attempt)
{
    json_t *cells = ((Attempt *)attempt)->cells;
    if (json_array_size(cells) <= COLUMN_LIMIT)
        json_array_append_new(cells, json_stringn_nocheck(text ? text : "", size));
}

static void end_row(int terminator, void *attempt)
{
    (void)terminator;
    ((Attempt *)attempt)->ended = true;
}

static int is_never_space(unsigned char character)
{
    (void)character;
    return 0;
}

static Status feed_lines(TableRows *rows, Reading reading, struct csv_parser *parser, Attempt *attempt)
{
    do {
        int64_t start = attempt->end;
        TRY(find_line_end(rows, start, &attempt->end));
        size_t size = attempt->end - start;
        if (size == 0 || csv_parse(parser, rows->text.items + start, size, end_cell, end_row, attempt) < size)
            break;
    } while (!attempt->ended && reading <= PADDED && attempt->end - rows->at <= RECORD_LIMIT);
    return STATUS_OK;
}

/* Whether each of the lines that a quote joined is a whole row by itself. Tabs are so rare inside a text, and
 * TSV so often written with no quoting, that the quotes are then plain text, unless a doubled one shows
 * that the writer kept the rules. */
static bool joins_whole_rows(const TableRows *rows, const Attempt *attempt)
{
    int64_t lines = 0, width = (int64_t)json_array_size(attempt->cells);
    for (int64_t at = rows->at, cells = 1; at < attempt->end; at++) {
        cells += rows->text.items[at] == '\t';
        if (rows->text.items[at] != '\n' || rows->text.items[MAX(at - 1, 0)] == '\n')
            continue;
        if (cells != width)
            return false;
        lines++;
        cells = 1;
    }
    return rows->separator == '\t' && lines > 1 && width > 1 &&
           !memmem(rows->text.items + rows->at, attempt->end - rows->at, "\"\"", 2);
}

static Status try_reading(TableRows *rows, Reading reading, Attempt *attempt)
{
    struct csv_parser parser;
    csv_init(&parser, CSV_REPALL_NL | (reading <= PADDED ? CSV_STRICT : 0));
    csv_set_blk_size(&parser, 4 * KIB);
    csv_set_delim(&parser, rows->separator);
    if (reading == UNQUOTED)
        csv_set_quote(&parser, '\xff'); /* which UTF-8 never has */
    if (reading != PADDED)
        csv_set_space_func(&parser, is_never_space);
    *attempt = (Attempt){json_array(), rows->at};
    Status status = feed_lines(rows, reading, &parser, attempt);
    csv_free(&parser);
    if (status != STATUS_OK || !attempt->ended || joins_whole_rows(rows, attempt)) {
        json_decref(attempt->cells);
        attempt->cells = NULL;
    }
    return status;
}

/* The first reading that gives a row of the right width, or failing that the first that gives a row. Quotes
 * that keep the rules within one line are never doubted. */
static Status read_row(TableRows *rows, int64_t line_end, Attempt *chosen)
{
    Reading first = rows->never_quoted ? UNQUOTED : rows->is_padded ? PADDED : BY_THE_RULES;
    for (Reading reading = first; reading <= UNQUOTED; reading++) {
        Attempt attempt;
        TRY(try_reading(rows, reading, &attempt));
        if (!attempt.cells)
            continue;
        bool fits = rows->width == 0 || (int64_t)json_array_size(attempt.cells) == rows->width;
        if (fits || !chosen->cells) {
            json_decref(chosen->cells);
            *chosen = attempt;
            rows->has_stray_quote = reading > PADDED && !rows->never_quoted;
        } else {
            json_decref(attempt.cells);
        }
        if (fits || (reading <= PADDED && attempt.end == line_end))
            break;
    }
    return STATUS_OK;
}

static void move_to(TableRows *rows, int64_t end)
{
    for (; rows->at < end; rows->at++)
        rows->lines_read += rows->text.items[rows->at] == '\n';
    if (rows->forgets && rows->at > rows->text.count / 2) {
        rows->text.count -= rows->at;
        memmove(rows->text.items, rows->text.items + rows->at, rows->text.count);
        rows->at = 0;
    }
}

int64_t count_filled(const json_t *row)
{
    int64_t filled = 0;
    for (size_t i = 0; i < json_array_size(row); i++)
        filled += !cell_is_blank(json_array_get(row, i));
    return filled;
}

/* Most blank rows can be told without parsing them. */
static bool is_plainly_blank(const TableRows *rows, int64_t end)
{
    int64_t at = rows->at;
    while (at < end && (rows->text.items[at] == rows->separator || rows->text.items[at] == ' '))
        at++;
    return at + 1 >= end;
}

Status table_rows_next(TableRows *rows, json_t **row)
{
    *row = NULL;
    int64_t gap_line = rows->lines_read + 1;
    for (int64_t gap = 0; gap <= GAP_LIMIT && rows->lines_read - gap_line < BLANK_ROW_LIMIT;) {
        int64_t end;
        rows->line = rows->lines_read + 1;
        TRY(find_line_end(rows, rows->at, &end));
        if (end == rows->at)
            return STATUS_OK;
        gap += end - rows->at;
        Span mark = span_of(BYTE_ORDER_MARK); /* which files joined by `cat` have here */
        if (span_starts_with(span_slice(SPAN_OF_BUFFER(rows->text), rows->at, end), mark))
            rows->at += mark.size;
        Attempt chosen = {0};
        Status status = is_plainly_blank(rows, end) ? STATUS_OK : read_row(rows, end, &chosen);
        if (status == STATUS_OK)
            move_to(rows, MAX(chosen.end, end));
        if (status == STATUS_OK &&
            (count_filled(chosen.cells) > 0 || json_array_size(chosen.cells) > COLUMN_LIMIT)) {
            *row = chosen.cells;
            return STATUS_OK;
        }
        json_decref(chosen.cells);
        TRY(status);
    }
    return FAIL("%s:%lld: the blank rows from here on are past the limit of %d rows or %lld MiB; remove them",
                text_stream_path(rows->stream), (long long)gap_line, BLANK_ROW_LIMIT,
                (long long)(GAP_LIMIT / MIB));
}

Status table_rows_skip_hint(TableRows *rows)
{
    json_auto_t *row = NULL;
    TRY(table_rows_next(rows, &row));
    const char *text = row ? json_string_value(json_array_get(row, 0)) : "";
    if (text_starts_with(text, "sep=") && strlen(text) == strlen("sep=;")) {
        rows->start = rows->at;
        rows->lines_before_start = rows->lines_read;
    }
    table_rows_rewind(rows);
    return STATUS_OK;
}

void table_rows_rewind(TableRows *rows)
{
    assert(!rows->forgets);
    rows->at = rows->start;
    rows->lines_read = rows->lines_before_start;
}
