/* Max pooling and mean pooling. */
#include "kernels/cpu/launch.h"

typedef struct {
    int64_t first, end;
} Range;

/* The pixels under a place, along a side of that length. */
static Range pixels_under(Window w, int64_t place, int32_t length)
{
    int64_t first = place * w.stride - w.padding;
    return (Range){MAX(first, 0), MIN(first + w.size, length)};
}

/* The places over a pixel. */
static Range places_over(Window w, int64_t pixel, int32_t length)
{
    int64_t padded = pixel + w.padding;
    return (Range){divide_up(MAX(padded - w.size + 1, 0), w.stride),
                   MIN(padded / w.stride + 1, window_places(w, length))};
}

static int64_t places_in_image(Window w)
{
    return window_places(w, w.height) * window_places(w, w.width);
}

static View image_of(View x, Window w, int64_t image)
{
    return view_rows(x, image * w.height * w.width, w.height * w.width);
}

/* Each channel's largest value under a place of one image, and the pixel that has it. */
static void find_largest(const Simd *simd, Window w, View image, int64_t place, float *peak, int32_t *owners,
                         float *buffer)
{
    int64_t places_across = window_places(w, w.width);
    Range down = pixels_under(w, place / places_across, w.height);
    Range across = pixels_under(w, place % places_across, w.width);
    for (int64_t channel = 0; channel < image.cols; channel++) {
        peak[channel] = -INFINITY;
        owners[channel] = (int32_t)(down.first * w.width + across.first);
    }
    for (int64_t i = down.first; i < down.end; i++)
        for (int64_t pixel = i * w.width + across.first; pixel < i * w.width + across.end; pixel++)
            simd->keep_larger(peak, owners, load_row(simd, image, pixel, buffer), (int32_t)pixel, image.cols);
}

void cpu_max_pool(Launch *launch, const Call *call)
{
    View x = call->values[X], y = call->values[Y];
    View buffers = take_thread_rows(launch, 2 * x.cols), owners = take_thread_rows(launch, x.cols);
    if (only_sizing(launch))
        return;
    Window w = call->attrs->window;
    int64_t places = places_in_image(w);
#pragma omp parallel for num_threads(threads_for(launch, x))
    for (int64_t row = 0; row < y.rows; row++) {
        float *peak = my_row(buffers);
        find_largest(launch->simd, w, image_of(x, w, row / places), row % places, peak,
                     view_at(owners, omp_get_thread_num(), 0), peak + x.cols);
        store_row(launch->simd, y, row, peak);
    }
}

/* A pixel's gradient, from the places of its image that chose it. */
static void collect(const Simd *simd, Window w, View dy, View owners, int64_t pixel, float *sum,
                    float *buffer)
{
    Range down = places_over(w, pixel / w.width, w.height), across = places_over(w, pixel % w.width, w.width);
    int64_t places_across = window_places(w, w.width);
    memset(sum, 0, dy.cols * sizeof *sum);
    for (int64_t i = down.first; i < down.end; i++)
        for (int64_t place = i * places_across + across.first; place < i * places_across + across.end;
             place++)
            simd->add_owned(sum, load_row(simd, dy, place, buffer), view_at(owners, place, 0), (int32_t)pixel,
                            dy.cols);
}

void cpu_max_pool_backward(Launch *launch, const Call *call)
{
    View x = call->values[X], dx = call->gradients[X], dy = call->gradients[Y];
    Window w = call->attrs->window;
    View owners = scratch_take(&launch->scratch, DTYPE_I32, places_in_image(w), x.cols);
    View buffers = take_thread_rows(launch, 2 * x.cols);
    if (only_sizing(launch))
        return;
    const Simd *simd = launch->simd;
#pragma omp parallel num_threads(threads_for(launch, owners))
    for (int64_t image = 0; image < dy.rows / owners.rows; image++) {
        float *result = my_row(buffers), *buffer = result + x.cols;
#pragma omp for
        for (int64_t place = 0; place < owners.rows; place++)
            find_largest(simd, w, image_of(x, w, image), place, result, view_at(owners, place, 0), buffer);
#pragma omp for
        for (int64_t pixel = 0; pixel < w.height * w.width; pixel++) {
            collect(simd, w, view_rows(dy, image * owners.rows, owners.rows), owners, pixel, result, buffer);
            store_row(simd, image_of(dx, w, image), pixel, result);
        }
    }
}

/* The rows of x, or of its gradient, that belong to one image or span. */
static View pooled_rows(const Call *call, View x, int64_t group)
{
    View spans = call_optional(call, MEAN_POOL_SPANS);
    if (!view_exists(spans))
        return view_rows(x, group * call->attrs->pixels, call->attrs->pixels);
    const int32_t *span = view_at(spans, group, 0);
    return view_rows(x, span[0], span[1] - span[0]);
}

void cpu_mean_pool(Launch *launch, const Call *call)
{
    View x = call->values[X], y = call->values[Y];
    View buffers = take_thread_rows(launch, 2 * y.cols);
    if (only_sizing(launch))
        return;
    const Simd *simd = launch->simd;
#pragma omp parallel for num_threads(threads_for(launch, x))
    for (int64_t group = 0; group < y.rows; group++) {
        View rows = pooled_rows(call, x, group);
        float *mean = my_row(buffers);
        sum_rows(simd, mean, rows, mean + y.cols);
        simd->scale(mean, mean, 1.0f / (float)rows.rows, y.cols);
        store_row(simd, y, group, mean);
    }
}

void cpu_mean_pool_backward(Launch *launch, const Call *call)
{
    View dx = call->gradients[X], dy = call->gradients[Y];
    View buffers = take_thread_rows(launch, dy.cols);
    if (only_sizing(launch))
        return;
    const Simd *simd = launch->simd;
#pragma omp parallel for num_threads(threads_for(launch, dx))
    for (int64_t group = 0; group < dy.rows; group++) {
        View rows = pooled_rows(call, dx, group);
        float *share = my_row(buffers);
        simd->scale(share, load_row(simd, dy, group, share), 1.0f / (float)rows.rows, dy.cols);
        for (int64_t row = 0; row < rows.rows; row++)
            store_row(simd, rows, row, share);
    }
}
