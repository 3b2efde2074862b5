/* The dataset builder: files to records, records to examples, and examples into the store. */
#include "data/dataset/labels.h"
#include "data/dataset/statistics.h"
#include "data/dataset/store.h"
#include "data/examples/question.h"
#include "data/formats/limits.h"
#include "data/formats/splits.h"
#include "engine/base/random.h"

typedef struct {
    const DatasetOptions *options;
    Location at; /* the current record; before and after the reading, the name of all the files */
    Encoder encoder;
    Labels labels;
    ReadStatistics statistics;
    DataSplit held_out_split;  /* the only one to read from the current file; or SPLIT_NONE */
    const json_t *class_names; /* what the current file's labels stand for; or null */
    Classes *declared;         /* all the classes that files name so, in their order */
    Dataset *dataset;
} DatasetBuilder;

static Status check_pairing(const DatasetBuilder *b, bool is_pair)
{
    DatasetCounts so_far = dataset_counts(b->dataset);
    if (b->options->pairs == PAIRS_REQUIRED && !is_pair)
        return FAIL_AT(&b->at,
                       "DPO needs preference pairs, and this record is not one; give it \"chosen\" and "
                       "\"rejected\", or train with --objective sft");
    if (so_far.examples > 0 && so_far.pairs != is_pair)
        return FAIL_AT(&b->at,
                       "this record is %s preference pair, unlike those before it; keep the two kinds "
                       "apart, or give --objective sft to train on the pairs' chosen answers",
                       is_pair ? "a" : "no");
    return STATUS_OK;
}

static Status add_example(void *context, Encoded encoded)
{
    DatasetBuilder *b = context;
    if (encoded.class_name) {
        TRY_AT(&b->at, name_class(b->class_names, &encoded.class_name));
        TRY_AT(&b->at, labels_add(&b->labels, encoded.class_name, &b->at, &encoded.example.label));
    }
    statistics_add(&b->statistics, &b->encoder, encoded);
    if (encoded.outcome > OUTCOME_CUT)
        return STATUS_OK;
    TRY(check_pairing(b, encoded.example.split > 0));
    if (dataset_counts(b->dataset).examples == EXAMPLE_LIMIT)
        return FAIL_AT(&b->at, "more than the limit of %d examples; split the file", EXAMPLE_LIMIT);
    return store_add(b->dataset, encoded.example);
}

static Status builder_start(DatasetBuilder *b, const char *name, const DatasetOptions *options,
                            const Reporter *reporter)
{
    *b = (DatasetBuilder){
        options, {name, 0, reporter}, {options, &b->at, add_example, b}, labels_start(options->labelling)};
    return store_create(example_type(options->labelling)->has_classes, options->vocab_size, &b->dataset);
}

/* Gives the dataset its classes, if it has any, and hands it over. */
static Status builder_finish(DatasetBuilder *b, Dataset **dataset)
{
    if (labels_count(&b->labels) > 0)
        TRY_AT(&b->at, labels_settle(&b->labels, &b->at, b->dataset));
    *dataset = b->dataset;
    b->dataset = NULL;
    return STATUS_OK;
}

static void builder_release(DatasetBuilder *b)
{
    location_release(&b->at);
    encoder_release(&b->encoder);
    labels_release(&b->labels);
    classes_close(b->declared);
    dataset_close(b->dataset);
}

/* A class that the data names stays, though a small sample has no example of it. */
static Status keep_named_classes(DatasetBuilder *b, const Classes *names)
{
    bool keeps_all = names && b->labels.labelling.mode == LABELS_FOR_TRAINING && labels_count(&b->labels) > 1;
    for (int32_t i = 0, unused; keeps_all && i < classes_count(names); i++)
        TRY_AT(&b->at, labels_add(&b->labels, classes_name(names, i), &b->at, &unused));
    return STATUS_OK;
}

/* ---- From files ---- */

static bool has_split_as_label(const DatasetOptions *options)
{
    return key_is_among(options->layout.label_column, SPLIT_KEYS);
}

/* As in a folder, that is the validation split, or else the test split. It takes a reading of its own, which
 * a pipe cannot give. A fault is left for the real one to report. */
