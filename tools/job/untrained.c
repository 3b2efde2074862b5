#include "tools/job/untrained.h"

#include <math.h>
#include <stdlib.h>

#include "engine/base/scalar.h"

#define NEGLIGIBLE 1e-10f /* Llama 3's reserved tokens are not zero, but are far below this */
#define ZERO_ROW 0
#define MOST_NAMED 5

typedef struct {
    uint64_t hash;
    int32_t token;
} Row;

static uint64_t hash_row(const float *values, int64_t count)
{
    uint64_t hash = 0;
    bool negligible = true;
    for (int64_t i = 0; i < count; i++) {
        hash = (hash + float_bits(values[i])) * 0x9e3779b97f4a7c15u + (hash >> 32);
        negligible &= fabsf(values[i]) < NEGLIGIBLE;
    }
    return negligible ? ZERO_ROW : hash | 1;
}

static int by_hash(const void *left, const void *right)
{
    const Row *a = left, *b = right;
    return (a->hash > b->hash) - (a->hash < b->hash);
}

static Status hash_rows(Job *job, Tensor table, Row *rows)
{
    Shape shape = graph_tensor(job->blueprint->graph, table)->shape;
    int64_t step = MAX(64 * KIB / shape.cols, 1);
    float *values = host_resize(NULL, 2 * step * shape.cols, sizeof *values),
          *stored = values + step * shape.cols;
    Status status = STATUS_OK;
    for (int64_t first = 0; status == STATUS_OK && first < shape.rows; first += step) {
        int64_t count = MIN(step, shape.rows - first);
        status = executor_download(job->executor, table, first * shape.cols, count * shape.cols, stored);
        dtype_to_floats(values, stored, shape.dtype, count * shape.cols);
        for (int64_t i = 0; i < count; i++)
            rows[first + i] = (Row){hash_row(values + i * shape.cols, shape.cols), (int32_t)(first + i)};
    }
    free(values);
    return status;
}

static Status mark_untrained(Job *job, Tensor table, bool *untrained)
{
    int32_t count = job->source.config.vocabulary;
    Row *rows = host_zeroed(count, sizeof *rows);
    Status status = hash_rows(job, table, rows);
    qsort(rows, count, sizeof *rows, by_hash);
    for (int32_t i = 0; i < count; i++) {
        bool twin = (i > 0 && rows[i - 1].hash == rows[i].hash) ||
                    (i + 1 < count && rows[i + 1].hash == rows[i].hash);
        untrained[rows[i].token] |= twin || rows[i].hash == ZERO_ROW;
    }
    free(rows);
    return status;
}

Status note_untrained_tokens(Job *job, const Dataset *dataset)
{
    const Model *model = &job->blueprint->model;
    int32_t vocabulary = model->config->vocabulary, found = 0;
    bool *untrained = host_zeroed(vocabulary, sizeof *untrained);
    Status status = mark_untrained(job, model->embeddings, untrained);
    if (status == STATUS_OK && model->head != model->embeddings)
        status = mark_untrained(job, model->head, untrained);

    char ids[128] = "";
    for (int32_t token = 0; token < vocabulary; token++)
        if (untrained[token] && dataset_has_target(dataset, token) && ++found <= MOST_NAMED)
            text_append(ids, sizeof ids, "%s%d", found > 1 ? ", " : "", token);
    free(untrained);
    if (status == STATUS_OK && found)
        report_note(
            job->reporter,
            "the data trains token%s %s%s, whose embedding the base model never learned (it is zero, or the "
            "same as another's). LoRA leaves embeddings as they are, so the model may never produce it, or "
            "never stop. Start from the model's instruct version, or use --method mixed",
            found > 1 ? "s" : "", ids, found > MOST_NAMED ? " and more" : "");
    return status;
}
