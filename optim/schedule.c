#include "optim/schedule.h"

#include <math.h>

double schedule_factor(Schedule schedule, int64_t index, int64_t warmup, int64_t total)
{
    if (index < warmup)
        return (double)index / (double)warmup;
    double progress = (double)(index - warmup) / fmax(1, (double)(total - warmup));
    if (schedule == SCHEDULE_COSINE)
        return 0.5 * (1 + cos(M_PI * progress));
    return schedule == SCHEDULE_LINEAR ? 1 - progress : 1;
}

#define FIRST_SCALE 0x1p13f
#define HIGHEST_SCALE 0x1p24f /* a gradient of zeros never overflows, and the scale must stay finite */
#define STEPS_TO_DOUBLE 200

LossScale loss_scale_create(Dtype dtype)
{
    return dtype == DTYPE_F16 ? (LossScale){.dynamic = true, .scale = FIRST_SCALE} : (LossScale){.scale = 1};
}

void loss_scale_note_success(LossScale *scaling)
{
    if (!scaling->dynamic || ++scaling->good_steps < STEPS_TO_DOUBLE)
        return;
    scaling->good_steps = 0;
    if (scaling->scale < HIGHEST_SCALE)
        scaling->scale *= 2;
}

bool loss_scale_back_off(LossScale *scaling)
{
    if (scaling->scale <= 1)
        return false;
    scaling->scale /= 2;
    scaling->good_steps = 0;
    return true;
}
