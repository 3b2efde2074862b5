/* Convolution: a linear whose input is x's patches, which matmuls unfold a tile at a time.
 *
 * x's gradient is a convolution too, of y's gradient by the weight turned round, so each pixel is written
 * once. With a stride, there is one for each phase: the pixels at the same offset from the window's steps. */
#include "kernels/cpu/linear.h"
#include "kernels/cpu/patches.h"

static Patches patches_of(View x, Window w)
{
    Slide down = {w.height, window_places(w, w.height), w.size, w.stride, -w.padding};
    Slide across = {w.width, window_places(w, w.width), w.size, w.stride, -w.padding};
    return patches_to_read(x, down, across);
}

/* Along one side. */
typedef struct {
    Slide pixels;     /* of x */
    Slide places;     /* of y, that cover each of those */
    int32_t last_tap; /* by which the first of them does; each next one's is a stride less */
} Phase;

static Phase phase_of(Window w, int32_t length, int32_t offset)
{
    int32_t pixels = (int32_t)divide_up(length - offset, w.stride), padded = offset + w.padding;
    int32_t first_tap = padded % w.stride, taps = (int32_t)divide_up(w.size - first_tap, w.stride);
    return (Phase){
        .pixels = {length, pixels, 1, w.stride, offset},
        .places = {window_places(w, length), pixels, taps, 1, padded / w.stride - (taps - 1)},
        .last_tap = first_tap + (taps - 1) * w.stride,
    };
}

/* A weight [out, size x size x channels] as [a phase's taps x out, channels]. */
typedef struct {
    Scattered matrix;
    View weight;
    Window window;
    Phase down, across;
} Turned;

static void read_turned(const Simd *simd, const Scattered *matrix, View tile, int64_t row, int64_t col)
{
    const Turned *t = (const Turned *)matrix;
    for (int64_t i = 0, count; i < tile.rows; i += count) {
        int64_t tap = (row + i) / t->weight.rows, out = (row + i) % t->weight.rows;
        int64_t y = t->down.last_tap - tap / t->across.places.taps * t->window.stride;
        int64_t x = t->across.last_tap - tap % t->across.places.taps * t->window.stride;
        count = MIN(t->weight.rows - out, tile.rows - i);
        read_tile(simd, t->weight, view_rows(tile, i, count), out,
                  (y * t->window.size + x) * matrix->shape.cols + col);
    }
}

static Turned turned(View weight, Window w, Phase down, Phase across)
{
    int64_t rows = weight.rows * down.places.taps * across.places.taps,
            channels = weight.cols / w.size / w.size;
    return (Turned){{view_dense(NULL, weight.dtype, rows, channels), read_turned}, weight, w, down, across};
}

static void phase_gradient(const Launch *launch, const Linear *l, View dx, Window w, Phase down, Phase across)
{
    LinearPart part = linear_part(&l->of, 0);
    Patches pixels = pixels_to_write(dx, down.pixels, across.pixels);
    Matmul matmul = {.out = pixels.matrix.shape, .scattered = &pixels.matrix};
    if (w.stride == 1)
        matmul = (Matmul){.out = dx};

    const View gradients[] = {part.dy, part.d_low},
               weights[] = {part.value[PART_WEIGHT], part.value[PART_DOWN]};
    Patches a[COUNT_OF(weights)];
    Turned b[COUNT_OF(weights)];
    for (int t = 0; t < COUNT_OF(weights) && view_exists(weights[t]); t++) {
        a[t] = patches_to_read(gradients[t], down.places, across.places);
        b[t] = turned(weights[t], w, down, across);
        matmul.terms[matmul.term_count++] =
            (Term){1.0f, plain(a[t].matrix.shape), plain(b[t].matrix.shape), &a[t].matrix, &b[t].matrix};
    }
    compute_matmuls(launch, &l->tiles, &matmul, 1);
}

static Linear linear_on(Launch *launch, const Call *call, const Patches *patches)
{
    Linear linear = {linear_operands(call), &patches->matrix};
    linear.of.rows = (call->backward ? linear.of.dy : linear.of.y).rows;
    linear.of.x = patches->matrix.shape;
    if (view_exists(linear.of.dx)) {
        int64_t size = call->attrs->convolution.window.size;
        int64_t out = MAX(linear.of.parts[PART_WEIGHT].rows, linear.of.parts[PART_DOWN].rows);
        linear.longest_other_side = MAX(linear.of.dx.rows, size * size * out);
        linear.of.dx = (View){0};
    }
    linear_take_workspace(launch, &linear, call->backward);
    return linear;
}

void cpu_convolution(Launch *launch, const Call *call)
{
    Patches patches = patches_of(call->values[X], call->attrs->convolution.window);
    Linear linear = linear_on(launch, call, &patches);
    if (!only_sizing(launch))
        linear_forward(launch, &linear);
}

void cpu_convolution_backward(Launch *launch, const Call *call)
{
    Window w = call->attrs->convolution.window;
    Patches patches = patches_of(call->values[X], w);
    Linear linear = linear_on(launch, call, &patches);
    if (only_sizing(launch))
        return;
    linear_backward(launch, &linear);
    View dx = call->gradients[X];
    for (int32_t i = 0; view_exists(dx) && i < MIN(w.stride, w.height); i++)
        for (int32_t j = 0; j < MIN(w.stride, w.width); j++)
            phase_gradient(launch, &linear, dx, w, phase_of(w, w.height, i), phase_of(w, w.width, j));
}
