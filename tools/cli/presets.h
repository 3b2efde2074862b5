/* What `heft plan --card` does with presets, which have no files. */
#pragma once

#include "tools/train/setup.h"

/* With no --model: the largest language presets that fit one GPU, by method. */
Status list_presets(const Options *options, Goal goal, Setup **setup);

/* If --model is a language preset and --data is text, which it cannot tokenise, this replaces --data by a
 * rough count in --tokens. */
void count_text_for_preset(Options *options);
