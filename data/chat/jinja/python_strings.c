/* Python's operations on strings, which filters and methods share. */
#include <utf8proc.h>

#include "data/chat/jinja/builtins.h"

bool character_is_space(int32_t character)
{
    if (character < 0x80)
        return (character >= '\t' && character <= '\r') || (character >= 0x1c && character <= ' ');
    utf8proc_category_t category = utf8proc_category(character);
    return character == 0x85 || (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

Span span_without_spaces(Span span, Sides sides)
{
    int64_t start = 0, end = span.size;
    for (int64_t at = 0;
         (sides & SIDE_LEFT) && at < end && character_is_space(span_next_character(span, &at));)
        start = at;
    for (int64_t at = end;
         (sides & SIDE_RIGHT) && at > start && character_is_space(span_previous_character(span, &at));)
        end = at;
    return span_slice(span, start, end);
}

int64_t string_length(Machine *m, Span span)
{
    machine_spend(m, span.size / 16);
    int64_t length = 0;
    for (int64_t i = 0; i < span.size; i++)
        length += (span.bytes[i] & 0xc0) != 0x80;
    return length;
}

int64_t string_offset(Machine *m, Span span, int64_t index)
{
    int64_t at = 0;
    for (; at < span.size; at++)
        if ((span.bytes[at] & 0xc0) != 0x80 && index-- == 0)
            break;
    machine_spend(m, at / 16);
    return at;
}

static Span without_characters(Machine *m, Span span, const String *set, Sides sides)
{
    int64_t start = 0, end = span.size;
    for (int64_t at = 0; (sides & SIDE_LEFT) && at < end; start = at) {
        span_next_character(span, &at);
        if (string_find(m, set, span_slice(span, start, at), 0) == NOT_FOUND)
            break;
    }
    for (int64_t at = end; (sides & SIDE_RIGHT) && at > start; end = at) {
        span_previous_character(span, &at);
        if (string_find(m, set, span_slice(span, at, end), 0) == NOT_FOUND)
            break;
    }
    return span_slice(span, start, end);
}

const String *string_strip(Machine *m, const String *string, Value characters, Sides sides)
{
    Span span = string->span;
    Span kept = value_is_given(characters)
                    ? without_characters(m, span, value_expect_string(m, characters), sides)
                    : span_without_spaces(span, sides);
    machine_spend(m, (span.size - kept.size) / 2);
    return string_slice(m, string, kept.bytes - span.bytes, kept.bytes - span.bytes + kept.size);
}

int64_t string_find_last(Machine *m, const String *string, Span needle, int64_t before)
{
    for (int64_t at = before - needle.size; at >= 0; at--) {
        machine_spend(m, (at % 4 == 0) + needle.size / BYTES_PER_STEP);
        if (span_starts_with(span_slice(string->span, at, before), needle))
            return at;
    }
    return NOT_FOUND;
}

static void add_piece(Machine *m, Values *pieces, const String *string, int64_t start, int64_t end)
{
    machine_spend(m, 2);
    Value piece = value_string(string_slice(m, string, start, end));
    MACHINE_PUSH(m, pieces, piece);
}

/* Moves `at` towards `stop` over spaces, or over anything else. */
static int64_t skip_run(Span span, int64_t at, int64_t stop, bool spaces)
{
    for (int64_t next = at; at != stop; at = next)
        if (character_is_space(at < stop ? span_next_character(span, &next)
                                         : span_previous_character(span, &next)) != spaces)
            break;
    return at;
}

static void split_at_spaces(Machine *m, Values *pieces, const String *string, int64_t max_count,
                            bool from_right)
{
    Span span = string->span;
    int64_t at = from_right ? span.size : 0, stop = span.size - at;
    machine_spend(m, span.size / 2);
    while ((at = skip_run(span, at, stop, true)) != stop) {
        int64_t next = pieces->count == max_count ? stop : skip_run(span, at, stop, false);
        add_piece(m, pieces, string, MIN(at, next), MAX(at, next));
        at = next;
    }
}

static void split_at(Machine *m, Values *pieces, const String *string, Span separator, int64_t max_count,
                     bool from_right)
{
    if (separator.size == 0)
        machine_error(m, "a string cannot be split at an empty separator");
    int64_t start = 0, end = string->span.size;
    while (pieces->count != max_count) {
        int64_t at = from_right ? string_find_last(m, string, separator, end)
                                : string_find(m, string, separator, start);
        if (at == NOT_FOUND)
            break;
        if (from_right) {
            add_piece(m, pieces, string, at + separator.size, end);
            end = at;
        } else {
            add_piece(m, pieces, string, start, at);
            start = at + separator.size;
        }
    }
    add_piece(m, pieces, string, start, end);
}

Value string_split(Machine *m, const String *string, Value separator, int64_t max_count, bool from_right)
{
    Values pieces = {0};
    if (value_is_given(separator))
        split_at(m, &pieces, string, value_expect_string(m, separator)->span, max_count, from_right);
    else
        split_at_spaces(m, &pieces, string, max_count, from_right);
    for (int64_t i = 0, j = pieces.count - 1; from_right && i < j; i++, j--) {
        Value piece = pieces.items[i];
        pieces.items[i] = pieces.items[j];
        pieces.items[j] = piece;
    }
    return value_list(m, VALUE_LIST, pieces.items, pieces.count);
}

const String *string_replace(Machine *m, const String *string, Span from, const String *to, int64_t max_count)
{
    Writer out = {0};
    int64_t written = 0, next = 0, size = string->span.size, at;
    for (int64_t done = 0; done != max_count && (at = string_find(m, string, from, next)) != NOT_FOUND;
         done++) {
        writer_slice(m, &out, string, written, at);
        next = written = at + from.size;
        if (to->mark_count > 0)
            writer_string(m, &out, to);
        else
            writer_instead(m, &out, string, at, written, to->span);
        if (written == size)
            break;
        if (from.size == 0)
            span_next_character(string->span, &next);
    }
    if (!out.bytes.items)
        return string;
    writer_slice(m, &out, string, written, size);
    return writer_finish(m, &out);
}

static bool ends_line(int32_t c)
{
    return (c >= '\n' && c <= '\r') || (c >= 0x1c && c <= 0x1e) || c == 0x85 || c == 0x2028 || c == 0x2029;
}

Value string_lines(Machine *m, const String *string, bool keep_ends)
{
    Span span = string->span;
    Values lines = {0};
    int64_t start = 0;
    machine_spend(m, span.size / 4);
    for (int64_t at = 0; at < span.size;) {
        int64_t end = at;
        if (!ends_line(span_next_character(span, &at)))
            continue;
        at += span_starts_with(span_slice(span, end, span.size), span_of("\r\n"));
        add_piece(m, &lines, string, start, keep_ends ? at : end);
        start = at;
    }
    if (start < span.size)
        add_piece(m, &lines, string, start, span.size);
    return value_list(m, VALUE_LIST, lines.items, lines.count);
}

static bool is_cased(int32_t character)
{
    utf8proc_category_t category = utf8proc_category(character);
    return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
}

static bool is_raised(LetterCase letter_case, bool first, int32_t previous)
{
    if (letter_case == CASE_LOWER || letter_case == CASE_UPPER)
        return letter_case == CASE_UPPER;
    if (first || letter_case == CASE_CAPITAL)
        return first;
    if (letter_case == CASE_TITLE)
        return !is_cased(previous);
    return character_is_space(previous) || (previous > 0 && previous < 0x80 && strchr("-({[<", previous));
}

const String *string_in_case(Machine *m, const String *string, LetterCase letter_case)
{
    enum { SHARP_S = 0xdf };
    Writer out = {0};
    Span span = string->span;
    int64_t written = 0;
    int32_t previous = 0;
    machine_spend(m, span.size / 2);
    for (int64_t at = 0; at < span.size;) {
        int64_t start = at;
        int32_t character = span_next_character(span, &at);
        bool raised = is_raised(letter_case, start == 0, previous);
        int32_t changed = raised ? utf8proc_toupper(character) : utf8proc_tolower(character);
        previous = character;
        uint8_t bytes[4];
        Span spelling = {(const char *)bytes, utf8proc_encode_char(changed, bytes)};
        if (raised && character == SHARP_S)
            spelling = span_of(letter_case == CASE_CAPITAL || letter_case == CASE_TITLE ? "Ss" : "SS");
        else if (changed == character)
            continue;
        if (written < start)
            writer_slice(m, &out, string, written, start);
        writer_instead(m, &out, string, start, at, spelling);
        written = at;
    }
    writer_slice(m, &out, string, written, span.size);
    return writer_finish(m, &out);
}

const String *string_join(Machine *m, const String *separator, const List *items)
{
    Writer out = {0};
    machine_spend(m, items->count);
    for (int64_t i = 0; i < items->count; i++) {
        if (i > 0)
            writer_string(m, &out, separator);
        value_print(m, &out, items->items[i]);
    }
    return writer_finish(m, &out);
}

Value value_escape(Machine *m, Value value)
{
    static const char *const entities[][2] = {
        {"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}};
    const String *string = value_to_string(m, value);
    for (int i = 0; i < COUNT_OF(entities) && !value.is_markup; i++)
        string = string_replace(m, string, span_of(entities[i][0]), value_text(m, entities[i][1]).string, -1);
    return (Value){VALUE_STRING, true, .string = string};
}
