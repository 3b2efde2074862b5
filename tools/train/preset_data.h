/* Planning a preset on --data, although it has no tokenizer. */
#pragma once

#include "tools/train/setup.h"

bool read_language_preset(const char *name, Config *config); /* false if there is none of that name */

/* Replaces --data by a rough count in --tokens, which serves any language preset. */
Status count_data_for_presets(Options *options, const Reporter *reporter);

/* The same, but only with --card, a language preset as --model, and text as --data. */
void count_text_for_preset(Options *options, const Reporter *reporter);
