/* The reference's ops on images: convolution, batch norm, pooling and the class token. */
#include <math.h>

#include "kernels/check/reference.h"

#define PADDING (-1)

/* The row of x that lies under one of a place's size x size taps, or else PADDING. */
static int64_t pixel_under(Window w, int64_t place, int64_t tap)
{
    int64_t down = window_places(w, w.height), across = window_places(w, w.width);
    int64_t i = place / across % down * w.stride - w.padding + tap / w.size;
    int64_t j = place % across * w.stride - w.padding + tap % w.size;
    if (i < 0 || i >= w.height || j < 0 || j >= w.width)
        return PADDING;
    return (place / across / down * w.height + i) * w.width + j;
}

/* Adds each pixel to the patches that hold it or, if `back`, those to the pixel. */
static void unfold(Window window, Matrix patches, Matrix images, bool back)
{
    for (int64_t place = 0; place < patches.rows; place++) {
        for (int64_t tap = 0; tap < window.size * window.size; tap++) {
            int64_t row = pixel_under(window, place, tap);
            if (row == PADDING)
                continue;
            Matrix pixel = matrix_rows(images, row, 1);
            Matrix piece = matrix_cols(matrix_rows(patches, place, 1), tap * images.cols, images.cols);
            matrix_add(back ? pixel : piece, back ? piece : pixel);
        }
    }
}

static void as_linear(const Problem *p, void (*pass)(const Problem *linear))
{
    Window window = p->attrs.convolution.window;
    int64_t places = p->values[Y].rows, in = p->values[LINEAR_PARTS + PART_WEIGHT].cols;
    Problem linear = *p;
    linear.values[X] = matrix_zeros(DTYPE_F32, places, in);
    linear.gradients[X] = matrix_zeros(DTYPE_F32, places, in);
    unfold(window, linear.values[X], p->values[X], false);
    pass(&linear);
    unfold(window, linear.gradients[X], p->gradients[X], true);
    matrix_free(linear.values[X]);
    matrix_free(linear.gradients[X]);
}

void reference_convolution(const Problem *p)
{
    as_linear(p, reference_linear);
}

void reference_convolution_backward(const Problem *p)
{
    as_linear(p, reference_linear_backward);
}

typedef struct {
    double mean, variance, scale;
} Moments;

/* With no rows, the mean and the variance are zeros. */
static Moments channel_moments(const Problem *p, int64_t channel)
{
    Matrix x = p->values[X];
    Moments m = {0};
    if (p->attrs.batch_norm.frozen) {
        m.mean = *cell(p->values[BATCH_NORM_RUNNING_MEAN], 0, channel);
        m.variance = *cell(p->values[BATCH_NORM_RUNNING_VARIANCE], 0, channel);
    } else {
        for (int64_t i = 0; i < x.rows; i++)
            m.mean += *cell(x, i, channel) / (double)x.rows;
        for (int64_t i = 0; i < x.rows; i++)
            m.variance += pow(*cell(x, i, channel) - m.mean, 2) / (double)x.rows;
    }
    m.scale = 1 / sqrt(m.variance + p->attrs.batch_norm.epsilon);
    return m;
}

static void record_moments(const Problem *p, int64_t channel, Moments m)
{
    double rows = (double)p->values[X].rows, momentum = p->attrs.batch_norm.momentum;
    *cell(p->values[BATCH_NORM_STATISTICS], 0, channel) = m.mean;
    *cell(p->values[BATCH_NORM_STATISTICS], 1, channel) = m.scale;
    if (!matrix_exists(p->values[BATCH_NORM_RUNNING_MEAN]) || rows < 2)
        return;
    double *mean = cell(p->values[BATCH_NORM_RUNNING_MEAN], 0, channel);
    double *variance = cell(p->values[BATCH_NORM_RUNNING_VARIANCE], 0, channel);
    *mean += momentum * (m.mean - *mean);
    *variance += momentum * (m.variance * rows / (rows - 1) - *variance);
}

void reference_batch_norm(const Problem *p)
{
    const Matrix *v = p->values;
    for (int64_t j = 0; j < v[X].cols; j++) {
        Moments m = channel_moments(p, j);
        if (!p->attrs.batch_norm.frozen)
            record_moments(p, j, m);
        for (int64_t i = 0; i < v[X].rows; i++) {
            double y = (*cell(v[X], i, j) - m.mean) * m.scale * *cell(v[BATCH_NORM_WEIGHT], 0, j) +
                       *cell(v[BATCH_NORM_BIAS], 0, j);
            y += matrix_exists(v[BATCH_NORM_RESIDUAL]) ? *cell(v[BATCH_NORM_RESIDUAL], i, j) : 0;
            *cell(v[Y], i, j) = p->attrs.batch_norm.relu ? fmax(y, 0) : y;
        }
    }
}

