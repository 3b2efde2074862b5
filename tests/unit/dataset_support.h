/* What the tests of datasets and batches share: opening a file, and its examples and notes as text. */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "data/dataset/store.h"
#include "tests/support/datasets.h"
#include "tests/support/support.h"

/* What a test may change before it opens a dataset. Register it with DATASET_TEST() to get it afresh. */
static DatasetOptions options;
static Tokenizer *tokenizer;

static Dataset *dataset; /* the last one opened */
static char notes[4096]; /* its notes, a line each, without the scratch folder */

static inline void keep_note(void *context, Message message)
{
    const char *text = message.text;
    Path folder = scratch_path("");
    text_append(context, sizeof notes, "%s\n",
                text + (text_starts_with(text, folder.text) ? strlen(folder.text) : 0));
}

static inline Status give_tokenizer(void *context, Tokenizer **given)
{
    *given = *(Tokenizer **)context;
    return *given ? STATUS_OK : FAIL("this model has no tokenizer");
}

static inline int set_up_dataset(void **state __attribute__((unused)))
{
    tokenizer = tokenizer_for_bytes();
    options = (DatasetOptions){.seq_len = 64,
                               .vocab_size = BYTE_TOKENIZER_SIZE,
                               .model_eos = NO_TOKEN,
                               .get_tokenizer = give_tokenizer,
                               .context = &tokenizer};
    return 0;
}

static inline int tear_down_dataset(void **state __attribute__((unused)))
{
    dataset_close(dataset);
    dataset = NULL;
    tokenizer_close(tokenizer);
    return 0;
}

#define DATASET_TEST(name) cmocka_unit_test_setup_teardown(name, set_up_dataset, tear_down_dataset)

/* `config` is the text of tokenizer_config.json. */
static inline void use_tokenizer(const char *json, const char *config)
{
    scratch_file("model/tokenizer.json", json);
    scratch_file("model/tokenizer_config.json", config);
    tokenizer_close(tokenizer);
    tokenizer = NULL;
    assert_ok(tokenizer_open(scratch_path("model").text, &tokenizer));
}

static inline Status open_path(const char *path)
{
    dataset_close(dataset);
    dataset = NULL;
    notes[0] = '\0';
    return dataset_open(path, &options, &(Reporter){.say = keep_note, .context = notes}, &dataset);
}

static inline Status open_bytes(const char *name, const void *bytes, size_t size)
{
    Path path = scratch_path(name);
    assert_ok(file_write(path.text, bytes, size));
    return open_path(path.text);
}

static inline Status open_text(const char *name, const char *text)
{
    return open_bytes(name, text, strlen(text));
}

/* As in "5 *6 7>9 | 5 *8": "|" parts examples, "*" marks a token that is trained as itself, and ">" gives the
 * label of one that is trained as another. */
static inline const char *examples(void)
{
    static char text[4096];
    text[0] = '\0';
    for (int32_t number = 0; number < dataset_counts(dataset).examples; number++) {
        IndexEntry entry;
        int32_t ids[64], labels[64];
        assert_ok(store_find(dataset, number, &entry));
        assert_in_range(entry.tokens, 2, COUNT_OF(ids));
        assert_ok(store_read(dataset, &entry, ids, labels));
        text_append(text, sizeof text, "%s%d", number ? " | " : "", ids[0]);
        for (int32_t i = 1; i < entry.tokens; i++) {
            text_append(text, sizeof text, " %s%d", labels[i] == ids[i] ? "*" : "", ids[i]);
            if (labels[i] != ids[i] && labels[i] != IGNORED_LABEL)
                text_append(text, sizeof text, ">%d", labels[i]);
        }
    }
    return text;
}

#define assert_examples(call, expected) (assert_ok(call), assert_string_equal(examples(), expected))

/* A labelled dataset of plain bytes, as in "good=pos | no+yes=neg": "+" is where the token type changes. */
static inline const char *labelled(void)
{
    static char text[4096];
    text[0] = '\0';
    for (int32_t number = 0; number < dataset_counts(dataset).examples; number++) {
        IndexEntry entry;
        int32_t ids[64], types[64];
        assert_ok(store_find(dataset, number, &entry));
        assert_in_range(entry.tokens, 1, COUNT_OF(ids));
        assert_ok(store_read(dataset, &entry, ids, types));
        text_append(text, sizeof text, "%s", number ? " | " : "");
        for (int32_t i = 0; i < entry.tokens; i++)
            text_append(text, sizeof text, "%s%c", types[i] != (i ? types[i - 1] : 0) ? "+" : "", ids[i]);
        if (dataset_classes(dataset))
            text_append(text, sizeof text, "=%s", classes_name(dataset_classes(dataset), entry.label));
    }
    return text;
}

#define assert_labelled(call, expected) (assert_ok(call), assert_string_equal(labelled(), expected))

static inline int set_up_labelled(void **state)
{
    set_up_dataset(state);
    options.labelling.mode = LABELS_FOR_TRAINING;
    options.type_count = 2;
    return 0;
}

#define LABELLED_TEST(name) cmocka_unit_test_setup_teardown(name, set_up_labelled, tear_down_dataset)
