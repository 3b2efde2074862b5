#include "tools/train/stages/feed.h"

#include "engine/base/random.h"
#include "tools/train/stages/task.h"

static void upload(const LoadedRun *loaded, Input input, int64_t count, const void *elements)
{
    Tensor tensor = loaded->compiled->model.inputs[input];
    if (tensor != NO_TENSOR)
        executor_upload(loaded->executor, tensor, 0, count, elements);
}

/* The random keys of `total` tokens: those at `rows`, or else the batch's first. */
static void upload_keys(const LoadedRun *loaded, Input input, const Batch *batch, const int32_t *rows,
                        int32_t total, int64_t step)
{
    Tensor tensor = loaded->compiled->model.inputs[input];
    uint64_t keys[2048], seed = loaded->settings->options.seed;
    for (int32_t first = 0; tensor != NO_TENSOR && first < total; first += COUNT_OF(keys)) {
        int32_t count = MIN(COUNT_OF(keys), total - first);
        for (int32_t i = 0; i < count; i++) {
            int32_t token = rows ? rows[first + i] : first + i;
            keys[i] = random_token_key(seed, step, batch->examples[token], batch->positions[token]);
        }
        executor_upload(loaded->executor, tensor, first, count, keys);
    }
}

static void upload_positions_after(const LoadedRun *loaded, const Batch *batch, int32_t padding)
{
    Tensor tensor = loaded->compiled->model.inputs[INPUT_POSITIONS];
    int32_t positions[2048], last = padding;
    for (int32_t first = 0; first < batch->tokens; first += COUNT_OF(positions)) {
        int32_t count = MIN(COUNT_OF(positions), batch->tokens - first);
        for (int32_t i = 0; i < count; i++) {
            if (batch->positions[first + i] == 0)
                last = padding;
            positions[i] = batch->ids[first + i] == padding ? padding : ++last;
        }
        executor_upload(loaded->executor, tensor, first, count, positions);
    }
}

Run feed_tokens(const LoadedRun *loaded, const Batch *batch, int64_t step)
{
    upload(loaded, INPUT_IDS, batch->tokens, batch->ids);
    const Config *config = &loaded->compiled->config;
    if (config->positions_follow_padding)
        upload_positions_after(loaded, batch, config->padding.padding);
    else
        upload(loaded, INPUT_POSITIONS, batch->tokens, batch->positions);
    upload(loaded, INPUT_TYPES, batch->tokens, batch->types);
    upload(loaded, INPUT_SPANS, 2 * batch->sequences, batch->spans);
    upload(loaded, INPUT_TARGET_ROWS, batch->targets, batch->target_rows);
    upload(loaded, INPUT_TARGET_IDS, batch->targets, batch->target_ids);
    upload_keys(loaded, INPUT_KEYS, batch, NULL, batch->tokens, step);
    upload_keys(loaded, INPUT_TARGET_KEYS, batch, batch->target_rows, batch->targets, step);
    return (Run){.counts = {[EXTENT_TOKENS] = batch->tokens,
                            [EXTENT_SEQUENCES] = batch->sequences,
                            [EXTENT_TARGETS] = batch->targets}};
}

static void upload_reference(const LoadedRun *loaded, const float *reference, const Batch *batch)
{
    float values[2048];
    for (int32_t first = 0; reference && first < batch->sequences; first += COUNT_OF(values)) {
        int32_t count = MIN(COUNT_OF(values), batch->sequences - first);
        for (int64_t i = 0; i < count; i++)
            values[i] = reference[2 * (int64_t)batch->examples[batch->spans[2 * (first + i)]] + i % 2];
        executor_upload(loaded->executor, loaded->compiled->model.inputs[INPUT_REFERENCE], first, count,
                        values);
    }
}

Status feed_batch(const LoadedRun *loaded, BatchPlace place, Batch *batch, Run *run)
{
    const Task *task = loaded->settings->task;
    if (task->feed)
        return task->feed(loaded, place, batch, run);
    upload_reference(loaded, place.examples->reference, batch);
    *run = feed_tokens(loaded, batch, place.step);
    return STATUS_OK;
}

Status feed_micro_batch(const LoadedRun *loaded, Batches *batches, int64_t step, int32_t micro_batch,
                        Run *run)
{
    Batch batch;
    TRY(batches_get(batches, step, micro_batch, loaded->settings->ranks.own, &batch));
    TRY(feed_batch(loaded, (BatchPlace){&loaded->data->main, batches, step, micro_batch, .training = true},
                   &batch, run));
    run->accumulate = micro_batch > 0;
    return STATUS_OK;
}

Status feed_agree(const LoadedRun *loaded, Status fed)
{
    return loaded->settings->task->feed ? ranks_agree(loaded->machine->communicator, fed) : fed;
}

void feed_step_scalars(const LoadedRun *loaded, StepScalars scalars)
{
    upload(loaded, INPUT_STEP, sizeof scalars, &scalars);
}

Status read_totals(const LoadedRun *loaded, double totals[TOTAL_COUNT])
{
    Tensor loss = loaded->compiled->model.loss;
    float singles[TOTAL_COUNT] = {0};
    TRY(executor_download(loaded->executor, loss, 0, graph_tensor(loaded->compiled->graph, loss)->shape.cols,
                          singles));
    for (int i = 0; i < TOTAL_COUNT; i++)
        totals[i] = singles[i];
    return STATUS_OK;
}

Status read_scalar(const LoadedRun *loaded, Tensor tensor, double *value)
{
    float single;
    TRY(executor_download(loaded->executor, tensor, 0, 1, &single));
    *value = single;
    return STATUS_OK;
}
