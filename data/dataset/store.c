#include "data/dataset/store.h"

#include <assert.h>

#include "data/temp_file.h"

struct Dataset {
    TempFile *tokens, *index;
    DatasetCounts counts;
    uint32_t checksum;
    int32_t vocab_size;
    bool *is_used; /* [vocab_size] */

    bool labelled, keeps_known_classes;
    Classes *classes;
    ARRAY(int32_t) class_of; /* by stored label; empty where the two are the same */
};

Status store_create(bool labelled, int32_t vocab_size, Dataset **dataset)
{
    Dataset *made = host_zeroed(1, sizeof *made);
    made->labelled = labelled;
    made->vocab_size = labelled ? 0 : vocab_size;
    made->is_used = host_zeroed(made->vocab_size, sizeof(bool));
    if (temp_file_open(&made->tokens) != STATUS_OK || temp_file_open(&made->index) != STATUS_OK) {
        dataset_close(made);
        return STATUS_FAILED;
    }
    *dataset = made;
    return STATUS_OK;
}

bool store_is_labelled(const Dataset *dataset)
{
    return dataset->labelled;
}

static void add_to_checksum(Dataset *dataset, const int32_t *values, int32_t count)
{
    if (count > 0)
        dataset->checksum = checksum_add(dataset->checksum, values, count * sizeof *values);
}

void store_set_classes(Dataset *dataset, const Classes *classes, bool are_known, const int32_t *class_of,
                       int32_t label_count)
{
    assert(dataset->labelled && !dataset->classes);
    dataset->classes = classes_copy(classes);
    dataset->keeps_known_classes = are_known;
    for (int32_t label = 0; label < label_count; label++)
        ARRAY_PUSH(&dataset->class_of, class_of[label]);
    add_to_checksum(dataset, class_of, label_count);
    for (int32_t number = 0; number < classes_count(classes); number++) {
        const char *name = classes_name(classes, number);
        dataset->checksum = checksum_add(dataset->checksum, name, strlen(name) + 1);
    }
}

/* These two take note of what an example is trained on, and return what must follow its ids, if anything. */
static const int32_t *take_targets(Dataset *dataset, Example example, IndexEntry *entry)
{
    entry->targets = count_targets(example.labels, example.tokens);
    for (int32_t i = 0; i < example.tokens; i++) {
        dataset->is_used[example.ids[i]] = true;
        if (i > 0 && example.labels[i] != IGNORED_LABEL)
            dataset->is_used[example.labels[i]] = true;
    }
    add_to_checksum(dataset, example.labels + 1, example.tokens - 1);
    int32_t untrained = entry->tokens - entry->targets;
    size_t bytes = entry->targets * sizeof(int32_t);
    return memcmp(example.labels + untrained, example.ids + untrained, bytes) != 0 ? example.labels : NULL;
}

static const int32_t *take_class(Dataset *dataset, Example example, IndexEntry *entry)
{
    entry->targets = 1;
    entry->label = example.label;
    add_to_checksum(dataset, &example.label, 1);
    for (int32_t i = 0; example.types && i < example.tokens; i++) {
        if (example.types[i] != 0) {
            add_to_checksum(dataset, example.types, example.tokens);
            return example.types;
        }
    }
    return NULL;
}

Status store_add(Dataset *dataset, Example example)
{
    IndexEntry entry = {.offset = temp_file_size(dataset->tokens),
                        .tokens = example.tokens,
                        .split = (uint32_t)example.split & INT32_MAX};
    add_to_checksum(dataset, &example.tokens, 1);
    add_to_checksum(dataset, &example.split, example.split > 0);
    add_to_checksum(dataset, example.ids, example.tokens);
    const int32_t *second = (dataset->labelled ? take_class : take_targets)(dataset, example, &entry);
    entry.has_second = second != NULL;

    DatasetCounts *counts = &dataset->counts;
    assert(entry.tokens > 0 && entry.targets > 0 && counts->examples < EXAMPLE_LIMIT);
    counts->examples++;
    counts->tokens += entry.tokens;
    counts->targets += entry.targets;
    counts->longest = MAX(counts->longest, longest_sequence(&entry));
    counts->pairs = example.split > 0;

    size_t bytes = entry.tokens * sizeof(int32_t);
    TRY(temp_file_append(dataset->tokens, example.ids, bytes));
    if (second)
        TRY(temp_file_append(dataset->tokens, second, bytes));
    return temp_file_append(dataset->index, &entry, sizeof entry);
}

