/* Where no implicit kernel suits, a chunk of images at a time is unfolded into patches, which go through
 * OP_LINEAR's matmuls. Backward, each pixel gathers its gradient from the patches that hold it, so nothing
 * is added atomically. */
#include "kernels/cuda/convolution_implicit.cuh"
#include "kernels/cuda/linear.cuh"
#include "kernels/cuda/pack.cuh"
#include "kernels/cuda/quantised.cuh"
#include "kernels/cuda/window.cuh"

#include "kernels/cuda/convolution_space.h"

/* A pack from any column: what lies outside the row, on either side, is 0. */
DEVICE Pack load_overhanging(View view, int64_t row, int col)
{
    if (col >= 0)
        return load_pack(view, row, col);
    Pack pack;
    EACH_IN_PACK (i)
        pack.v[i] = col + i >= 0 && col + i < view.cols ? load_one(view, row, col + i) : 0.0f;
    return pack;
}

/* `lines` has a row for each line of each image. A thread fills the same pack of each of a patch's runs. */
static __global__ void unfold_kernel(View patches, View lines, Sliding window, int channels, int padded_run)
{
    each_pack(patches.rows, padded_run, [&](int64_t place, int64_t col) {
        Pixel corner = window.corner(place);
        View covered = lines;
        covered.cols = min(corner.col + window.size, window.width) * channels;
#pragma unroll 1
        for (int i = 0; i < window.size; i++) {
            int line = corner.line + i;
            Pack pack = {};
            if (line >= 0 && line < window.height)
                pack = load_overhanging(covered, corner.image * window.height + line,
                                        corner.col * channels + (int)col);
            store_pack(patches, place, i * padded_run + col, pack);
        }
    });
}

static __global__ void fold_kernel(View dx, View d_patches, Sliding window, int padded_run)
{
    each_pack(dx.rows, dx.cols, [&](int64_t row, int64_t channel) {
        Pack sum = {};
        window.each_place_over(row, [&](int place, int line, int col) {
            add_pack(sum, load_pack(d_patches, place, line * padded_run + col * dx.cols + channel));
        });
        store_pack(dx, row, channel, sum);
    });
}

/* Either may be the wider by less than a pack, which is then zeros or is left out. */
static __global__ void copy_runs_kernel(View to, View from)
{
    each_pack(to.rows, to.cols,
              [&](int64_t row, int64_t col) { accumulate_pack(to, row, col, load_pack(from, row, col)); });
}

/* The same elements, with each row cut into `pieces` rows. */
static View cut_rows(View matrix, int64_t pieces)
{
    assert(matrix.stride == matrix.cols);
    matrix.rows *= pieces;
    matrix.stride = matrix.cols /= pieces;
    return matrix;
}

/* Copies a part's matrix, or its gradient, into or out of the workspace, where its runs are padded. */
static void copy_part(const Launch &launch, const Call &call, int role, View to, View from)
{
    if (multiplies_patches(role)) {
        to = cut_rows(to, call.attrs->convolution.window.size);
        from = cut_rows(from, call.attrs->convolution.window.size);
    }
    if (dtype_is_quantised(from.dtype)) {
        cudaMemsetAsync(to.data, 0, dtype_bytes(to.dtype, to.rows * to.cols), launch.stream);
        quantised_expand(launch, view_cols(to, 0, from.cols), from);
    } else {
        start_on_packs(launch, to, copy_runs_kernel, to, from);
    }
}

/* Takes the workspace, and fills in the matrices that need padding. */
static ConvolutionSpace prepare(Launch &launch, const Call &call)
{
    ConvolutionSpace space = take_convolution_space(&launch.scratch, &call);
    const View *part = call.values + LINEAR_PARTS;
    for (int role = 0; role < PART_SLOTS; role++)
        if (space.parts[role].data != part[role].data)
            copy_part(launch, call, role, space.parts[role], part[role]);
    return space;
}

static void unfold(const Launch &launch, const ConvolutionSpace &space, Window window, View patches, View x)
{
    assert(x.stride == x.cols);
    View lines = view_dense(x.data, x.dtype, x.rows / window.width, x.cols * window.width);
    start_on_packs(launch, view_cols(patches, 0, space.padded_run), unfold_kernel, patches, lines,
                   Sliding(window), (int)x.cols, space.padded_run);
}

