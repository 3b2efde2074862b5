/* What Adafactor shares with the other optimizers. */
#pragma once

#include "kernels/check/op_check.h"

enum { WITH_MASTER = 1, STOCHASTIC = 2 };

typedef struct {
    UpdateAttrs attrs;
    StepScalars step; /* with the attributes' factor in its rate */
    double gradient_scale;
    bool skipped;
} Update;

Update reference_update(const Problem *p);

/* The slots before the slices. */
void put_update_step(Maker *m);

/* A slice's weight, gradient and any master, from slot `first`. */
void put_updated_weight(Maker *m, int first, int64_t rows, int64_t cols);

Tolerance update_tolerance(const Problem *p, Result r);
