#include "data/dataset/table_shape.h"

#include <stdlib.h>
#include <strings.h>

#include "data/dataset/columns.h"
#include "data/dataset/record_kinds.h"
#include "data/formats/records.h"

#define MAX_TITLE_ROWS 10
#define LONGEST_NAME 40 /* bytes, of a header that must be told by its looks */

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
static int count_names(const json_t *rows, size_t at, const FileLayout *layout)
{
    const json_t *row = json_array_get(rows, at);
    int names = 0;
    for (size_t column = 0; column < json_array_size(row); column++)
        names += is_column_name(usual_name(cell_of(json_array_get(row, column)), layout).text, layout) &&
                 !recurs(rows, at, column);
    return names;
}

bool is_numbered_header(const json_t *row)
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
        double number;
        if (strlen(cell.text) > LONGEST_NAME || read_number(cell.text, &number) || recurs(rows, at, column))
            return false;
        json_t *below = json_array();
        for (size_t i = at + 1; i < json_array_size(rows); i++)
            json_array_append(below, json_array_get(json_array_get(rows, i), column));
        Profile profile = profile_of(below);
        json_decref(below);
        /* One value throughout is no sign: a file that is sorted by class may open with a class of one. */
        stands_out |=
            cell.text[0] && profile.filled > 0 &&
            (profile.numbers == profile.filled || (profile_repeats(profile) && profile.distinct > 1));
        has_sentence |= is_sentence(cell.text);
        heads_sentences |= cell.text[0] && 5 * profile.sentences > 4 * profile.filled;
    }
    return stands_out || (heads_sentences && !has_sentence && json_array_size(row) > 1);
}

/* The first row that has two cells filled, since a title has one; or in a lone column, that names it. */
static size_t skip_titles(const json_t *rows)
{
    for (size_t at = 0; at < MAX_TITLE_ROWS; at++)
        if (count_filled(json_array_get(rows, at)) > 1)
            return at;
    for (size_t at = 0; at < MAX_TITLE_ROWS; at++)
        if (is_whole_record_key(cell_of(json_array_get(json_array_get(rows, at), 0)).text))
            return at;
    return 0;
}

static int64_t find_named_header(const json_t *rows, const FileLayout *layout)
{
    for (size_t at = 0; at < MAX_TITLE_ROWS; at++)
        if (count_names(rows, at, layout) > 1)
            return (int64_t)at;
    bool is_wide = json_array_size(json_array_get(rows, 0)) > 1;
    size_t at = is_wide && count_names(rows, 0, layout) > 0 ? 0 : skip_titles(rows);
    return count_names(rows, at, layout) > 0 ? (int64_t)at : NO_HEADER;
}

static int64_t find_header(const json_t *rows, const FileLayout *layout)
{
    if (layout->header == HEADER_ABSENT || json_array_size(rows) == 0)
        return NO_HEADER;
    int64_t named = find_named_header(rows, layout);
    if (named != NO_HEADER)
        return named;
    size_t at = skip_titles(rows);
    if (is_numbered_header(json_array_get(rows, at)) || looks_like_header(rows, at))
        return (int64_t)at;
    return layout->header == HEADER_PRESENT ? 0 : NO_HEADER;
}

/* ---- The separator ---- */

/* The share of rows that have the commonest width above 1, less for stray quotes, and more for a header. One
 * column, with no separator, wins unless most rows agree. */
static double score(Sample sample, char separator, const FileLayout *layout)
{
    enum { WIDEST = 1024 };
    int64_t by_width[WIDEST + 1] = {0}, most = 0, count = (int64_t)json_array_size(sample.rows);
    for (int64_t i = 0; i < count; i++) {
        size_t width = MIN(json_array_size(json_array_get(sample.rows, i)), WIDEST);
        by_width[width] += width > 1;
        most = MAX(most, by_width[width]);
    }
    int64_t header = find_named_header(sample.rows, layout);
    if (separator == NO_SEPARATOR)
        return 0.49 + (header != NO_HEADER);
    bool is_named = header != NO_HEADER && json_array_size(json_array_get(sample.rows, header)) > 1;
    return ((double)most - (double)sample.stray_quotes / 4) / (double)MAX(count, 1) + is_named;
}

/* Of two that part the rows equally well, the one that is rarer in a text wins. */
static Status guess_separator(TableRows *rows, const FileLayout *layout, char *separator)
{
    static const char candidates[] = {NO_SEPARATOR, '\t', '|', ';', ','};
    double best = -1;
    for (int i = 0; i < COUNT_OF(candidates); i++) {
        Sample sample;
        Status status = take_sample(rows, candidates[i], &sample);
        double points = score(sample, candidates[i], layout);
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
        return FAIL_USAGE("--separator %s: give one ASCII character that is no quote, such as ';', or tab",
                          given);
    *separator = *given;
    return STATUS_OK;
}

Status find_table_shape(TableRows *rows, const FileLayout *layout, int64_t *header)
{
    char separator = NO_SEPARATOR;
    TRY(layout->separator ? read_separator(layout->separator, &separator)
                          : guess_separator(rows, layout, &separator));
    Sample sample;
    Status status = take_sample(rows, separator, &sample);
    *header = find_header(sample.rows, layout);
    json_decref(sample.rows);
    return status;
}
