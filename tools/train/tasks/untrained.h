/* Rows of a table that the model never learned. Base models leave those of unused tokens at or near zero, at
 * the mean of the rest, or all alike, so that no adapter could make the model tell such a token from its
 * twins. */
#pragma once

#include "models/io/stored.h"

/* Keeps just those of `tokens`, and gives the elements' RMS distance from their columns' means. It reads the
 * table's file, twice if there are tokens. */
Status keep_untrained(const Model *model, TokenTable table, const WeightFiles *base, TokenIds *tokens,
                      float *deviation);