static DataSplit find_held_out_split(const char *path, const DatasetOptions *options)
{
    AUTO(location_release) Location at = {path};
    AUTO(reader_close) RecordReader reader = {0};
    json_auto_t *record = NULL;
    DataSplit found = SPLIT_NONE;
    if (options->files.purpose < FILES_TO_EVALUATE || has_split_as_label(options) || !file_bytes(path) ||
        reader_open(&at, read_options(options), &reader) != STATUS_OK || reader.format == &TEXT_FORMAT)
        return found;
    while (found != SPLIT_VALIDATION && reader_next(&reader, &record) == STATUS_OK && record) {
        DataSplit split = split_of_record(record);
        found = split > SPLIT_TRAIN ? split : found;
    }
    return found;
}

static Status add_record(DatasetBuilder *b, json_t *record)
{
    bool is_left_out = b->options->files.purpose == FILES_TO_TRAIN
                           ? split_of_record(record) > SPLIT_TRAIN && !has_split_as_label(b->options)
                           : b->held_out_split != SPLIT_NONE && split_of_record(record) != b->held_out_split;
    b->statistics.other_splits += is_left_out;
    if (!is_left_out && b->options->on_question)
        return encode_question(&b->encoder, record);
    return is_left_out ? STATUS_OK : example_type(b->options->labelling)->encode(&b->encoder, record);
}

/* Held-out labels stay numbers unless the model knows a class by the file's name for it. */
static void take_class_names(DatasetBuilder *b, const RecordReader *reader)
{
    const json_t *names = json_object_get(reader->class_names, b->encoder.columns.label);
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (b->options->labelling.mode == LABELS_FOR_TRAINING || labels_know(&b->labels, name))
            b->class_names = names;
    }
    for (size_t i = 0; i < json_array_size(names); i++) {
        Path number = path_format("%zu", i);
        const char *name = b->class_names ? json_string_value(json_array_get(names, i)) : number.text;
        b->declared = b->declared ? b->declared : classes_create();
        if (classes_find(b->declared, name) == NO_CLASS)
            classes_add(b->declared, name);
    }
}

/* The first records are held back in `sample` until the columns have been chosen from them. */
static Status add_sample(DatasetBuilder *b, RecordReader *reader, json_t *sample)
{
    AUTO_FREE ARRAY(int64_t) lines = {0};
    json_auto_t *record = NULL;
    for (int64_t bytes = 0; lines.count < SAMPLE_RECORDS && bytes < SAMPLE_BYTES;) {
        TRY(reader_next(reader, &record));
        if (!record)
            break;
        bytes += (int64_t)json_dumpb(record, NULL, 0, JSON_COMPACT);
        json_array_append(sample, record);
        ARRAY_PUSH(&lines, b->at.line);
    }
    if (lines.count > 0)
        TRY(choose_columns(&b->encoder, reader, sample));
    take_class_names(b, reader);
    for (int64_t i = 0; i < lines.count; i++) {
        b->at.line = lines.items[i];
        TRY(add_record(b, json_array_get(sample, i)));
    }
    return STATUS_OK;
}

static Status add_file(DatasetBuilder *b, const char *path)
{
    b->at.path = path;
    b->held_out_split = find_held_out_split(path, b->options);
    b->encoder.columns = (Columns){0};
    b->class_names = NULL;
    AUTO(reader_close) RecordReader reader = {0};
    TRY(reader_open(&b->at, read_options(b->options), &reader));
    if (reader.format == &TEXT_FORMAT)
        return encode_plain_text(&b->encoder, &reader);
    json_auto_t *sample = json_array(), *record = NULL;
    if (reader.columns || store_is_labelled(b->dataset) || b->options->layout.text_column)
        TRY(add_sample(b, &reader, sample));
    for (;;) {
        TRY(reader_next(&reader, &record));
        if (!record)
            return STATUS_OK;
        TRY(add_record(b, record));
    }
}

Status dataset_open_all(const StringList *paths, const DatasetOptions *options, const Reporter *reporter,
                        Dataset **dataset)
{
    bool has_classes = example_type(options->labelling)->has_classes;
    if (!has_classes && options->seq_len < 2)
        return FAIL_USAGE("--seq-len %d leaves no token to predict; it must be at least 2", options->seq_len);
    if (!has_classes && options->layout.label_column)
        return FAIL_USAGE(
            "--label-column is for classifiers; a language model learns to answer one column with "
            "another by --text-column PROMPT,COMPLETION");
    Path name = string_list_name(paths);
    AUTO(string_list_free) StringList files = {0};
    AUTO(builder_release) DatasetBuilder b = {0};
    TRY(choose_data_files(paths, options->files, reporter, &files));
    TRY(builder_start(&b, name.text, options, reporter));
    for (int64_t i = 0; i < files.count; i++)
        TRY(add_file(&b, files.items[i]));
    b.at = (Location){name.text, 0, reporter, b.at.said};
    if (options->on_question && b.statistics.other_splits)
        report_at(&b.at, false, "answering only the held-out records, by \"split\"");
    if (options->on_question)
        return STATUS_OK;
    TRY(statistics_finish(&b.statistics, options, &b.at, b.dataset));
    labels_take_order(&b.labels, b.declared);
    if (labels_count(&b.labels) > 0)
        TRY(labels_clean(&b.labels, &b.at, options->layout.label_column != NULL, &b.dataset));
    TRY(keep_named_classes(&b, b.labels.order));
    return builder_finish(&b, dataset);
}

