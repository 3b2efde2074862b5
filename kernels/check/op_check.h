/* What each op gives the kernel check, from its file in ops/: its cases, their inputs, a reference in plain
 * double precision, and its tolerance. Most cases have odd sizes, and the larger ones cross any plausible
 * tile, chunk or vector. The aligned ones take the paths that real models do. */
#pragma once

#include <math.h>

#include "engine/base/random.h"
#include "engine/base/util.h"
#include "kernels/check/problem.h"

typedef struct {
    const char *name;
    Dtype activations, weights, adapters, gradients;
    bool fp8;
} Formats;

typedef struct {
    const Case *c;
    Formats formats;
    Problem *p;
    uint64_t key; /* of the last random stream */
} Maker;

typedef struct {
    const Case *cases;
    int case_count;
    void (*inputs)(Maker *m); /* results that it leaves out are made by the op's shape rule */
    void (*forward)(const Problem *p);
    void (*backward)(const Problem *p); /* for GRADIENT_BACKWARD */

    /* Optional. By default a kernel rounds only as it stores, an item is a row, and access is the
     * descriptor's. */
    Tolerance (*tolerance)(const Problem *solved, Result result);
    int64_t (*rows_per_item)(const Attrs *attrs, int slot);
    Access (*access)(const Problem *p, int slot);
} OpCheck;

#define CASES(array) array, COUNT_OF(array)

#define DECLARE_CHECK(op, name) extern const OpCheck name##_check;
EACH_KERNEL_OP(DECLARE_CHECK, DECLARE_CHECK)

#define UNIT_SPREAD 1.732 /* of a uniform distribution with variance 1 */

uint64_t next_key(Maker *m);
Shape per_token(const Maker *m, Dtype dtype, int64_t cols);
int length_count(const Case *c);
int slice_count(const Case *c);
Shape slice_shape(const Case *c, int slice, Dtype dtype);

/* x, and its gradient unless the case freezes it: of that shape, with a row for each token, with the case's
 * columns too, as packed queries, keys and values, or as the case's images. */
void put_shaped_x(Maker *m, Shape shape);
void put_x(Maker *m, int64_t cols);
void put_plain_x(Maker *m);
void put_heads_x(Maker *m, Heads heads);
Shape put_images(Maker *m);

void use_slot(Maker *m, int slot); /* counts it, even if it stays absent */
void want_gradient(Maker *m, int slot, Dtype dtype);
Matrix put_zeros(Maker *m, int slot, Shape shape);
void put_random(Maker *m, int slot, Shape shape, double centre, double spread);
void put_ids(Maker *m, int slot, Shape shape, int64_t limit); /* from 0 to below `limit` */
void put_positions(Maker *m, int slot);
void put_spans(Maker *m, int slot);            /* of the case's lengths */
void put_keys(Maker *m, int slot, float rate); /* dropout's; absent at a rate of 0 */
void put_step(Maker *m, int slot);

/* CachedSpans. Several take their slots in reverse, and leave slot 0 alone. It returns the count of slots. */
int64_t put_cached_spans(Maker *m, int slot);
CachedSpan reference_span(Matrix spans, int64_t index);

/* `group` is FROZEN_WEIGHTS or FROZEN_ADAPTERS. */
void put_parameter(Maker *m, int slot, unsigned group, int64_t rows, int64_t cols, double spread);

/* A new matrix of what dropout multiplies by, with a row for each of `keys`: ones if those are absent. */
Matrix reference_dropout_factors(Matrix keys, DropoutAttrs dropout, int64_t rows, int64_t cols);

#define FP32_ARITHMETIC 1e-5 /* about 170 roundings: sums of thousands of terms, and a fast exp() */

/* The errors on the way to a result, besides its last rounding. That one is relative to each element. These
 * pass through sums that can cancel, so they are relative to the result's largest element. */
typedef struct {
    double intermediates; /* how many may be rounded to the activations' dtype */
    double stores;        /* how many partial sums may be rounded to the result's */
    double arithmetic;    /* the relative error of the sums, where it exceeds FP32_ARITHMETIC */
} Roundings;

Tolerance tolerance_for(const Problem *solved, Result result, Roundings roundings);
