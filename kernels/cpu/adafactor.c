/* Adafactor, a tensor at a time, whose tiles the threads share. */
#include "kernels/common/adafactor.h"

#include "kernels/cpu/updated_weights.h"

enum { TILE_WIDTH = 2048 }; /* a row of it stays in the first cache, and a float sums it well */

typedef struct {
    const Simd *simd;
    AdafactorStep step;
    Factored f;
    View gradient;
    Weights weights;
} Job;

static const float *load_tile_row(const Simd *simd, View view, FactoredTile t, int32_t row, float *buffer)
{
    return load_row(simd, view_cols(view, t.col, t.width), row, buffer);
}

static void sum_squares(const Job *job, int32_t index)
{
    const Simd *simd = job->simd;
    FactoredTile t = factored_tile(&job->f, index);
    float buffer[TILE_WIDTH];
    double weights = 0;
    memset(t.column_sums, 0, t.width * sizeof(float));
    for (int32_t row = t.first_row; row < t.end_row; row++) {
        const float *gradient = load_tile_row(simd, job->gradient, t, row, buffer);
        t.row_sums[row] = simd->dot(gradient, gradient, t.width);
        simd->add_squares(t.column_sums, gradient, t.width);
        const float *weight = load_tile_row(simd, job->weights.exact, t, row, buffer);
        weights += simd->dot(weight, weight, t.width);
    }
    job->f.weight_squares[index] = (float)weights;
}

static void find_directions(const Job *job, FactoredTile t, int32_t row, float *directions)
{
    const float *gradient = load_tile_row(job->simd, job->gradient, t, row, directions);
    job->simd->adafactor_directions(directions, gradient, job->step.gradient_scale,
                                    row_factor(&job->f, t.matrix, row), t.columns, t.width);
}

static void sum_directions(const Job *job, int32_t index)
{
    FactoredTile t = factored_tile(&job->f, index);
    float directions[TILE_WIDTH];
    double sum = 0;
    for (int32_t row = t.first_row; row < t.end_row; row++) {
        find_directions(job, t, row, directions);
        sum += job->simd->dot(directions, directions, t.width);
    }
    job->f.direction_squares[index] = (float)sum;
}

static void move_weights(const Job *job, int32_t index)
{
    const Simd *simd = job->simd;
    FactoredTile t = factored_tile(&job->f, index);
    float directions[TILE_WIDTH], buffer[TILE_WIDTH];
    for (int32_t row = t.first_row; row < t.end_row; row++) {
        Weights w = weights_in_row(job->weights, row, t.col, t.width);
        float *values = load_tile(simd, w.exact, buffer).data;
        find_directions(job, t, row, directions);
        simd->scale(values, values, job->step.decay, t.width);
        simd->add_scaled(values, directions, -*job->f.step_size, t.width);
        store_weights(simd, w, values);
    }
}

static double total(const float *values, int64_t count)
{
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += values[i];
    return sum;
}

static void update_tensor(const Job *job, int threads)
{
    const Factored *f = &job->f;
#pragma omp parallel num_threads(threads)
    {
#pragma omp for schedule(dynamic)
        for (int32_t tile = 0; tile < f->tiles; tile++)
            sum_squares(job, tile);
#pragma omp for schedule(static, 256)
        for (int64_t i = 0; i < factored_averages(f); i++)
            update_average(f, &job->step, i);
#pragma omp for schedule(static)
        for (int64_t matrix = 0; matrix < (f->rows ? f->matrices : 0); matrix++)
            f->row_means[matrix] = (float)(total(f->rows + matrix * f->height, f->height) / f->height);
#pragma omp for schedule(dynamic)
        for (int32_t tile = 0; tile < f->tiles; tile++)
            sum_directions(job, tile);
#pragma omp single
        *f->step_size = adafactor_step_size(f, &job->step, total(f->weight_squares, f->tiles),
                                            total(f->direction_squares, f->tiles));
#pragma omp for schedule(dynamic) nowait
        for (int32_t tile = 0; tile < f->tiles; tile++)
            move_weights(job, tile);
    }
}

void cpu_adafactor(Launch *launch, const Call *call)
{
    Scratch room = take_factored_room(&launch->scratch, call, TILE_WIDTH, 1);
    if (only_sizing(launch))
        return;
    const StepScalars *scalars = call->values[UPDATE_STEP].data;
    const float *squared_norm = call->values[UPDATE_SQUARED_NORM].data;
    Job job = {launch->simd, adafactor_step(call->attrs->update, *scalars, *squared_norm)};
    for (int number = 0; !job.step.skipped && number < adafactor_tensors(call); number++) {
        job.f = take_factored(&(Scratch){room.memory}, call, number, TILE_WIDTH);
        job.gradient = factored_view(&job.f, job.f.gradient, job.f.gradient_dtype);
        job.weights = factored_weights(&job.f, call->values[UPDATE_ORIGINS].data, number, scalars->step);
        update_tensor(&job, threads_for(launch, job.gradient));
    }
}
