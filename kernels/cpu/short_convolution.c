/* The short convolution. A thread walks down a strip of channels, and keeps the last few rows in its cache.
 */
#include <string.h>

#include "kernels/common/short_operands.h"
#include "kernels/cpu/launch.h"

enum { STRIP = 256, WALK_ROWS = 128 };

typedef float Row[STRIP];
static const Row ZEROS;

/* The operands' columns in one strip. Tap d multiplies the row d before. */
typedef struct {
    _Alignas(64) Row taps[SHORT_MAX_SIZE];
    Row bias, u[SHORT_MAX_SIZE], dc[SHORT_MAX_SIZE]; /* the last two by ring_place() */
    Row d_taps[SHORT_MAX_SIZE], d_bias;
    Row buffer;
    const Simd *simd;
    ShortOperands of;
    int64_t width;
    int size;
    bool gated;
} Strip;

static int64_t ring_place(int64_t row)
{
    return (row + SHORT_MAX_SIZE) % SHORT_MAX_SIZE;
}

static void cut_strip(Strip *s, const Simd *simd, const ShortOperands *whole, int64_t first)
{
    ShortOperands *of = &s->of;
    *of = *whole;
    s->simd = simd;
    s->width = MIN(STRIP, whole->weight.rows - first);
    s->size = (int)whole->weight.cols;
    s->gated = view_exists(whole->x.before);
    View *by_columns[] = {&of->x.before, &of->x.after, &of->x.v,  &of->dx.before, &of->dx.after, &of->dx.v,
                          &of->y,        &of->dy,      &of->bias, &of->d_bias,    &of->state};
    for (int i = 0; i < COUNT_OF(by_columns); i++)
        *by_columns[i] = view_cols(*by_columns[i], first, s->width);
    of->weight = view_rows(of->weight, first, s->width);
    of->d_weight = view_rows(of->d_weight, first, s->width);

    float weights[STRIP * SHORT_MAX_SIZE];
    const float *weight = load_row(simd, view_flat(of->weight), 0, weights);
    for (int d = 0; d < s->size; d++)
        for (int64_t j = 0; j < s->width; j++)
            s->taps[d][j] = weight[j * s->size + s->size - 1 - d];
    const float *bias = view_exists(of->bias) ? load_row(simd, of->bias, 0, s->buffer) : ZEROS;
    memcpy(s->bias, bias, s->width * sizeof *bias);
}

static const float *read_row(const Strip *s, View view, int64_t row, float *buffer)
{
    prefetch_rows_after(view, row);
    return load_row(s->simd, view, row, buffer);
}

static void write_row(const Strip *s, View view, int64_t row, const float *values)
{
    prefetch_rows_after(view, row);
    store_row(s->simd, view, row, values);
}

/* Writes `values` times the same row of `factors`. */
static void write_product(Strip *s, View view, int64_t row, const float *values, View factors)
{
    s->simd->multiply(s->buffer, values, read_row(s, factors, row, s->buffer), s->width);
    write_row(s, view, row, s->buffer);
}

static void read_u(Strip *s, int64_t row)
{
    float *u = s->u[ring_place(row)];
    const float *v = read_row(s, s->of.x.v, row, u);
    if (s->gated)
        s->simd->multiply(u, read_row(s, s->of.x.before, row, s->buffer), v, s->width);
    else
        s->simd->widen(u, v, DTYPE_F32, s->width);
}

/* The rows of u before `first`. Those before the sequence are zeros, whatever the state holds. */
static void read_earlier(Strip *s, int64_t first)
{
    for (int d = 1; d < s->size; d++) {
        float *u = s->u[ring_place(first - d)];
        if (d <= first)
            read_u(s, first - d);
        else if (view_exists(s->of.state) && d <= s->of.positions[first])
            memcpy(u, view_at(s->of.state, s->size - 1 - d, 0), s->width * sizeof *u);
        else
            memset(u, 0, sizeof(Row));
    }
}

static int taps_at(const Strip *s, int64_t row)
{
    return MIN(s->size, s->of.positions[row] + 1);
}

/* y = start + the sum over d < count of tap d times the ring's row `row + d * step`. */
static void apply_taps(const Strip *s, float *y, const float *start, Row *ring, int64_t row, int step,
                       int count)
{
    const float *taps[SHORT_MAX_SIZE], *rows[SHORT_MAX_SIZE];
    for (int d = 0; d < SHORT_MAX_SIZE; d++) {
        taps[d] = s->taps[d];
        rows[d] = ring[ring_place(row + d * step)];
    }
    s->simd->add_products(y, start, taps, rows, count, s->width);
}

static void convolve_row(Strip *s, float *c, int64_t row)
{
    read_u(s, row);
    apply_taps(s, c, s->bias, s->u, row, -1, taps_at(s, row));
}

static void walk_forward(Strip *s, int64_t first, int64_t end)
{
    _Alignas(64) Row c;
    for (int64_t row = first; row < end; row++) {
        convolve_row(s, c, row);
        if (s->gated) {
            write_product(s, s->of.y, row, c, s->of.x.after);
        } else {
            s->simd->activate(c, NULL, c, ACTIVATION_SILU, s->width);
            write_row(s, s->of.y, row, c);
        }
    }
    for (int d = 1; view_exists(s->of.state) && d < s->size; d++)
        store_row(s->simd, s->of.state, s->size - 1 - d, s->u[ring_place(end - d)]);
}

