/* What the files that make a case's operands share. */
#pragma once

#include <assert.h>

#include "engine/base/random.h"
#include "engine/base/util.h"
#include "kernels/check/problem.h"

typedef struct {
    const char *name;
    Dtype activations, weights, adapters, gradients;
} Formats;

typedef struct {
    const Case *c;
    Formats formats;
    Problem *p;
    uint64_t key; /* of the last random stream */
} Maker;

static inline uint64_t next_key(Maker *m)
{
    return m->key = random_fold(m->key, 0);
}

static inline void use_slot(Maker *m, int slot)
{
    assert(slot < PROBLEM_MAX_SLOTS);
    m->p->slot_count = MAX(m->p->slot_count, slot + 1);
}

static inline Matrix put_zeros(Maker *m, int slot, Shape shape)
{
    use_slot(m, slot);
    m->p->extents[slot] = shape.extent;
    return m->p->values[slot] = matrix_zeros(shape.dtype, shape.rows, shape.cols);
}

static inline void put_random(Maker *m, int slot, Shape shape, double centre, double spread)
{
    matrix_randomise(put_zeros(m, slot, shape), next_key(m), centre, spread);
}

static inline int length_count(const Case *c)
{
    int count = 0;
    while (count < CASE_MAX_LENGTHS && c->lengths[count])
        count++;
    return count;
}

/* The loss weight is large so that no fp16 gradient underflows. The learning rate is large so that an update
 * stands out from a 16-bit weight's rounding. */
static inline void put_step(Maker *m, int slot)
{
    StepScalars step = {.loss_weight = 2.7f, .learning_rate = 0.05f, .step = m->c->step};
    step.loss_scale = m->c->loss_scale > 0 ? m->c->loss_scale : 1;
    matrix_load(put_zeros(m, slot, fixed_shape(DTYPE_BYTE, 1, sizeof step)), &step);
}

void want_gradient(Maker *m, int slot, Dtype dtype);
void put_shaped_x(Maker *m, Shape shape);

/* `group` is FROZEN_WEIGHTS or FROZEN_ADAPTERS. */
void put_parameter(Maker *m, int slot, unsigned group, int64_t rows, int64_t cols, double spread);

/* A linear's part, from slot `first`. Each matmul keeps the variance of its input. */
void put_part(Maker *m, int first, CasePart part, int64_t in);

/* The ops on images. */
void convolution_inputs(Maker *m);
void batch_norm_inputs(Maker *m);
void pool_inputs(Maker *m);
void class_token_inputs(Maker *m);

/* The ops that work on lists of slices. */
void squared_norm_inputs(Maker *m);
void update_inputs(Maker *m);
void accumulate_inputs(Maker *m);
void copy_inputs(Maker *m);
