/* The pools, and OP_PREPEND, whose prefix's gradient is a sum of rows as a mean pool's result is. */
#include "kernels/cuda/pack.cuh"
#include "kernels/cuda/window.cuh"

#include "kernels/cuda/image_space.h"

/* The largest values under a place, and where in the window each first is, by rows. A NaN wins. */
struct Largest {
    Pack value;
    uint32_t where[PACK];
};

DEVICE Largest find_largest(View x, const Sliding &window, int64_t place, int64_t channel)
{
    Pixel corner = window.corner(place);
    int top = max(-corner.line, 0), bottom = min(window.size, window.height - corner.line);
    int left = max(-corner.col, 0), right = min(window.size, window.width - corner.col);
    int origin = (corner.image * window.height + corner.line) * window.width + corner.col;
    Largest largest;
    EACH_IN_PACK (c)
        largest.value.v[c] = -INFINITY, largest.where[c] = top * window.size + left;
    for (int i = top; i < bottom; i++) {
#pragma unroll 1
        for (int j = left; j < right; j++) {
            Pack pack = load_pack(x, origin + i * window.width + j, channel);
            EACH_IN_PACK (c)
                if (pack.v[c] > largest.value.v[c] || pack.v[c] != pack.v[c])
                    largest.value.v[c] = pack.v[c], largest.where[c] = i * window.size + j;
        }
    }
    return largest;
}

static __global__ void max_pool_kernel(View y, View x, Sliding window)
{
    each_pack(y.rows, y.cols, [&](int64_t place, int64_t channel) {
        store_pack(y, place, channel, find_largest(x, window, place, channel).value);
    });
}

void cuda_max_pool(Launch &launch, const Call &call)
{
    const View *v = call.values;
    assert(v[X].rows <= INT32_MAX);
    start_on_packs(launch, v[Y], max_pool_kernel, v[Y], v[X], Sliding(call.attrs->window));
}

DEVICE uint64_t &winners_of(View winners, int64_t place, int64_t channel)
{
    return ((uint64_t *)winners.data)[place * winners.stride + channel / PACK];
}

static __global__ void find_winners_kernel(View winners, View x, Sliding window)
{
    each_pack(winners.rows, x.cols, [&](int64_t place, int64_t channel) {
        Largest largest = find_largest(x, window, place, channel);
        uint64_t bytes = 0;
        EACH_IN_PACK (c)
            bytes |= (uint64_t)largest.where[c] << 8 * c;
        winners_of(winners, place, channel) = bytes;
    });
}

/* Each pixel gathers from the places where it won. */
static __global__ void max_pool_backward_kernel(View dx, View dy, View winners, Sliding window)
{
    each_pack(dx.rows, dx.cols, [&](int64_t row, int64_t channel) {
        Pack sum = {};
        window.each_place_over(row, [&](int place, int line, int col) {
            uint64_t bytes = winners_of(winners, place, channel);
            Pack gradient = load_pack(dy, place, channel);
            EACH_IN_PACK (c)
                sum.v[c] += (uint8_t)(bytes >> 8 * c) == line * window.size + col ? gradient.v[c] : 0.0f;
        });
        store_pack(dx, row, channel, sum);
    });
}

void cuda_max_pool_backward(Launch &launch, const Call &call)
{
    Sliding window(call.attrs->window);
    View dx = call.gradients[X], dy = call.gradients[Y], winners = take_winners(&launch.scratch, dy);
    assert(window.size * window.size <= UINT8_MAX + 1);
    start_on_packs(launch, dy, find_winners_kernel, winners, call.values[X], window);
    start_on_packs(launch, dx, max_pool_backward_kernel, dx, dy, winners, window);
}

/* Each row of `sums` (+)= factor times the sum of its own `count` consecutive rows of `terms`. */
static __global__ void sum_groups_kernel(View sums, View terms, int64_t count, float factor)
{
    each_pack(sums.rows, sums.cols, [&](int64_t row, int64_t col) {
        Pack sum = {};
#pragma unroll 1
        for (int64_t i = 0; i < count; i++)
            add_pack(sum, load_pack(terms, row * count + i, col));
        accumulate_pack(sums, row, col, scaled(sum, factor));
    });
}

