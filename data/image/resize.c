/* Pillow's arithmetic: rows first, rounded to bytes, then columns, with weights in fixed point. */
#include "data/image/picture.h"

#include <math.h>
#include <stdlib.h>

#include "engine/base/util.h"
#include "engine/base/vectorised.h"

#define WEIGHT_BITS 22
#define LANES 48 /* bytes that are blended at once: whole pixels and whole vectors */

static double sinc(double x)
{
    return x == 0 ? 1 : sin(M_PI * x) / (M_PI * x);
}

/* How far each filter reaches, in pixels of the coarser image. */
static const double REACH[] = {[RESAMPLE_NEAREST] = 0.5, [RESAMPLE_LANCZOS] = 3, [RESAMPLE_BILINEAR] = 1,
                               [RESAMPLE_BICUBIC] = 2,   [RESAMPLE_BOX] = 0.5,   [RESAMPLE_HAMMING] = 1};

static double filter_at(Resample resample, double offset)
{
    double x = fabs(offset);
    if (resample == RESAMPLE_BOX)
        return offset > -0.5 && offset <= 0.5;
    if (x >= REACH[resample])
        return 0;
    switch (resample) {
    case RESAMPLE_BICUBIC: /* Keys', with a = -1/2 */
        return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : -0.5 * (((x - 5) * x + 8) * x - 4);
    case RESAMPLE_LANCZOS:
        return sinc(x) * sinc(x / 3);
    case RESAMPLE_HAMMING:
        return sinc(x) * (0.54 + 0.46 * cos(M_PI * x));
    default:
        return 1 - x;
    }
}

/* The source pixels that one output pixel blends. */
typedef struct {
    int32_t first, count;
    int32_t *weights;
} Taps;

/* The taps of a run of output pixels along one axis. Together they read source pixels `first` to `end`. */
typedef struct {
    int32_t count, first, end;
    Taps *taps;
    int32_t *weights;
} Axis;

static void weigh(Taps *taps, Resample resample, double centre, double stretch, int32_t source_size)
{
    double reach = REACH[resample] * stretch, shrink = 1 / stretch, total = 0;
    taps->first = MAX((int32_t)(centre - reach + 0.5), 0);
    taps->count = MIN((int32_t)(centre + reach + 0.5), source_size) - taps->first;
    for (int32_t i = 0; i < taps->count; i++)
        total += filter_at(resample, (taps->first + i - centre + 0.5) * shrink);
    for (int32_t i = 0; i < taps->count && total != 0; i++) {
        double share = filter_at(resample, (taps->first + i - centre + 0.5) * shrink) / total;
        taps->weights[i] = (int32_t)lround(share * (1 << WEIGHT_BITS));
    }
}

/* Pillow adds up the step from pixel to pixel, and the rounding of that sum decides ties. */
static void pick_nearest(Axis *axis, double step, int32_t first, int32_t source_size)
{
    double centre = step / 2;
    for (int32_t i = -first; i < axis->count; i++) {
        if (i >= 0) {
            axis->taps[i] = (Taps){MIN((int32_t)centre, source_size - 1), 1, axis->weights};
            axis->weights[0] = 1 << WEIGHT_BITS;
        }
        centre += step;
    }
}

static Axis axis_make(int32_t source_size, int32_t size, Resample resample, int32_t first, int32_t count)
{
    double step = (double)source_size / size, stretch = MAX(step, 1);
    int64_t max_taps = 2 * (int64_t)ceil(REACH[resample] * stretch) + 1;
    Axis axis = {.count = count,
                 .taps = host_zeroed(count, sizeof(Taps)),
                 .weights = host_zeroed(count * max_taps, sizeof(int32_t))};
    if (resample == RESAMPLE_NEAREST)
        pick_nearest(&axis, step, first, source_size);
    else
        for (int32_t i = 0; i < count; i++) {
            axis.taps[i].weights = axis.weights + i * max_taps;
            weigh(&axis.taps[i], resample, (first + i + 0.5) * step, stretch, source_size);
        }
    axis.first = axis.taps[0].first;
    axis.end = axis.taps[count - 1].first + axis.taps[count - 1].count;
    return axis;
}

static void axis_release(Axis *axis)
{
    free(axis->taps);
    free(axis->weights);
}

