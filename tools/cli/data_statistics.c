#include "tools/cli/data_statistics.h"

#include <stdlib.h>

#include "data/dataset/store.h"
#include "tools/train/tasks/classifier.h"

/* The least length that `percent` of the examples do not pass. */
static int32_t percentile(const int64_t *of_length, int64_t examples, int percent)
{
    int64_t wanted = MAX(divide_up(examples * percent, 100), 1);
    int32_t length = 0;
    while ((wanted -= of_length[length]) > 0)
        length++;
    return length;
}

static Status count_examples(const Dataset *dataset, Survey *s, int64_t *of_length)
{
    int64_t examples = s->counts.examples;
    for (int32_t number = 0; number < examples; number++) {
        IndexEntry entry;
        TRY(store_find(dataset, number, &entry));
        of_length[entry.tokens]++;
        if (s->classes)
            s->class_sizes[entry.label]++;
    }
    s->shortest = percentile(of_length, examples, 0);
    s->median = percentile(of_length, examples, 50);
    s->most = percentile(of_length, examples, 95);
    return STATUS_OK;
}

/* Data of `input_ids` has opened none, but is easier to read as text. */
static Status find_tokenizer(Job *job, Survey *s)
{
    const char *folder = NULL;
    if (!job->tokenizer && !job->data.main.images)
        TRY(source_tokenizer_folder(&job->source, &folder));
    if (folder && tokenizer_open(folder, &job->tokenizer) != STATUS_OK)
        report_note(job->reporter, "%s\nSo the examples are shown as ids", status_message());
    s->tokenizer = job->tokenizer;
    return STATUS_OK;
}

Status survey_data(Job *job, Survey *s)
{
    TRY(job_read_data(job));
    const Dataset *dataset = job->data.main.dataset;
    s->counts = dataset_counts(dataset);
    s->classes = dataset_classes(dataset);
    if (s->classes) {
        TRY(classifier_follow_data(job));
        s->class_sizes = host_zeroed(classes_count(s->classes), sizeof *s->class_sizes);
    }
    TRY(find_tokenizer(job, s));
    int64_t *of_length = host_zeroed(s->counts.longest + 1, sizeof *of_length);
    Status status = count_examples(dataset, s, of_length);
    free(of_length);
    return status;
}

void survey_free(Survey *survey)
{
    free(survey->class_sizes);
}

Status specimen_read(const Job *job, int32_t number, Specimen *s)
{
    const Examples *examples = &job->data.main;
    IndexEntry entry;
    TRY(store_find(examples->dataset, number, &entry));
    ARRAY_RESERVE(&s->ids, entry.tokens);
    ARRAY_RESERVE(&s->labels, entry.tokens);
    TRY(store_read(examples->dataset, &entry, s->ids.items, s->labels.items));
    s->ids.count = s->labels.count = examples->images ? 0 : entry.tokens;
    s->targets = entry.targets;
    s->class_number = entry.label;
    if (!store_is_labelled(examples->dataset))
        s->labels.items[0] = IGNORED_LABEL; /* nothing comes before it to predict it */
    return examples->images ? image_set_name(examples->images, s->ids.items[0], &s->image) : STATUS_OK;
}

void specimen_free(Specimen *specimen)
{
    free(specimen->ids.items);
    free(specimen->labels.items);
}
