/* CSV and TSV: finding the separator and the header, and then a record for each row. */
#include <strings.h>

#include "data/formats/limits.h"
#include "data/formats/reader.h"
#include "data/formats/table_rows.h"

#define NO_HEADER (-1)
#define MAX_TITLE_ROWS 10
#define MAX_NAME_BYTES 40 /* bytes, of a header that must be told by its looks */

/* The first rows, as one separator parts them. */
typedef struct {
    json_t *rows;
    int64_t stray_quotes;
} Sample;

static Status take_sample(TableRows *rows, char separator, Sample *sample)
{
    *sample = (Sample){json_array()};
    rows->separator = separator;
    json_t *row = NULL;
    Status status;
    do {
        status = table_rows_next(rows, &row);
        if (row)
            json_array_append_new(sample->rows, row);
        sample->stray_quotes += row && rows->has_stray_quote;
    } while (row && json_array_size(sample->rows) < SAMPLE_RECORDS && rows->at < SAMPLE_BYTES);
    table_rows_rewind(rows);
    return status;
}

/* ---- The header ---- */

/* A usual name for a column, or one that the user gave. */
static bool is_column_name(const char *name, const ReadOptions *options)
{
    Cell texts[2];
    split_column_pair(options->layout.text_column ? options->layout.text_column : "", texts);
    return !keys_match(name, "") && !is_number(name) &&
           (key_is_among(name, NAMES(texts[0].text, texts[1].text, options->layout.label_column)) ||
            options->key_role(name) != KEY_UNKNOWN);
}

/* The name without its "s" if only that makes it such a name, as with "Answers"; else as it is. */
static Cell usual_name(Cell name, const ReadOptions *options)
{
    Cell singular = name;
    size_t size = strlen(name.text);
    if (size > 1 && strchr("sS", name.text[size - 1]))
        singular.text[size - 1] = '\0';
    return !is_column_name(name.text, options) && is_column_name(singular.text, options) ? singular : name;
}

/* Whether a cell comes again further down its column, in a row that is no copy of its own. */
static bool recurs(const json_t *rows, size_t at, size_t column)
{
    const json_t *row = json_array_get(rows, at);
    Cell cell = cell_of(json_array_get(row, column));
    for (size_t i = at + 1; cell.text[0] && i < json_array_size(rows); i++) {
        const json_t *later = json_array_get(rows, i);
        if (keys_match(cell_of(json_array_get(later, column)).text, cell.text) && !json_equal(later, row))
            return true;
    }
    return false;
}

/* Column names, usual or given by the user. "question" is a usual name and a likely class too. */
static int count_names(const json_t *rows, size_t at, const ReadOptions *options)
{
    const json_t *row = json_array_get(rows, at);
    int names = 0;
    for (size_t column = 0; column < json_array_size(row); column++)
        names += is_column_name(usual_name(cell_of(json_array_get(row, column)), options).text, options) &&
                 !recurs(rows, at, column);
    return names;
}

/* The row of 0, 1, 2 and so on that pandas writes for columns with no names. */
static bool is_numbered_header(const json_t *row)
{
    size_t unnamed = cell_is_blank(json_array_get(row, 0)); /* the index's column */
    double number;
    for (size_t i = unnamed; i < json_array_size(row); i++)
        if (!read_number(cell_of(json_array_get(row, i)).text, &number) || number != (double)(i - unnamed))
            return false;
    return true;
}

/* Short words, none of which comes again, though some column below holds numbers, a few values or sentences.
 */
static bool looks_like_header(const json_t *rows, size_t at)
{
    const json_t *row = json_array_get(rows, at);
    bool stands_out = false, has_sentence = false, heads_sentences = false;
    for (size_t column = 0; column < json_array_size(row); column++) {
        Cell cell = cell_of(json_array_get(row, column));
        if (strlen(cell.text) > MAX_NAME_BYTES || is_number(cell.text) || recurs(rows, at, column))
            return false;
        json_auto_t *below = json_array();
        for (size_t i = at + 1; i < json_array_size(rows); i++)
            json_array_append(below, json_array_get(json_array_get(rows, i), column));
        ColumnStats stats = column_stats(below);
        /* One value throughout is no sign: a file that is sorted by class may open with a class of one. */
        stands_out |= cell.text[0] && stats.filled > 0 &&
                      (stats.numbers == stats.filled || (stats.repeats && stats.distinct > 1));
        has_sentence |= is_sentence(cell.text);
        heads_sentences |= cell.text[0] && 5 * stats.sentences > 4 * stats.filled;
    }
    return stands_out || (heads_sentences && !has_sentence && json_array_size(row) > 1);
}