/* The weighted sum of runs of LANES bytes, which start at `in` and lie `stride` apart. */
VECTORISED static void blend(uint8_t *restrict out, const uint8_t *restrict in, int64_t stride,
                             const Taps *taps)
{
    int32_t sums[LANES];
    for (int lane = 0; lane < LANES; lane++)
        sums[lane] = 1 << (WEIGHT_BITS - 1);
    for (int32_t tap = 0; tap < taps->count; tap++)
        for (int lane = 0; lane < LANES; lane++)
            sums[lane] += in[tap * stride + lane] * taps->weights[tap];
    for (int lane = 0; lane < LANES; lane++) {
        int32_t value = sums[lane] >> WEIGHT_BITS;
        out[lane] = (uint8_t)MIN(MAX(value, 0), 255);
    }
}

static void copy_pixels(uint8_t *to, int64_t to_step, const uint8_t *from, int64_t from_step, int32_t count,
                        int32_t channels)
{
    if (channels == 3)
        for (int32_t i = 0; i < count; i++)
            memcpy(to + i * to_step, from + i * from_step, 3);
    else
        for (int32_t i = 0; i < count; i++)
            to[i * to_step] = from[i * from_step];
}

/* A band of rows at a time is laid out column by column, so that blend() serves this pass too. `source` is
 * cropped to what `across` reads. */
static void resize_rows(Picture source, const Axis *across, uint8_t *out, int64_t out_stride)
{
    int32_t channels = source.shape.channels, band = LANES / channels;
    uint8_t *columns = host_zeroed(source.shape.width, LANES), blended[LANES];
    for (int32_t top = 0; top < source.shape.height; top += band) {
        int32_t rows = MIN(band, source.shape.height - top);
        for (int32_t x = 0; x < source.shape.width; x++)
            copy_pixels(columns + x * LANES, channels, source.origin + top * source.down + x * source.across,
                        source.down, rows, channels);
        for (int32_t x = 0; x < across->count; x++) {
            const Taps *taps = &across->taps[x];
            blend(blended, columns + (taps->first - across->first) * LANES, LANES, taps);
            copy_pixels(out + top * out_stride + x * channels, out_stride, blended, channels, rows, channels);
        }
    }
    free(columns);
}

static void resize_part(Picture source, const Axis *down, const Axis *across, uint8_t *out,
                        int64_t out_stride)
{
    Box read = {down->first, across->first, down->end - down->first, across->end - across->first};
    int64_t row_bytes = across->count * source.shape.channels, stride = round_up(row_bytes, LANES);
    uint8_t *rows = host_zeroed(read.height, stride), blended[LANES];
    resize_rows(picture_cropped(source, read), across, rows, stride);
    for (int32_t y = 0; y < down->count; y++)
        for (int64_t at = 0; at < row_bytes; at += LANES) {
            blend(blended, rows + (down->taps[y].first - down->first) * stride + at, stride, &down->taps[y]);
            memcpy(out + y * out_stride + at, blended, MIN(LANES, row_bytes - at));
        }
    free(rows);
}

void resize_window(Picture source, int32_t height, int32_t width, Resample resample, Box window, uint8_t *out)
{
    int32_t channels = source.shape.channels;
    int64_t stride = window.width * channels;
    memset(out, 0, window.height * stride);
    Box inside = {.top = MAX(window.top, 0), .left = MAX(window.left, 0)};
    inside.height = MIN(window.top + window.height, height) - inside.top;
    inside.width = MIN(window.left + window.width, width) - inside.left;
    if (inside.height <= 0 || inside.width <= 0)
        return;
    out += (inside.top - window.top) * stride + (inside.left - window.left) * channels;

    if (height == source.shape.height && width == source.shape.width) {
        Picture part = picture_cropped(source, inside);
        for (int32_t y = 0; y < inside.height; y++)
            copy_pixels(out + y * stride, channels, part.origin + y * part.down, part.across, inside.width,
                        channels);
        return;
    }
    Axis down = axis_make(source.shape.height, height, resample, inside.top, inside.height);
    Axis across = axis_make(source.shape.width, width, resample, inside.left, inside.width);
    resize_part(source, &down, &across, out, stride);
    axis_release(&down);
    axis_release(&across);
}
