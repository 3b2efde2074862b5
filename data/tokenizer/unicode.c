#include "data/tokenizer/unicode.h"

#include <utf8proc.h>

#include "data/tokenizer/unicode_tables.h"

typedef struct {
    const UnicodeRange *ranges;
    int count;
} Table;

#define TABLE(ranges)                                                                                        \
    {                                                                                                        \
        ranges, COUNT_OF(ranges)                                                                             \
    }

static const Table SETS[] = {[SET_UNNORMALIZED] = TABLE(UNNORMALIZED),
                             [SET_BERT_CONTROLS] = TABLE(BERT_CONTROLS),
                             [SET_BERT_ACCENTS] = TABLE(BERT_ACCENTS),
                             [SET_BERT_PUNCTUATION] = TABLE(BERT_PUNCTUATION)};

static int compare_with_range(const void *key, const void *item)
{
    int32_t character = *(const int32_t *)key;
    const UnicodeRange *range = item;
    return (character > range->last) - (character < range->first);
}

static const UnicodeRange *find_range(Table table, int32_t character)
{
    if (character < table.ranges[0].first)
        return NULL;
    return bsearch(&character, table.ranges, table.count, sizeof *table.ranges, compare_with_range);
}

bool unicode_is_in(UnicodeSet set, int32_t character)
{
    return find_range(SETS[set], character);
}

const char *unicode_category(int32_t character)
{
    const UnicodeRange *range = find_range((Table)TABLE(NEWER_CHARACTERS), character);
    return range ? range->category : utf8proc_category_string(character);
}

int32_t unicode_lower(int32_t character)
{
    const UnicodeRange *range = find_range((Table)TABLE(NEWER_CAPITALS), character);
    return range ? character + range->to_lower : utf8proc_tolower(character);
}

static void spell_ranges(SpanBuffer *out, Table table, Span category)
{
    for (const UnicodeRange *range = table.ranges; range < table.ranges + table.count; range++)
        if (span_starts_with(span_of(range->category), category))
            span_append_format(out, "\\x{%x}-\\x{%x}", (unsigned)range->first, (unsigned)range->last);
}

void unicode_spell_set(SpanBuffer *out, UnicodeSet set)
{
    spell_ranges(out, SETS[set], span_of(""));
}

void unicode_spell_newer(SpanBuffer *out, Span category)
{
    spell_ranges(out, (Table)TABLE(NEWER_CHARACTERS), category);
}
