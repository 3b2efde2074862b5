#include "data/dataset/file_names.h"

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

/* The part whose name `text` starts with, as a word. Its length goes to `*size`. */
static Part part_at(const char *text, size_t *size)
{
    static const struct {
        const char *word;
        Part part;
    } words[] = {{"train", PART_TRAINING},   {"training", PART_TRAINING},     {"val", PART_VALIDATION},
                 {"valid", PART_VALIDATION}, {"validation", PART_VALIDATION}, {"dev", PART_VALIDATION},
                 {"eval", PART_VALIDATION},  {"evaluation", PART_VALIDATION}, {"test", PART_TEST},
                 {"testing", PART_TEST}};
    for (int i = 0; i < COUNT_OF(words); i++) {
        *size = strlen(words[i].word);
        if (starts_with_word(text, words[i].word))
            return words[i].part;
    }
    return PART_NONE;
}

Part part_by_name(const char *name, bool by_any_word)
{
    Part last = PART_NONE;
    for (const char *at = name; *at; at++) {
        size_t size;
        Part part = at == name || !isalpha((unsigned char)at[-1]) ? part_at(at, &size) : PART_NONE;
        if (part == PART_NONE)
            continue;
        if ((at == name || at[-1] == '/') && (at[size] == '/' || at[size] == '.'))
            return part;
        last = part;
    }
    return by_any_word ? last : PART_NONE;
}
