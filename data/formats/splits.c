#include "data/formats/splits.h"

#include <ctype.h>
#include <strings.h>

bool starts_with_word(const char *text, const char *word)
{
    return strncasecmp(text, word, strlen(word)) == 0 && !isalpha((unsigned char)text[strlen(word)]);
}

static bool is_gap(char c)
{
    return c && strchr("_- .", c);
}

/* A split's name within a text. */
typedef struct {
    DataSplit split;
    size_t size;
    bool is_bare; /* unlike "testset" and "test_data" */
} SplitWord;

static SplitWord word_at(const char *text)
{
    static const char *const words[][12] = {
        [SPLIT_TRAIN] = {"train", "training"},
        [SPLIT_VALIDATION] = {"val", "valid", "validation", "dev", "eval", "evals", "evaluation"},
        [SPLIT_TEST] = {"test", "tests", "testing", "holdout", "hold_out", "hold-out", "heldout", "held_out",
                        "held-out"}};
    static const char *const endings[] = {"set", "data", "dataset", "split"};
    for (DataSplit split = SPLIT_TRAIN; split <= SPLIT_TEST; split++) {
        for (const char *const *word = words[split]; *word; word++) {
            size_t size = strlen(*word);
            if (strncasecmp(text, *word, size) != 0)
                continue;
            size_t gap = is_gap(text[size]) && text[size] != '.';
            for (int i = 0; i < COUNT_OF(endings); i++)
                if (starts_with_word(text + size + gap, endings[i]))
                    return (SplitWord){split, size + gap + strlen(endings[i]), false};
            if (!isalpha((unsigned char)text[size]))
                return (SplitWord){split, size, true};
        }
    }
    return (SplitWord){SPLIT_NONE};
}

/* A word starts after what is no letter, or with a capital as in "chatTest". */
static SplitWord word_within(const char *name, const char *at)
{
    unsigned char before = at == name ? 0 : at[-1];
    bool starts = !isalpha(before) || (islower(before) && isupper((unsigned char)*at));
    return starts ? word_at(at) : (SplitWord){SPLIT_NONE};
}

DataSplit split_by_name(const char *name, bool by_any_word)
{
    DataSplit last = SPLIT_NONE;
    for (const char *at = name; *at; at++) {
        SplitWord word = word_within(name, at);
        if (word.split == SPLIT_NONE)
            continue;
        bool is_whole = (at == name || at[-1] == '/') && (at[word.size] == '/' || at[word.size] == '.');
        if (is_whole && word.is_bare)
            return word.split;
        if (is_whole || by_any_word)
            last = word.split;
    }
    return last;
}

DataSplit split_of_record(json_t *record)
{
    return word_at(cell_of(record_value_among(record, SPLIT_KEYS)).text).split;
}

bool is_held_out_twin(const char *path)
{
    const char *name = path_name(path);
    for (const char *at = name; *at; at++) {
        SplitWord word = word_within(name, at);
        if (word.split <= SPLIT_TRAIN)
            continue;
        const char *start = at - (at > name && is_gap(at[-1])), *end = at + word.size;
        end += at == name && is_gap(*end);
        if (is_file(path_format("%.*s%s", (int)(start - path), path, end).text))
            return true;
    }
    return false;
}