/* The first row that has two cells filled, since a title has one; or in a lone column, that names it. */
static size_t skip_titles(const json_t *rows, const ReadOptions *options)
{
    for (size_t at = 0; at < MAX_TITLE_ROWS; at++)
        if (count_filled(json_array_get(rows, at)) > 1)
            return at;
    for (size_t at = 0; at < MAX_TITLE_ROWS; at++)
        if (options->key_role(cell_of(json_array_get(json_array_get(rows, at), 0)).text) == KEY_WHOLE_RECORD)
            return at;
    return 0;
}

static int64_t find_named_header(const json_t *rows, const ReadOptions *options)
{
    for (size_t at = 0; at < MAX_TITLE_ROWS; at++)
        if (count_names(rows, at, options) > 1)
            return (int64_t)at;
    bool is_wide = json_array_size(json_array_get(rows, 0)) > 1;
    size_t at = is_wide && count_names(rows, 0, options) > 0 ? 0 : skip_titles(rows, options);
    return count_names(rows, at, options) > 0 ? (int64_t)at : NO_HEADER;
}

/* A lone column's "prompt" or "question" below a title. Only sentences under it tell it from one of a list of
 * words, and it is too weak a sign to choose the separator by. */
static int64_t find_lone_header(const json_t *rows, const ReadOptions *options)
{
    for (size_t at = 0; at < MAX_TITLE_ROWS && json_array_size(json_array_get(rows, at)) == 1; at++) {
        Cell name = usual_name(cell_of(json_array_get(json_array_get(rows, at), 0)), options);
        if (options->key_role(name.text) >= KEY_OF_RECORD &&
            is_sentence(cell_of(json_array_get(json_array_get(rows, at + 1), 0)).text))
            return (int64_t)at;
    }
    return NO_HEADER;
}

static int64_t find_header(const json_t *rows, const ReadOptions *options)
{
    if (options->layout.header == HEADER_ABSENT || json_array_size(rows) == 0)
        return NO_HEADER;
    int64_t named = find_named_header(rows, options);
    size_t at = skip_titles(rows, options);
    if (named == NO_HEADER && at == 0)
        named = find_lone_header(rows, options);
    if (named != NO_HEADER)
        return named;
    if (is_numbered_header(json_array_get(rows, at)) || looks_like_header(rows, at))
        return (int64_t)at;
    return options->layout.header == HEADER_PRESENT ? 0 : NO_HEADER;
}

/* ---- The separator ---- */

/* The share of rows that have the commonest width above 1, less for stray quotes, and more for a header. One
 * column, with no separator, wins unless most rows agree. */
static double score(Sample sample, char separator, const ReadOptions *options)
{
    enum { WIDEST = 1024 };
    int64_t by_width[WIDEST + 1] = {0}, agreeing = 0, count = (int64_t)json_array_size(sample.rows);
    for (int64_t i = 0; i < count; i++) {
        size_t width = MIN(json_array_size(json_array_get(sample.rows, i)), WIDEST);
        by_width[width] += width > 1;
        agreeing = MAX(agreeing, by_width[width]);
    }
    int64_t header = find_named_header(sample.rows, options);
    if (separator == NO_SEPARATOR)
        return 0.49 + (header != NO_HEADER);
    bool is_named = header != NO_HEADER && json_array_size(json_array_get(sample.rows, header)) > 1;
    return ((double)agreeing - (double)sample.stray_quotes / 4) / (double)MAX(count, 1) + is_named;
}

