/* Images as examples: each is one token, whose id is its number in a set. Whatever these return, the caller
 * closes what they have put in `examples`. */
#pragma once

#include "tools/train/stages/data.h"

/* Those to train on leave out --eval-data, if it lies among them. */
Status image_examples_open(Job *job, const char *path, ImagePart part, Labelling labelling,
                           Examples *examples);

/* The part to judge a model on: a folder's held-out one if it has one, but a file itself. */
ImagePart image_part_to_judge(const char *path);

/* Files, and all the images under folders, with no labels. */
Status image_examples_list(const char *const *paths, int count, const Reporter *reporter, Examples *examples);

/* A picture of noise, `count` times and with random labels. It is decoded and augmented as real ones are. */
Status image_examples_make_up(int64_t count, ImageShape shape, const Classes *classes, uint64_t seed,
                              Examples *examples);
