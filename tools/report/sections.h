/* The page's sections, in the order of a page on memory. One that has nothing to show writes nothing. */
#pragma once

#include "tools/report/runs.h"

void section_sweep(FILE *to, const Runs *runs);
void section_bars(FILE *to, const Runs *runs);
void section_kinds(FILE *to, const Runs *runs);
void section_step(FILE *to, const Runs *runs);
void section_tensors(FILE *to, const Runs *runs);
void section_losses(FILE *to, const Runs *runs);
void section_classes(FILE *to, const Runs *runs);
