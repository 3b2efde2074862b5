/* Adafactor's arithmetic and its workspace, for both back ends. A kernel goes over a tensor's tiles three
 * times: for the squares of the gradient and the weight, for those of the direction, and to move. Each tile
 * keeps its own sums, which are then added in order. */
#pragma once

#include <float.h>

#include "engine/base/util.h"
#include "kernels/common/arithmetic.h"
#include "kernels/common/updated_weights.h"

#define ADAFACTOR_EPSILON FLT_EPSILON
#define ADAFACTOR_LEAST_SIZE 1e-3f /* of weights, so that zeros can start to move */
#define FACTORED_BAND 128          /* a tile's rows */

typedef struct {
    bool skipped;
    int32_t count;
    float gradient_scale, decay;
    float share; /* of this step's squares in their averages */
    float rate;  /* a move's size, over the weights' */
} AdafactorStep;

SCALAR AdafactorStep adafactor_step(UpdateAttrs attrs, StepScalars scalars, float squared_norm)
{
    attrs.rule = RULE_SGD; /* whose step size is the plain rate */
    UpdateStep plain = update_step(attrs, scalars, squared_norm);
    AdafactorStep step = {plain.skipped,
                          scalars.step,
                          plain.gradient_scale,
                          plain.decay,
                          (float)pow((double)scalars.step, -0.8),
                          fminf(plain.step_size, 1.0f / sqrtf((float)scalars.step))};
    return step;
}

/* One tensor of a call, and its sums in the workspace. It is small, since a GPU's launch takes many. */
typedef struct {
    void *weight, *gradient;
    float *master, *rows, *columns; /* the first two may be null */
    Dtype weight_dtype, gradient_dtype;
    int32_t matrices, height, width;
    int32_t tile_width, bands, across, tiles; /* a matrix has bands x across tiles */

    float *row_sums;                           /* [across, matrices x height] */
    float *column_sums;                        /* [matrices x bands, width] */
    float *weight_squares, *direction_squares; /* by tile */
    float *row_means;                          /* by matrix */
    float *step_size;
} Factored;

static inline int adafactor_tensors(const Call *call)
{
    return (call->slot_count - UPDATE_SLICES) / ADAFACTOR_SLOTS;
}

static inline float *take_floats(Scratch *scratch, int64_t rows, int64_t cols)
{
    return (float *)scratch_take(scratch, DTYPE_F32, rows, cols).data;
}

static inline Factored take_factored(Scratch *scratch, const Call *call, int64_t number, int32_t tile_width)
{
    const View *slots = call->values + UPDATE_SLICES + number * ADAFACTOR_SLOTS;
    View weight = slots[UPDATE_WEIGHT];
    Factored f;
    f.weight = weight.data, f.weight_dtype = weight.dtype;
    f.gradient = slots[UPDATE_GRADIENT].data, f.gradient_dtype = slots[UPDATE_GRADIENT].dtype;
    f.master = (float *)slots[UPDATE_MASTER].data;
    f.rows = (float *)slots[ADAFACTOR_ROWS].data;
    f.columns = (float *)slots[ADAFACTOR_COLUMNS].data;
    f.matrices = (int32_t)slots[ADAFACTOR_COLUMNS].rows;
    f.height = (int32_t)(weight.rows / f.matrices), f.width = (int32_t)weight.cols;
    f.tile_width = tile_width;
    f.bands = (int32_t)divide_up(f.height, FACTORED_BAND), f.across = (int32_t)divide_up(f.width, tile_width);
    f.tiles = f.matrices * f.bands * f.across;
    f.row_sums = take_floats(scratch, f.across, weight.rows);
    f.column_sums = take_floats(scratch, (int64_t)f.matrices * f.bands, f.width);
    f.weight_squares = take_floats(scratch, 1, f.tiles);
    f.direction_squares = take_floats(scratch, 1, f.tiles);
    f.row_means = take_floats(scratch, 1, f.matrices);
    f.step_size = take_floats(scratch, 1, 1);
    return f;
}

