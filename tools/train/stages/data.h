/* A job's examples, read once. A classifier reads them before it is planned, since they tell its classes. */
#pragma once

#include <stdio.h>

#include "data/dataset/dataset.h"
#include "data/image/image_set.h"

typedef struct Job Job;

/* Examples, with the images that their tokens number if they have any. */
typedef struct {
    Dataset *dataset;
    ImageSet *images;
    FILE *made_up; /* the one picture that they all are, without --data */
} Examples;

typedef struct {
    Examples main;         /* to train on; or all that `eval` or `predict` is given */
    Examples held_out;     /* its dataset may be null. Its images are null where it was split from the main */
    DatasetCounts as_read; /* of all of --data, before any was held out */
} JobData;

/* Fills the job's data from --data, --eval-data and --eval-split, unless that has been done. A plan gets
 * just what `train` would. */
Status job_read_data(Job *job);

/* The same for any --data, before any plan. With no --seq-len, only the model's limit cuts an example. For
 * `plan`, a failure is only a warning. */
Status job_open_data(Job *job);

void job_data_close(JobData *data);

/* With no --data, an epoch is this many steps of full batches of random tokens or pictures. */
#define MADE_UP_STEPS 3

/* The images of one of the job's datasets, or null. */
const ImageSet *job_data_images(const JobData *data, const Dataset *dataset);

/* How the job reads text, with its own tokenizer. */
DatasetOptions job_dataset_options(Job *job, Labelling labelling);