Status store_finish(Dataset *dataset, DatasetCounts losses)
{
    dataset->counts.cut = losses.cut;
    dataset->counts.dropped = losses.dropped;
    dataset->counts.lost_targets = losses.lost_targets;
    dataset->counts.needed_seq_len = losses.needed_seq_len;
    TRY(temp_file_flush(dataset->tokens));
    return temp_file_flush(dataset->index);
}

Status store_find(const Dataset *dataset, int32_t number, IndexEntry *entry)
{
    assert(number >= 0 && number < dataset->counts.examples);
    TRY(temp_file_read(dataset->index, entry, sizeof *entry, number * (int64_t)sizeof *entry));
    if (dataset->class_of.count > 0)
        entry->label = dataset->class_of.items[entry->label];
    return STATUS_OK;
}

Status store_read(const Dataset *dataset, const IndexEntry *entry, int32_t *ids, int32_t *second)
{
    size_t bytes = entry->tokens * sizeof(int32_t);
    TRY(temp_file_read(dataset->tokens, ids, bytes, entry->offset));
    if (entry->has_second)
        return temp_file_read(dataset->tokens, second, bytes, entry->offset + (int64_t)bytes);
    for (int32_t i = 0; i < entry->tokens; i++)
        second[i] = dataset->labelled ? 0 : i < entry->tokens - entry->targets ? IGNORED_LABEL : ids[i];
    return STATUS_OK;
}

void dataset_close(Dataset *dataset)
{
    if (!dataset)
        return;
    temp_file_close(dataset->tokens);
    temp_file_close(dataset->index);
    free(dataset->is_used);
    classes_close(dataset->classes);
    free(dataset->class_of.items);
    free(dataset);
}

DatasetCounts dataset_counts(const Dataset *dataset)
{
    return dataset->counts;
}

uint32_t dataset_checksum(const Dataset *dataset)
{
    return dataset->checksum;
}

const Classes *dataset_classes(const Dataset *dataset)
{
    return dataset->classes;
}

bool dataset_keeps_known_classes(const Dataset *dataset)
{
    return dataset->keeps_known_classes;
}

bool dataset_has_token(const Dataset *dataset, int32_t token)
{
    return token >= 0 && token < dataset->vocab_size && dataset->is_used[token];
}

Status store_each(const Dataset *dataset, Status (*visit)(void *context, Example example), void *context)
{
    int64_t most = (int64_t)dataset->counts.longest * (1 + dataset->counts.pairs);
    AUTO_FREE int32_t *ids = host_zeroed(most, 2 * sizeof *ids);
    int32_t *second = ids + most;
    for (int32_t number = 0; number < dataset->counts.examples; number++) {
        IndexEntry entry;
        TRY(store_find(dataset, number, &entry));
        TRY(store_read(dataset, &entry, ids, second));
        TRY(visit(context, (Example){ids, second, entry.tokens, second, entry.label, entry.split}));
    }
    return STATUS_OK;
}

Status store_create_alike(const Dataset *dataset, Dataset **alike)
{
    TRY(store_create(dataset->labelled, dataset->vocab_size, alike));
    if (dataset->classes)
        store_set_classes(*alike, dataset->classes, dataset->keeps_known_classes, NULL, 0);
    return STATUS_OK;
}
