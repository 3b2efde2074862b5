#include "data/dataset/dataset.h"

#include <stdlib.h>

#include "data/dataset/labels.h"
#include "data/dataset/store.h"
#include "engine/base/random.h"

/* Leaves `*dataset` ready to read, or closed and null. */
static Status finish(Status status, Dataset **dataset)
{
    if (status == STATUS_OK)
        status = store_finish(*dataset, (DatasetCounts){0});
    if (status != STATUS_OK) {
        dataset_close(*dataset);
        *dataset = NULL;
    }
    return status;
}

static Status add_items(const LabelledItems *items, Labels *labels, Dataset *dataset)
{
    LabelMode mode = labels->labelling.mode;
    if (items->count == 0)
        return FAIL("there is no example here; give data that has some");
    if (items->count > EXAMPLE_LIMIT)
        return FAIL("more than the limit of %d examples; split the data", EXAMPLE_LIMIT);
    for (int32_t item = 0; item < items->count; item++) {
        Example example = {.ids = &item, .tokens = 1};
        if (mode != LABELS_IGNORED)
            TRY(labels_add(labels, classes_name(items->names, items->class_of(items->context, item)),
                           &example.label));
        TRY(store_add(dataset, example));
    }
    /* A class that is named stays, though a small sample has no item of it. */
    int32_t unused;
    bool has_several = classes_count(labels->seen) > 1;
    for (int32_t i = 0; mode == LABELS_FOR_TRAINING && has_several && i < classes_count(items->names); i++)
        TRY(labels_add(labels, classes_name(items->names, i), &unused));
    return STATUS_OK;
}

Status dataset_of_items(const LabelledItems *items, Labelling labelling, const Reporter *reporter,
                        Dataset **dataset)
{
    TRY(store_create_labelled(dataset));
    Labels labels = labels_start(labelling);
    labels.order = items->numbered ? items->names : NULL;
    Status status = add_items(items, &labels, *dataset);
    if (status == STATUS_OK)
        status = labels_settle(&labels, items->path, reporter, *dataset);
    labels_release(&labels);
    return finish(status == STATUS_OK ? status : FAIL("%s: %s", items->path, status_message()), dataset);
}

Status dataset_synthetic(int64_t count, int32_t tokens, int32_t vocab_size, const Classes *classes,
                         uint64_t seed, Dataset **dataset)
{
    TRY(classes ? store_create_labelled(dataset) : store_create(vocab_size, dataset));
    int32_t *ids = host_zeroed(tokens, sizeof *ids);
    Status status = STATUS_OK;
    for (int64_t example = 0; example < count && status == STATUS_OK; example++) {
        uint64_t key = random_fold(random_fold_text(seed, "made-up example"), example);
        for (int32_t i = 0; i < tokens; i++)
            ids[i] = (int32_t)(random_bits(key, i) % vocab_size);
        int32_t label = classes ? (int32_t)(random_bits(key, tokens) % classes_count(classes)) : 0;
        status = store_add(*dataset, (Example){ids, ids, tokens, .label = label});
    }
    free(ids);
    if (classes)
        store_set_classes(*dataset, classes, true, NULL, 0);
    return finish(status, dataset);
}
