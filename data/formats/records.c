#include "data/formats/records.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <utf8proc.h>

static const char *skip_gaps(const char *text)
{
    while (*text == ' ' || *text == '_' || *text == '-' || *text == '\t' || *text == '\n')
        text++;
    return text;
}

bool keys_match(const char *a, const char *b)
{
    for (;; a++, b++) {
        a = skip_gaps(a);
        b = skip_gaps(b);
        if (tolower((unsigned char)*a) != tolower((unsigned char)*b))
            return false;
        if (*a == '\0')
            return true;
    }
}

json_t *record_value(json_t *record, const char *key)
{
    const char *other;
    json_t *value;
    if (json_object_get(record, key))
        return json_member(record, key);
    json_object_foreach (record, other, value) {
        if (!json_is_null(value) && keys_match(other, key))
            return value;
    }
    return NULL;
}

bool key_is_among(const char *key, const char *const *spellings)
{
    for (; key && *spellings; spellings++)
        if (keys_match(key, *spellings))
            return true;
    return false;
}

json_t *record_value_among(json_t *record, const char *const *spellings)
{
    json_t *value = NULL;
    for (; !value && *spellings; spellings++)
        value = record_value(record, *spellings);
    return value;
}

#define MAX_WORD_BYTES 40 /* bytes */

static Span trimmed(Span text)
{
    static const char *const spaces[] = {" ", "\t", "\n", "\xc2\xa0", "\xe2\x80\x8b", "\xef\xbb\xbf"};
    for (int64_t before = -1; before != text.size;) {
        before = text.size;
        for (int i = 0; i < COUNT_OF(spaces); i++) {
            Span space = span_of(spaces[i]);
            if (span_starts_with(text, space))
                text = span_slice(text, space.size, text.size);
            if (span_ends_with(text, space))
                text.size -= space.size;
        }
    }
    return text;
}

/* 1.0, 1.00E+00 and a full-width 1 all become 1. Not so 01, which may be a name, or 1.000, which may be a
 * thousand. */
static void respell_integer(Cell *cell)
{
    if (isalpha((unsigned char)cell->text[0]))
        return;
    AUTO_FREE char *narrow = (char *)utf8proc_NFKC((const uint8_t *)cell->text);
    double value;
    if (!narrow || !read_integer(narrow, &value) || fabs(value) >= 1e15)
        return;
    const char *point = narrow + strcspn(narrow, ".,");
    if (strlen(point) != strlen(".000") && (*point || !text_equal(narrow, cell->text)))
        snprintf(cell->text, sizeof cell->text, "%.0f", value);
}

Cell cell_of(const json_t *value)
{
    Cell cell = {.is_whole = !json_is_array(value) && !json_is_object(value)};
    if (json_is_number(value)) {
        text_append(cell.text, sizeof cell.text, "%.15g", json_number_value(value));
    } else if (json_is_boolean(value)) {
        text_append(cell.text, sizeof cell.text, json_is_true(value) ? "true" : "false");
    } else if (json_is_string(value)) {
        Span text = trimmed(span_of_json(value));
        int64_t size = span_valid_size(span_slice(text, 0, MIN(text.size, (int64_t)sizeof cell.text - 1)));
        memcpy(cell.text, text.bytes, size);
        cell.is_whole = (int64_t)strcspn(cell.text, "\n") == text.size;
        if (size <= MAX_WORD_BYTES)
            respell_integer(&cell);
    }
    return cell;
}

bool cell_is_blank(const json_t *value)
{
    return !value || json_is_null(value) || (json_is_string(value) && trimmed(span_of_json(value)).size == 0);
}

bool cell_holds(json_t *whole, const json_t *part)
{
    if (!json_is_string(part) || cell_is_blank(part))
        return false;
    bool holds = json_is_string(whole) && span_find(span_of_json(whole), trimmed(span_of_json(part)));
    const char *key;
    json_t *member;
    json_object_foreach (whole, key, member)
        holds = holds || cell_holds(member, part);
    for (size_t i = 0; i < json_array_size(whole); i++)
        holds = holds || cell_holds(json_array_get(whole, i), part);
    return holds;
}

bool read_number(const char *text, double *value)
{
    char spelled[64] = "", *end;
    if (strlen(text) >= sizeof spelled || text[strspn(text, "+-0123456789.,eE")])
        return false;
    text_append(spelled, sizeof spelled, "%s", text);
    char *comma = strchr(spelled, ',');
    if (comma)
        *comma = '.';
    *value = strtod(spelled, &end);
    return end > spelled && *end == '\0';
}

bool read_integer(const char *text, double *value)
{
    return read_number(text, value) && *value == floor(*value);
}

json_t *whole_number(const json_t *value)
{
    double number = json_real_value(value);
    bool is_whole = json_is_real(value) && number == floor(number) && fabs(number) < 0x1p53;
    return is_whole ? json_integer((json_int_t)number) : NULL;
}

Status name_class(const json_t *names, const char **label)
{
    double number;
    if (!names || !read_integer(*label, &number) || number == -1)
        return STATUS_OK;
    if (number < 0 || number >= (double)json_array_size(names))
        return FAIL("the label is %s, but the file names only %zu classes; fix or remove this row", *label,
                    json_array_size(names));
    *label = json_string_value(json_array_get(names, (size_t)number));
    return STATUS_OK;
}

bool is_sentence(const char *text)
{
    static const char *const ends[] = {".", "?", "!", "。", "？", "！", "؟", "।"};
    int spaces = 0;
    for (const char *at = text; *at; at++)
        spaces += *at == ' ';
    bool found = spaces >= 3 || strlen(text) > MAX_WORD_BYTES;
    for (int i = 0; i < COUNT_OF(ends); i++)
        found |= text_ends_with(text, ends[i]);
    return found;
}

ColumnStats column_stats(const json_t *values)
{
    ColumnStats stats = {0};
    json_auto_t *seen = NULL;
    for (size_t i = 0; i < json_array_size(values); i++) {
        if (cell_is_blank(json_array_get(values, i)))
            continue;
        Cell cell = cell_of(json_array_get(values, i));
        stats.filled++;
        stats.distinct += json_set_add(&seen, cell.text);
        stats.numbers += is_number(cell.text);
        stats.sentences += is_sentence(cell.text);
        stats.phrases += strchr(cell.text, ' ') || strlen(cell.text) > MAX_WORD_BYTES;
        stats.too_long += !cell.is_whole;
    }
    stats.repeats = stats.filled > 0 && 3 * stats.distinct <= 2 * stats.filled;
    return stats;
}
