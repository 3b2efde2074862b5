/* Second copies of a parameter: models and adapters often store a tied head beside its table. heft reads only
 * the original. */
#pragma once

#include "data/weights/weight_files.h"
#include "models/model.h"

/* The parameter of which the tensor `name` would be such a copy, or null. */
const Parameter *copy_of(const Model *model, const char *name);

/* Fails if a copy differs from its original in the checked files, since the model that they describe
 * would then be another. `adapter` may be null. */
Status check_copies(const Model *model, const WeightFiles *base, const WeightFiles *adapter);
