/* Fits a classifier to its job before it is planned: its classes, and the images that it takes. */
#pragma once

#include "tools/train/setup.h"

/* The last part of job_open(). It reads the data of any command but `predict`, and follows it. */
Status classifier_open(Job *job);

/* Makes the source and the options agree with the job's data, if it has any, and with each other. */
Status classifier_follow_data(Job *job);

/* Applies --num-labels and --image-size. */
Status classifier_follow_options(const Options *options, Config *config, Preprocess *preprocess);

/* Fails where the command needs a model that has been trained to classify, and this one has not. */
Status classifier_check_trained(const Job *job);

/* For a planned job. Fails where a trained BatchNorm has one value a channel, and so passes no gradient. */
Status classifier_check_batch_norm(const Job *job);