/* Runs `count` images from number `first`, forward or backward. */
static void run_chunk(const Launch &launch, const Call &call, const ConvolutionSpace &space, int64_t first,
                      int64_t count)
{
    Window window = call.attrs->convolution.window;
    int64_t pixels = (int64_t)window.height * window.width;
    LinearOperands l = linear_operands(&call);
    View x = view_rows(l.x, first * pixels, count * pixels), dx = view_rows(l.dx, first * pixels, x.rows);
    l.rows = count * space.places;
    for (View *by_place : {&l.y, &l.dy, &l.low})
        *by_place = view_rows(*by_place, first * space.places, l.rows);
    l.x = view_rows(space.patches, 0, l.rows);
    l.dx = view_rows(space.d_patches, 0, l.rows);
    l.d_low = space.linear.d_low;
    l.parts = space.parts;
    l.d_parts = space.sums;

    if (view_exists(l.x))
        unfold(launch, space, window, l.x, x);
    (call.backward ? linear_backward : linear_forward)(launch, l, space.linear);
    if (view_exists(dx))
        start_on_packs(launch, dx, fold_kernel, dx, l.dx, Sliding(window), space.padded_run);
}

static void convolve_by_patches(Launch &launch, const Call &call)
{
    ConvolutionSpace space = prepare(launch, call);
    int64_t images = (call.backward ? call.gradients : call.values)[Y].rows / space.places, first = 0;
    do { /* once even with no image, which zeroes the sums */
        run_chunk(launch, call, space, first, MIN(space.images, images - first));
        for (View &sum : space.sums)
            sum.add = true;
        first += space.images;
    } while (first < images);
    for (int role = 0; role < PART_SLOTS; role++)
        if (view_exists(space.sums[role]))
            copy_part(launch, call, role, call.gradients[LINEAR_PARTS + role], space.sums[role]);
}

/* Takes out of `gradients` those that it has queued. */
static void backward_implicitly(const Launch &launch, const Call &call, View *gradients)
{
    Window window = call.attrs->convolution.window;
    View &dx = gradients[X], &d_weight = gradients[LINEAR_PARTS + PART_WEIGHT];
    if (view_exists(dx) &&
        implicit_input_gradient(launch, window, dx, gradients[Y], call.values[LINEAR_PARTS + PART_WEIGHT]))
        dx = {};
    Scratch counted =
        {}; /* the rest of the workspace follows the plan's capacity, which no sum may depend on */
    take_convolution_space(&counted, &call);
    View workspace = view_cols(call.workspace, 0, counted.used);
    if (view_exists(d_weight) &&
        implicit_weight_gradient(launch, window, d_weight, gradients[Y], call.values[X], workspace))
        d_weight = {};
}

/* The implicit kernels take no bias and no adapter. */
static bool is_bare(const Call &call)
{
    const View *part = call.values + LINEAR_PARTS;
    return !view_exists(part[PART_BIAS]) && !view_exists(call.gradients[LINEAR_PARTS + PART_BIAS]) &&
           !view_exists(part[PART_UP]);
}

void cuda_convolution(Launch &launch, const Call &call)
{
    const View *v = call.values;
    if (!is_bare(call) || !convolve_implicitly(launch, call.attrs->convolution.window, v[Y], v[X],
                                               v[LINEAR_PARTS + PART_WEIGHT]))
        convolve_by_patches(launch, call);
}

void cuda_convolution_backward(Launch &launch, const Call &call)
{
    View gradients[LINEAR_PARTS + PART_SLOTS];
    memcpy(gradients, call.gradients, sizeof gradients);
    if (is_bare(call)) {
        backward_implicitly(launch, call, gradients);
        if (!view_exists(gradients[X]) && !view_exists(gradients[LINEAR_PARTS + PART_WEIGHT]))
            return;
    }
    Call rest = call;
    rest.gradients = gradients;
    convolve_by_patches(launch, rest);
}
