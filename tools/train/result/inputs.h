/* No input of a command is lost to what it writes, even under --overwrite. */
#pragma once

#include "models/source/source.h"
#include "tools/train/options/options.h"
#include "tools/train/result/out_folder.h"

/* Fails if a result in `out` might replace or remove a file that an option names. With a `source`, which may
 * be null, that covers the model, the adapter and the files in the data's folders too. A model in the folder
 * itself may replace itself. */
Status inputs_check_spared(const OutFolder *out, const Options *options, const Source *source);

/* The same for an export's weights, which a link may bring from there. */
Status inputs_check_weights_spared(const OutFolder *out, const WeightFiles *files);
