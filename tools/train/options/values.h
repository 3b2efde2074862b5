/* From an option's value as it is typed to its numbers. */
#pragma once

#include "tools/train/options/options.h"

/* Fills the numbers of `o`, which start at zero, or fails with what the option takes. */
Status option_parse(const OptionInfo *info, const char *text, Option *o);
