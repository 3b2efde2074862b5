/* The search for the fastest way in which a run fits, behind --fit, advice and the comparison of GPUs. */
#pragma once

#include "tools/train/fit/fit.h"

/* The plan with the lowest peak: the utmost choice, less what only adds buffers to so small a model, at the
 * ZeRO stage that takes least. */
const Candidate *fitter_leanest(Fitter *fitter);

/* The fastest that fits on `gpu`, which is null for the CPU; or the leanest if none does. It uses an optional
 * disk only if nothing fits without. */
const Candidate *fitter_choose(Fitter *fitter, Budget budget, const GpuSpec *gpu);

/* Whether that would fit, which is mostly much quicker to tell. */
bool fitter_can_fit(Fitter *fitter, Budget budget);
