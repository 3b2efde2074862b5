#include "data/formats/file_names.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "engine/base/util.h"

Format format_by_name(const char *path)
{
    static const struct {
        const char *extension;
        Format format;
    } formats[] = {
        {".txt", FORMAT_TEXT},        {".text", FORMAT_TEXT},     {".md", FORMAT_TEXT},
        {".jsonl", FORMAT_JSON},      {".ndjson", FORMAT_JSON},   {".json", FORMAT_JSON},
        {".csv", FORMAT_TABLE},       {".tsv", FORMAT_TABLE},     {".tab", FORMAT_TABLE},
        {".parquet", FORMAT_FOREIGN}, {".arrow", FORMAT_FOREIGN}, {".zst", FORMAT_FOREIGN},
        {".xz", FORMAT_FOREIGN},      {".bz2", FORMAT_FOREIGN},
    };
    const char *extension = strrchr(path, '.');
    if (extension && strcasecmp(extension, ".gz") == 0)
        return format_by_name(path_format("%.*s", (int)(extension - path), path).text);
    for (int i = 0; extension && i < COUNT_OF(formats); i++)
        if (strcasecmp(extension, formats[i].extension) == 0)
            return formats[i].format;
    return FORMAT_UNKNOWN;
}

static bool starts_with_word(const char *text, const char *word)
{
    return strncasecmp(text, word, strlen(word)) == 0 && !isalpha((unsigned char)text[strlen(word)]);
}

bool is_about_data(const char *path)
{
    static const char *const documents[] = {"README", "LICENSE",   "LICENCE", "COPYING",
                                            "NOTICE", "CHANGELOG", "CITATION"};
    static const char *const metadata[] = {
        "dataset_info.json",     "dataset_infos.json", "dataset_dict.json", "state.json",
        "dataset-metadata.json", "croissant.json",     "metadata.json",     "config.json"};
    const char *name = path_name(path);
    Format format = format_by_name(name);
    bool found = text_starts_with(name, "~$") || text_ends_with(name, ".README.md");
    for (int i = 0; i < COUNT_OF(documents) && (format == FORMAT_TEXT || format == FORMAT_UNKNOWN); i++)
        found |= starts_with_word(name, documents[i]);
    for (int i = 0; i < COUNT_OF(metadata); i++)
        found |= strcasecmp(name, metadata[i]) == 0;
    return found;
}

bool is_about_model(const char *path)
{
    static const char *const names[] = {"adapter_config.json",
                                        "generation_config.json",
                                        "preprocessor_config.json",
                                        "model.safetensors.index.json",
                                        "tokenizer.json",
                                        "tokenizer_config.json",
                                        "special_tokens_map.json",
                                        "added_tokens.json",
                                        "vocab.json",
                                        "vocab.txt",
                                        "merges.txt",
                                        "metrics.jsonl",
                                        "summary.json"};
    for (int i = 0; i < COUNT_OF(names); i++)
        if (strcasecmp(path_name(path), names[i]) == 0)
            return true;
    return false;
}

static bool is_gap(char c)
{
    return c && strchr("_- .", c);
}

/* A part's name within a text. */
typedef struct {
    Part part;
    size_t size;
    bool is_bare; /* unlike "testset" and "test_data" */
} PartWord;

static PartWord word_at(const char *text)
{
    static const char *const words[][12] = {
        [PART_TRAINING] = {"train", "training"},
        [PART_VALIDATION] = {"val", "valid", "validation", "dev", "eval", "evals", "evaluation"},
        [PART_TEST] = {"test", "tests", "testing", "holdout", "hold_out", "hold-out", "heldout", "held_out",
                       "held-out"}};
    static const char *const endings[] = {"set", "data", "dataset", "split"};
    for (Part part = PART_TRAINING; part <= PART_TEST; part++) {
        for (const char *const *word = words[part]; *word; word++) {
            size_t size = strlen(*word);
            if (strncasecmp(text, *word, size) != 0)
                continue;
            size_t gap = is_gap(text[size]) && text[size] != '.';
            for (int i = 0; i < COUNT_OF(endings); i++)
                if (starts_with_word(text + size + gap, endings[i]))
                    return (PartWord){part, size + gap + strlen(endings[i]), false};
            if (!isalpha((unsigned char)text[size]))
                return (PartWord){part, size, true};
        }
    }
    return (PartWord){PART_NONE};
}

/* A word starts after what is no letter, or with a capital as in "chatTest". */
static PartWord word_within(const char *name, const char *at)
{
    unsigned char before = at == name ? 0 : at[-1];
    bool starts = !isalpha(before) || (islower(before) && isupper((unsigned char)*at));
    return starts ? word_at(at) : (PartWord){PART_NONE};
}

Part part_by_name(const char *name, bool by_any_word)
{
    Part last = PART_NONE;
    for (const char *at = name; *at; at++) {
        PartWord word = word_within(name, at);
        if (word.part == PART_NONE)
            continue;
        bool is_whole = (at == name || at[-1] == '/') && (at[word.size] == '/' || at[word.size] == '.');
        if (is_whole && word.is_bare)
            return word.part;
        if (is_whole || by_any_word)
            last = word.part;
    }
    return last;
}

Part part_by_first_word(const char *text)
{
    return word_at(text).part;
}

bool is_held_out_twin(const char *path)
{
    const char *name = path_name(path);
    for (const char *at = name; *at; at++) {
        PartWord word = word_within(name, at);
        if (word.part <= PART_TRAINING)
            continue;
        const char *start = at - (at > name && is_gap(at[-1])), *end = at + word.size;
        end += at == name && is_gap(*end);
        if (is_file(path_format("%.*s%s", (int)(start - path), path, end).text))
            return true;
    }
    return false;
}