/* Puts c's gradient in its ring. A row past the walk's end is another walk's to write. */
static void differentiate_row(Strip *s, int64_t row, bool owned)
{
    _Alignas(64) Row c, dy_buffer;
    float *dc = s->dc[ring_place(row)];
    const float *dy = read_row(s, s->of.dy, row, dy_buffer);
    convolve_row(s, c, row);
    if (!s->gated)
        s->simd->activate(c, dc, c, ACTIVATION_SILU, s->width);
    s->simd->multiply(dc, dy, s->gated ? read_row(s, s->of.x.after, row, dc) : dc, s->width);
    if (owned && view_exists(s->of.dx.after)) {
        s->simd->multiply(c, c, dy, s->width);
        write_row(s, s->of.dx.after, row, c);
    }
}

static void add_to_parameters(Strip *s, int64_t row)
{
    const float *dc = s->dc[ring_place(row)];
    if (view_exists(s->of.d_bias))
        s->simd->add(s->d_bias, s->d_bias, dc, s->width);
    for (int d = 0; view_exists(s->of.d_weight) && d < taps_at(s, row); d++) {
        const float *u = s->u[ring_place(row - d)];
        s->simd->add_products(s->d_taps[d], s->d_taps[d], &dc, &u, 1, s->width);
    }
}

static void write_x_gradient(Strip *s, int64_t row)
{
    _Alignas(64) Row du;
    int readers = 1;
    while (readers < s->size && row + readers < s->of.dy.rows && readers <= s->of.positions[row + readers])
        readers++;
    apply_taps(s, du, ZEROS, s->dc, row, 1, readers);
    if (s->gated) {
        write_product(s, s->of.dx.before, row, du, s->of.x.v);
        write_product(s, s->of.dx.v, row, du, s->of.x.before);
    } else {
        write_row(s, s->of.dx.v, row, du);
    }
}

static void write_parameter_gradients(Strip *s)
{
    if (view_exists(s->of.d_bias))
        accumulate_row(s->simd, s->of.d_bias, 0, s->d_bias, s->buffer);
    if (!view_exists(s->of.d_weight))
        return;
    float d_weight[STRIP * SHORT_MAX_SIZE], buffer[STRIP * SHORT_MAX_SIZE];
    for (int d = 0; d < s->size; d++)
        for (int64_t j = 0; j < s->width; j++)
            d_weight[j * s->size + s->size - 1 - d] = s->d_taps[d][j];
    accumulate_row(s->simd, view_flat(s->of.d_weight), 0, d_weight, buffer);
}

/* A row's gradient waits for those of the later rows that read it. */
static void walk_backward(Strip *s, int64_t first, int64_t end)
{
    int lag = s->size - 1;
    memset(s->d_taps, 0, sizeof s->d_taps);
    memset(s->d_bias, 0, sizeof s->d_bias);
    for (int64_t row = first; row < end + lag; row++) {
        if (row < s->of.dy.rows)
            differentiate_row(s, row, row < end);
        if (row < end)
            add_to_parameters(s, row);
        if (row - lag >= first && view_exists(s->of.dx.v))
            write_x_gradient(s, row - lag);
    }
    write_parameter_gradients(s);
}

/* The operands of one CachedSpan, as if it were the whole batch. */
static ShortOperands span_operands(ShortOperands of, int64_t index)
{
    const CachedSpan *span = view_at(of.spans, index, 0);
    View *by_rows[] = {&of.x.before, &of.x.after, &of.x.v, &of.y};
    for (int i = 0; i < COUNT_OF(by_rows); i++)
        *by_rows[i] = view_rows(*by_rows[i], span->first, span->end - span->first);
    of.state = view_rows(of.state, span->slot * (of.weight.cols - 1), of.weight.cols - 1);
    of.positions += span->first;
    return of;
}

/* A walk takes all the rows if it sums over them, and all of a span's if it replaces their state. */
static void each_walk(const Launch *launch, const Call *call, void (*walk)(Strip *, int64_t, int64_t))
{
    if (only_sizing(launch))
        return;
    ShortOperands whole = short_operands(call);
    bool by_spans = view_exists(whole.spans);
    int64_t rows = whole.x.v.rows, strips = (whole.weight.rows + STRIP - 1) / STRIP;
    int64_t cuts = by_spans ? whole.spans.rows : short_trains(&whole) ? 1 : divide_up(rows, WALK_ROWS);
#pragma omp parallel for num_threads(threads_for(launch, call->values[X]))
    for (int64_t task = 0; task < cuts * strips; task++) {
        int64_t cut = task / strips, first = by_spans ? 0 : rows * cut / cuts;
        ShortOperands own = by_spans ? span_operands(whole, cut) : whole;
        Strip strip;
        cut_strip(&strip, launch->simd, &own, task % strips * STRIP);
        read_earlier(&strip, first);
        walk(&strip, first, by_spans ? own.y.rows : rows * (cut + 1) / cuts);
    }
}

void cpu_short_convolution(Launch *launch, const Call *call)
{
    each_walk(launch, call, walk_forward);
}

void cpu_short_convolution_backward(Launch *launch, const Call *call)
{
    each_walk(launch, call, walk_backward);
}
