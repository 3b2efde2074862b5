#include "tools/train/tasks/untrained.h"

#include <math.h>
#include <stdlib.h>

#include "models/io/slices.h"

/* Two rows are twins within this share of the rows' RMS distance from their mean. SmolLM2's <|im_end|> lies
 * at 0.02 from its nearest in the base model and at 0.19 in the instruct model, and an ordinary token at
 * about 0.8. */
#define TWIN_DISTANCE 0.1

typedef struct {
    const Parameter *parameter;
    const StoredTensor *stored;
    TokenIds tokens;
    int64_t width;
    float *rows;          /* [tokens, width] */
    double *sums, square; /* of each column, and of all the elements' squares */
    float limit;          /* of twins' squared distance */
    bool *untrained;
} Search;

static Status measure_slice(void *search, const Slice *slice)
{
    Search *s = search;
    TRY(slice_read(s->parameter, s->stored, slice));
    double square = 0;
    for (const float *row = slice->values; row < slice->values + slice->rows * s->width; row += s->width)
#pragma omp simd reduction(+ : square)
        for (int64_t j = 0; j < s->width; j++) {
            s->sums[j] += row[j];
            square += row[j] * row[j];
        }
    s->square += square;
    for (int64_t i = 0; i < s->tokens.count; i++) {
        int64_t row = s->tokens.items[i] - slice->first_row;
        if (row >= 0 && row < slice->rows)
            memcpy(s->rows + i * s->width, slice->values + row * s->width, s->width * sizeof(float));
    }
    return STATUS_OK;
}

/* Marks the twins of `other`, which is the row of `token` if of any. Most rows differ within a few elements.
 */
static void mark_twins(const Search *s, const float *other, int64_t token)
{
    for (int64_t i = 0; i < s->tokens.count; i++) {
        const float *row = s->rows + i * s->width;
        float distance = 0;
        for (int64_t j = 0; j < s->width && distance <= s->limit && !s->untrained[i]; j++)
            distance += (row[j] - other[j]) * (row[j] - other[j]);
        s->untrained[i] |= distance <= s->limit && token != s->tokens.items[i];
    }
}

static Status compare_slice(void *search, const Slice *slice)
{
    const Search *s = search;
    TRY(slice_read(s->parameter, s->stored, slice));
    for (int64_t row = 0; row < slice->rows; row++)
        mark_twins(s, slice->values + row * s->width, slice->first_row + row);
    return STATUS_OK;
}

/* Returns the elements' variance. */
static double compare_with_zero_and_mean(Search *s, int64_t row_count)
{
    float *zero = host_zeroed(2 * s->width, sizeof *zero), *mean = zero + s->width;
    double spread = s->square / (double)row_count;
    for (int64_t j = 0; j < s->width; j++) {
        mean[j] = (float)(s->sums[j] / (double)row_count);
        spread -= mean[j] * mean[j];
    }
    spread = MAX(spread, 0);
    s->limit = (float)(TWIN_DISTANCE * TWIN_DISTANCE * spread);
    mark_twins(s, zero, NO_TOKEN);
    mark_twins(s, mean, NO_TOKEN);
    free(zero);
    return spread / (double)s->width;
}

Status keep_untrained(const Model *model, TokenTable table, const WeightFiles *base, TokenIds *tokens,
                      float *deviation)
{
    const Parameter *parameter = model_table(model, table);
    Shape shape = graph_tensor(model->graph, parameter->tensor)->shape;
    Search s = {parameter, weights_find_source(model, parameter, base), *tokens, shape.cols};
    s.untrained = host_zeroed(tokens->count, sizeof *s.untrained);
    s.rows = host_zeroed(tokens->count * s.width, sizeof *s.rows);
    s.sums = host_zeroed(s.width, sizeof *s.sums);
    Status status = slices_each(shape, measure_slice, &s);
    *deviation = (float)sqrt(compare_with_zero_and_mean(&s, shape.rows));
    if (status == STATUS_OK && tokens->count)
        status = slices_each(shape, compare_slice, &s);
    tokens->count = 0;
    for (int64_t i = 0; i < s.tokens.count; i++)
        if (s.untrained[i])
            tokens->items[tokens->count++] = s.tokens.items[i];
    free(s.untrained);
    free(s.rows);
    free(s.sums);
    return status;
}