/* Room to take the call's tensors from, `together` at a time. */
static inline Scratch take_factored_room(Scratch *scratch, const Call *call, int32_t tile_width, int together)
{
    Scratch room = {NULL, 0};
    int64_t most = 0;
    for (int number = 0; number < adafactor_tensors(call); number++) {
        if (number % together == 0)
            room.used = 0;
        take_factored(&room, call, number, tile_width);
        most = MAX(most, room.used);
    }
    room.memory = (char *)scratch_take(scratch, DTYPE_BYTE, 1, most).data;
    room.used = 0;
    return room;
}

SCALAR int64_t factored_rows(const Factored *f)
{
    return (int64_t)f->matrices * f->height;
}

SCALAR View factored_view(const Factored *f, void *data, Dtype dtype)
{
    View view = {data, dtype, false, factored_rows(f), f->width, f->width};
    return view;
}

SCALAR Weights factored_weights(const Factored *f, const uint64_t *origins, int number, int32_t step)
{
    return weights_to_update(factored_view(f, f->weight, f->weight_dtype),
                             factored_view(f, f->master, f->master ? DTYPE_F32 : DTYPE_NONE), origins, number,
                             step);
}

typedef struct {
    int32_t matrix, first_row, end_row, col, width; /* rows count within the tensor */
    float *row_sums;                                /* by those rows */
    float *column_sums, *columns;                   /* from `col` */
} FactoredTile;

SCALAR FactoredTile factored_tile(const Factored *f, int32_t index)
{
    int32_t band = index / f->across, place = index % f->across;
    FactoredTile t;
    t.matrix = band / f->bands;
    t.first_row = t.matrix * f->height + band % f->bands * FACTORED_BAND;
    t.end_row = MIN(t.first_row + FACTORED_BAND, (t.matrix + 1) * f->height);
    t.col = place * f->tile_width;
    t.width = MIN(f->tile_width, f->width - t.col);
    t.row_sums = f->row_sums + place * factored_rows(f);
    t.column_sums = f->column_sums + (int64_t)band * f->width + t.col;
    t.columns = f->columns + (int64_t)t.matrix * f->width + t.col;
    return t;
}

/* Moves an average toward the mean of `elements` squares, whose sums lie `stride` apart. */
SCALAR void move_average(const AdafactorStep *step, float *average, const float *sums, int32_t count,
                         int64_t stride, int32_t elements)
{
    float sum = 0;
    for (int32_t i = 0; i < count; i++)
        sum += sums[i * stride];
    float mean = sum / (float)elements * step->gradient_scale * step->gradient_scale;
    *average = (1.0f - step->share) * *average + step->share * mean;
}

/* The columns' averages, and then the rows'. */
SCALAR int64_t factored_averages(const Factored *f)
{
    return (int64_t)f->matrices * f->width + (f->rows ? factored_rows(f) : 0);
}

SCALAR void update_average(const Factored *f, const AdafactorStep *step, int64_t index)
{
    int64_t row = index - (int64_t)f->matrices * f->width;
    if (row >= 0) {
        move_average(step, f->rows + row, f->row_sums + row, f->across, factored_rows(f), f->width);
        return;
    }
    int64_t matrix = index / f->width, col = index % f->width;
    move_average(step, f->columns + index, f->column_sums + matrix * f->bands * f->width + col, f->bands,
                 f->width, f->height);
}

SCALAR float row_factor(const Factored *f, int32_t matrix, int32_t row)
{
    return f->rows ? f->rows[row] / fmaxf(f->row_means[matrix], ADAFACTOR_EPSILON) : 1.0f;
}

SCALAR float adafactor_direction(float gradient, float row_factor, float column)
{
    const float least = ADAFACTOR_EPSILON * ADAFACTOR_EPSILON;
    float variance = row_factor * column;
    return gradient / sqrtf(variance > least ? variance : least);
}

/* What multiplies the direction, from the whole tensor's sums of squares. */
SCALAR float adafactor_step_size(const Factored *f, const AdafactorStep *step, double weights,
                                 double directions)
{
    double elements = (double)factored_rows(f) * f->width;
    return step->rate * fmaxf(sqrtf((float)(weights / elements)), ADAFACTOR_LEAST_SIZE) /
           fmaxf(sqrtf((float)(directions / elements)), 1.0f);
}