static __global__ void span_mean_kernel(View y, View x, const int32_t *spans)
{
    each_pack(y.rows, y.cols, [&](int64_t span, int64_t col) {
        int first = spans[2 * span], end = spans[2 * span + 1];
        Pack sum = {};
#pragma unroll 1
        for (int row = first; row < end; row++)
            add_pack(sum, load_pack(x, row, col));
        store_pack(y, span, col, scaled(sum, 1.0f / (float)(end - first)));
    });
}

void cuda_mean_pool(Launch &launch, const Call &call)
{
    const View *v = call.values;
    View spans = call_optional(&call, MEAN_POOL_SPANS);
    int64_t pixels = call.attrs->pixels;
    if (view_exists(spans))
        start_on_packs(launch, v[Y], span_mean_kernel, v[Y], v[X], (const int32_t *)spans.data);
    else
        start_on_packs(launch, v[Y], sum_groups_kernel, v[Y], v[X], pixels, 1.0f / (float)pixels);
}

/* Each row finds its span by bisection. */
static __global__ void span_mean_backward_kernel(View dx, View dy, const int32_t *spans)
{
    each_pack(dx.rows, dx.cols, [&](int64_t row, int64_t col) {
        int64_t span = 0, last = dy.rows - 1;
        while (span < last) {
            int64_t middle = (span + last) / 2;
            if (row < spans[2 * middle + 1])
                last = middle;
            else
                span = middle + 1;
        }
        float factor = 1.0f / (float)(spans[2 * span + 1] - spans[2 * span]);
        store_pack(dx, row, col, scaled(load_pack(dy, span, col), factor));
    });
}

static __global__ void mean_pool_backward_kernel(View dx, View dy, int pixels, float factor)
{
    each_pack(dx.rows, dx.cols, [&](int64_t row, int64_t col) {
        store_pack(dx, row, col, scaled(load_pack(dy, row / pixels, col), factor));
    });
}

void cuda_mean_pool_backward(Launch &launch, const Call &call)
{
    const View *d = call.gradients;
    int pixels = call.attrs->pixels;
    View spans = call_optional(&call, MEAN_POOL_SPANS);
    if (view_exists(spans))
        start_on_packs(launch, d[X], span_mean_backward_kernel, d[X], d[Y], (const int32_t *)spans.data);
    else
        start_on_packs(launch, d[X], mean_pool_backward_kernel, d[X], d[Y], pixels, 1.0f / (float)pixels);
}

static __global__ void prepend_kernel(View y, View x, View prefix, PrependAttrs a)
{
    each_pack(y.rows, y.cols, [&](int64_t row, int64_t col) {
        int64_t sequence = row / (a.count + a.length), place = row - sequence * (a.count + a.length);
        store_pack(y, row, col,
                   place < a.count ? load_pack(prefix, place, col)
                                   : load_pack(x, row - (sequence + 1) * a.count, col));
    });
}

void cuda_prepend(Launch &launch, const Call &call)
{
    const View *v = call.values;
    start_on_packs(launch, v[Y], prepend_kernel, v[Y], v[X], v[PREPEND_PREFIX], call.attrs->prepend);
}

static __global__ void prepend_backward_kernel(View dx, View dy, PrependAttrs a)
{
    each_pack(dx.rows, dx.cols, [&](int64_t row, int64_t col) {
        store_pack(dx, row, col, load_pack(dy, row + (row / a.length + 1) * a.count, col));
    });
}

void cuda_prepend_backward(Launch &launch, const Call &call)
{
    View dx = call.gradients[X], dy = call.gradients[Y], d_prefix = view_flat(call.gradients[PREPEND_PREFIX]);
    PrependAttrs a = call.attrs->prepend;
    int64_t tokens = a.count + a.length;
    View by_sequence = view_dense(dy.data, dy.dtype, dy.rows / tokens, tokens * dy.cols);
    if (view_exists(dx))
        start_on_packs(launch, dx, prepend_backward_kernel, dx, dy, a);
    if (view_exists(d_prefix))
        start_on_packs(launch, d_prefix, sum_groups_kernel, d_prefix,
                       view_cols(by_sequence, 0, d_prefix.cols), by_sequence.rows, 1.0f);
}