/* Of two that part the rows equally well, the one that is rarer in a text wins. */
static Status guess_separator(TableRows *rows, const ReadOptions *options, char *separator)
{
    static const char candidates[] = {NO_SEPARATOR, '\t', '|', ';', ','};
    double best = -1;
    for (int i = 0; i < COUNT_OF(candidates); i++) {
        Sample sample;
        Status status = take_sample(rows, candidates[i], &sample);
        double points = score(sample, candidates[i], options);
        json_decref(sample.rows);
        TRY(status);
        if (points > best)
            *separator = candidates[i];
        best = MAX(best, points);
    }
    return STATUS_OK;
}

static Status read_separator(const char *given, char *separator)
{
    if (strcasecmp(given, "tab") == 0 || text_equal(given, "\\t"))
        given = "\t";
    if (strlen(given) != 1 || strchr("\"\r\n", *given) || (uint8_t)*given >= 0x80)
        return FAIL_USAGE("--separator %s: give one ASCII character other than a quote, such as ';', or tab",
                          given);
    *separator = *given;
    return STATUS_OK;
}

/* ---- Records ---- */

typedef struct {
    TableRows rows;
    json_t *header;     /* the row, or null */
    int64_t min_width;  /* up to the last column that has a name */
    int64_t first_line; /* of the row that set the width */
} CsvState;

static void name_columns(RecordReader *reader, const json_t *first_row)
{
    CsvState *csv = reader->state;
    bool has_names = csv->header && !is_numbered_header(csv->header);
    /* "Questions" is "question", but beside that, "answers" is more likely a list. */
    bool is_plural = true;
    for (size_t i = 0; i < json_array_size(first_row); i++)
        is_plural &= reader->options.key_role(cell_of(json_array_get(first_row, i)).text) < KEY_OF_RECORD;
    json_auto_t *taken = NULL;
    reader->columns = json_array();
    for (size_t i = 0; i < json_array_size(first_row); i++) {
        Cell name = cell_of(has_names ? json_array_get(first_row, i) : NULL);
        if (is_plural)
            name = usual_name(name, &reader->options);
        if (!cell_is_blank(json_array_get(first_row, i)))
            csv->min_width = (int64_t)i + 1;
        AUTO_FREE SpanBuffer key = {0};
        span_append_format(&key, "%s", name.text[0] ? name.text : path_format("%zu", i + 1).text);
        while (!json_set_add(&taken, key.items))
            span_append_format(&key, ".%zu", i + 1);
        json_array_append_new(reader->columns, json_string(key.items));
    }
}

static void describe(RecordReader *reader)
{
    const CsvState *csv = reader->state;
    char separator = csv->rows.separator;
    Path how =
        separator == '\t' ? path_format("separated by tabs") : path_format("separated by \"%c\"", separator);
    text_append(reader->description, sizeof reader->description, "%s, with %s",
                separator == NO_SEPARATOR ? "one column" : how.text,
                csv->header ? path_format("a header on line %lld", (long long)csv->first_line).text
                            : "no header");
}

static Status csv_open(RecordReader *reader)
{
    const ReadOptions *options = &reader->options;
    CsvState *csv = reader->state;
    csv->rows.stream = reader->stream;
    TRY(table_rows_skip_hint(&csv->rows));
    char separator = NO_SEPARATOR;
    TRY(options->layout.separator ? read_separator(options->layout.separator, &separator)
                                  : guess_separator(&csv->rows, options, &separator));
    Sample sample;
    Status status = take_sample(&csv->rows, separator, &sample);
    int64_t header = find_header(sample.rows, options);
    json_decref(sample.rows);
    TRY(status);

    json_auto_t *first_row = NULL;
    for (int64_t i = 0; i <= MAX(header, 0); i++) {
        json_decref(first_row);
        TRY(table_rows_next(&csv->rows, &first_row));
    }
    reader->at->line = csv->first_line = csv->rows.line;
    if (json_array_size(first_row) > COLUMN_LIMIT)
        return FAIL_AT(reader->at,
                       "this row has more than the limit of %d columns; keep those that hold the data",
                       COLUMN_LIMIT);
    if (header == NO_HEADER)
        table_rows_rewind(&csv->rows);
    else
        csv->header = json_incref(first_row);
    const char *second_name = json_string_value(json_array_get(csv->header, 1));
    csv->rows.is_padded = second_name && *second_name == ' ';
    csv->rows.width = (int64_t)json_array_size(first_row);
    csv->rows.forgets = true;
    name_columns(reader, first_row);
    describe(reader);
    return STATUS_OK;
}

