/* A job's data as the model will get it, for `heft data`. */
#pragma once

#include "tools/train/setup.h"

typedef struct {
    DatasetCounts counts;
    int32_t shortest, median, most; /* tokens of an example; 95% have no more than `most` */
    const Classes *classes;         /* null for a language model */
    int64_t *class_sizes;           /* [classes] */
    const Tokenizer *tokenizer;     /* null for images, and for ids of a model that has none */
} Survey;

/* Reads all of --data. Free `survey`, which starts zeroed, whatever this returns. */
Status survey_data(Job *job, Survey *survey);
void survey_free(Survey *survey);

/* Starts zeroed, and can be read into again. */
typedef struct {
    TokenIds ids;    /* none for an image */
    TokenIds labels; /* beside the ids; for a classifier, the tokens' types */
    int32_t targets, class_number;
    Path image; /* its file */
} Specimen;

/* Reads one example, by its place in the file. */
Status specimen_read(const Job *job, int32_t number, Specimen *specimen);
void specimen_free(Specimen *specimen);