/* With n the normalised column and g the gradient before the ReLU, dx = scale * weight * (g - mean(g) - n *
 * mean(g n)). The two means come from the statistics, so frozen ones give neither. */
static void channel_backward(const Problem *p, Matrix g, int64_t j)
{
    Matrix x = p->values[X], dx = p->gradients[X];
    Moments m = channel_moments(p, j);
    double sum_g = 0, sum_g_n = 0;
    for (int64_t i = 0; i < x.rows; i++) {
        sum_g += *cell(g, i, j);
        sum_g_n += *cell(g, i, j) * (*cell(x, i, j) - m.mean) * m.scale;
    }
    if (matrix_exists(p->gradients[BATCH_NORM_WEIGHT]))
        *cell(p->gradients[BATCH_NORM_WEIGHT], 0, j) = sum_g_n;
    if (matrix_exists(p->gradients[BATCH_NORM_BIAS]))
        *cell(p->gradients[BATCH_NORM_BIAS], 0, j) = sum_g;
    for (int64_t i = 0; i < dx.rows; i++) {
        double n = (*cell(x, i, j) - m.mean) * m.scale;
        double means = p->attrs.batch_norm.frozen ? 0 : (sum_g + n * sum_g_n) / (double)x.rows;
        *cell(dx, i, j) = m.scale * *cell(p->values[BATCH_NORM_WEIGHT], 0, j) * (*cell(g, i, j) - means);
    }
}

void reference_batch_norm_backward(const Problem *p)
{
    Matrix g = matrix_copy(p->gradients[Y]), stored = matrix_copy(p->values[Y]);
    matrix_round(stored);
    for (int64_t i = 0; p->attrs.batch_norm.relu && i < g.rows * g.cols; i++)
        g.data[i] *= stored.data[i] > 0;
    matrix_add(p->gradients[BATCH_NORM_RESIDUAL], g);
    for (int64_t j = 0; j < g.cols; j++)
        channel_backward(p, g, j);
    matrix_free(g);
    matrix_free(stored);
}

/* The first row of x with the largest value under a place. */
static int64_t largest_under(const Problem *p, int64_t place, int64_t channel)
{
    Window window = p->attrs.window;
    Matrix x = p->values[X];
    int64_t best = PADDING;
    for (int64_t tap = 0; tap < window.size * window.size; tap++) {
        int64_t row = pixel_under(window, place, tap);
        if (row != PADDING && (best == PADDING || *cell(x, row, channel) > *cell(x, best, channel)))
            best = row;
    }
    return best;
}

void reference_max_pool(const Problem *p)
{
    Matrix y = p->values[Y];
    for (int64_t i = 0; i < y.rows; i++)
        for (int64_t j = 0; j < y.cols; j++)
            *cell(y, i, j) = *cell(p->values[X], largest_under(p, i, j), j);
}

void reference_max_pool_backward(const Problem *p)
{
    Matrix dy = p->gradients[Y];
    for (int64_t i = 0; i < dy.rows; i++)
        for (int64_t j = 0; j < dy.cols; j++)
            *cell(p->gradients[X], largest_under(p, i, j), j) += *cell(dy, i, j);
}

void reference_mean_pool(const Problem *p)
{
    int32_t pixels = p->attrs.pixels;
    for (int64_t i = 0; i < p->values[X].rows; i++)
        matrix_add_scaled(matrix_rows(p->values[Y], i / pixels, 1), 1.0 / pixels,
                          matrix_rows(p->values[X], i, 1));
}

void reference_mean_pool_backward(const Problem *p)
{
    int32_t pixels = p->attrs.pixels;
    for (int64_t i = 0; i < p->values[X].rows; i++)
        matrix_add_scaled(matrix_rows(p->gradients[X], i, 1), 1.0 / pixels,
                          matrix_rows(p->gradients[Y], i / pixels, 1));
}

/* Where a row of y comes from, among the op's values or among its gradients. */
static Matrix token_source(const Problem *p, const Matrix *slots, int64_t row)
{
    int64_t image = row / (p->attrs.pixels + 1);
    bool first = row % (p->attrs.pixels + 1) == 0;
    return first ? slots[CLASS_TOKEN_TOKEN] : matrix_rows(slots[X], row - image - 1, 1);
}

void reference_class_token(const Problem *p)
{
    for (int64_t i = 0; i < p->values[Y].rows; i++)
        matrix_assign(matrix_rows(p->values[Y], i, 1), token_source(p, p->values, i));
}

void reference_class_token_backward(const Problem *p)
{
    for (int64_t i = 0; i < p->values[Y].rows; i++)
        matrix_add(token_source(p, p->gradients, i), matrix_rows(p->gradients[Y], i, 1));
}