static Status check_width(const RecordReader *reader, const json_t *row)
{
    const CsvState *csv = reader->state;
    const char *remedy = "put a text that holds the separator in double quotes";
    int64_t width = csv->rows.width, count = (int64_t)json_array_size(row);
    if (count > COLUMN_LIMIT)
        return FAIL_AT(reader->at, "this row has more than the limit of %d columns; %s", COLUMN_LIMIT,
                       remedy);
    while (count > width && cell_is_blank(json_array_get(row, count - 1)))
        count--;
    if (count >= csv->min_width && count <= width)
        return STATUS_OK;
    return FAIL_AT(
        reader->at, "this row has %lld column%s, but line %lld has %lld (%s); %s, or give --separator",
        (long long)count, PLURAL(count), (long long)csv->first_line, (long long)width, reader->description,
        count > width ? remedy : "fill in or remove the row, put a text of several lines in double quotes");
}

/* A cell that spells a list of ids or of messages is that list. Under "text" it stays a text. */
static Status add_cell(RecordReader *reader, json_t *record, const char *key, json_t *cell)
{
    const ReadOptions *options = &reader->options;
    json_object_set(record, key, cell);
    if (*json_string_value(cell) != '[')
        return STATUS_OK;
    bool holds_ids = key_is_among(key, NAMES("input_ids", "labels", "attention_mask", "token_type_ids"));
    if (!holds_ids && (!options->is_message || keys_match(key, "text")))
        return STATUS_OK;
    AUTO_FREE char *text = text_copy(json_string_value(cell));
    bool has_half = json_replace_lone_surrogates(text, strlen(text));
    json_auto_t *repaired = json_string_nocheck(text), *list = NULL;
    if (unpack_json(repaired, &list) == STATUS_OK) {
        bool is_chat = options->is_message && options->is_message(json_array_get(list, 0));
        if (is_chat && has_half)
            warn_once(reader->at, HALF_CHARACTER_WARNING);
        if (is_chat || holds_ids)
            json_object_set(record, key, list);
        return STATUS_OK;
    }
    if (options->key_role(key) != KEY_WHOLE_RECORD) /* then it may be a text after all */
        return STATUS_OK;
    if (keys_match(key, "input_ids") && (strstr(text, " ... ") || strstr(text, "...\n")))
        return FAIL_AT(reader->at,
                       "this list of ids has \"...\" for its middle, as NumPy prints a long one; save "
                       "the data with to_json() in place of to_csv()");
    return FAIL_AT(reader->at, "the list under %s cannot be read: %s; fix it, or save the data as JSON Lines",
                   quoted(key).text, status_message());
}

static Status csv_next(RecordReader *reader, json_t **record)
{
    CsvState *csv = reader->state;
    while (!*record) {
        json_auto_t *row = NULL;
        TRY(table_rows_next(&csv->rows, &row));
        if (!row)
            break;
        reader->at->line = csv->rows.line;
        TRY(check_width(reader, row));
        if (json_equal(row, csv->header))
            note_once(reader->at, "skipping the header where it comes again");
        else
            *record = json_object();
        for (size_t i = 0; *record && i < MIN(json_array_size(reader->columns), json_array_size(row)); i++)
            TRY(add_cell(reader, *record, json_string_value(json_array_get(reader->columns, i)),
                         json_array_get(row, i)));
        if (csv->rows.has_stray_quote)
            warn_once(reader->at, "reading a quote that encloses no cell as plain text");
    }
    return STATUS_OK;
}

static void csv_close(RecordReader *reader)
{
    CsvState *csv = reader->state;
    free(csv->rows.text.items);
    json_decref(csv->header);
}

const RecordFormat CSV_FORMAT = {
    NAMES(".csv", ".tsv", ".tab"), false, sizeof(CsvState), csv_open, csv_next, csv_close};