/* ---- From elsewhere ---- */

Status dataset_of_texts(const char *const *texts, const char *const *pairs, int64_t count,
                        const DatasetOptions *options, const Reporter *reporter, Dataset **dataset)
{
    DatasetOptions unlabelled = *options;
    unlabelled.labelling = (Labelling){LABELS_IGNORED};
    AUTO(builder_release) DatasetBuilder b = {0};
    TRY(builder_start(&b, "the texts", &unlabelled, reporter));
    for (int64_t i = 0; i < count; i++) {
        b.at.line = i + 1;
        TRY(encode_texts(&b.encoder, span_of(texts[i]), pairs && pairs[i] ? span_of(pairs[i]) : (Span){0},
                         NULL));
    }
    b.at.line = 0;
    TRY(statistics_finish(&b.statistics, &unlabelled, &b.at, b.dataset));
    return builder_finish(&b, dataset);
}

Status dataset_of_items(const LabelledItems *items, Labelling labelling, const Reporter *reporter,
                        Dataset **dataset)
{
    *dataset = NULL;
    DatasetOptions options = {.labelling = labelling};
    AUTO(builder_release) DatasetBuilder b = {0};
    TRY(builder_start(&b, items->path, &options, reporter));
    if (items->count == 0)
        return FAIL_AT(&b.at, "there is no example here; give data that has some");
    for (int32_t item = 0; item < items->count; item++) {
        Encoded encoded = {OUTCOME_KEPT, {.ids = &item, .tokens = 1}};
        if (labelling.mode != LABELS_IGNORED)
            encoded.class_name = classes_name(items->names, items->class_of(items->context, item));
        TRY(add_example(&b, encoded));
    }
    TRY(keep_named_classes(&b, items->names));
    b.labels.order = items->numbered ? items->names : NULL;
    TRY(store_finish(b.dataset, (DatasetCounts){0}));
    return builder_finish(&b, dataset);
}

/* With a `split`, they are pairs. */
static Status synthesise(int64_t count, int32_t tokens, int32_t split, int32_t vocab_size,
                         const Classes *classes, uint64_t seed, Dataset **dataset)
{
    AUTO(builder_release) DatasetBuilder b = {0};
    AUTO_FREE int32_t *ids = host_zeroed(tokens, 2 * sizeof *ids);
    int32_t *labels = ids + tokens;
    TRY(store_create(classes != NULL, vocab_size, &b.dataset));
    for (int64_t example = 0; example < count; example++) {
        uint64_t key = random_fold(random_fold_text(seed, "made-up example"), example);
        for (int32_t i = 0; i < tokens; i++)
            ids[i] = labels[i] = (int32_t)(random_bits(key, i) % vocab_size);
        labels[split] = IGNORED_LABEL;
        int32_t label = classes ? (int32_t)(random_bits(key, tokens) % classes_count(classes)) : 0;
        TRY(store_add(b.dataset, (Example){ids, labels, tokens, .label = label, .split = split}));
    }
    if (classes)
        store_set_classes(b.dataset, classes, true, NULL, 0);
    TRY(store_finish(b.dataset, (DatasetCounts){0}));
    return builder_finish(&b, dataset);
}

Status dataset_synthetic(int64_t count, int32_t tokens, int32_t vocab_size, const Classes *classes,
                         uint64_t seed, Dataset **dataset)
{
    return synthesise(count, tokens, 0, vocab_size, classes, seed, dataset);
}

Status dataset_synthetic_pairs(int64_t count, int32_t tokens, int32_t vocab_size, uint64_t seed,
                               Dataset **dataset)
{
    return synthesise(count, 2 * tokens, tokens, vocab_size, NULL, seed, dataset);
}
