#include "tools/train/stages/feed.h"

#include "engine/base/random.h"

static void upload(Job *job, Input input, int64_t count, const void *elements)
{
    Tensor tensor = job->compiled->model.inputs[input];
    if (tensor != NO_TENSOR)
        executor_upload(job->executor, tensor, 0, count, elements);
}

/* The keys of `total` tokens: those at `rows`, or else the batch's first. */
static void upload_keys(Job *job, Input input, const Batch *batch, const int32_t *rows, int32_t total,
                        int64_t step)
{
    Tensor tensor = job->compiled->model.inputs[input];
    uint64_t keys[2048];
    for (int32_t first = 0; tensor != NO_TENSOR && first < total; first += COUNT_OF(keys)) {
        int32_t count = MIN(COUNT_OF(keys), total - first);
        for (int32_t i = 0; i < count; i++) {
            int32_t token = rows ? rows[first + i] : first + i;
            keys[i] = random_token_key(job->options.seed, step, batch->examples[token],
                                       batch->positions[token]);
        }
        executor_upload(job->executor, tensor, first, count, keys);
    }
}

static Run upload_tokens(Job *job, const Batch *batch, int64_t step)
{
    upload(job, INPUT_IDS, batch->tokens, batch->ids);
    upload(job, INPUT_POSITIONS, batch->tokens, batch->positions);
    upload(job, INPUT_TYPES, batch->tokens, batch->types);
    upload(job, INPUT_SPANS, 2 * batch->sequences, batch->spans);
    upload(job, INPUT_TARGET_ROWS, batch->targets, batch->target_rows);
    upload(job, INPUT_TARGET_IDS, batch->targets, batch->target_ids);
    upload_keys(job, INPUT_KEYS, batch, NULL, batch->tokens, step);
    upload_keys(job, INPUT_TARGET_KEYS, batch, batch->target_rows, batch->targets, step);
    return (Run){.counts = {[EXTENT_TOKENS] = batch->tokens,
                            [EXTENT_SEQUENCES] = batch->sequences,
                            [EXTENT_TARGETS] = batch->targets}};
}

Run feed_batch(Job *job, const Batch *batch, int64_t step)
{
    Batch tokens = job->image_feed ? image_feed_tokens(job->image_feed, batch) : *batch;
    return upload_tokens(job, &tokens, step);
}

/* Uploads a micro-batch's pictures, and has the next one's decoded meanwhile. */
static Status feed_pictures(Job *job, Batches *batches, int64_t step, int32_t micro_batch, Batch *batch)
{
    const Options *o = &job->options;
    Pictures pictures = {
        job->data.main.images, batch, {o->augment, o->flip}, o->seed, step};
    image_feed_begin(job->image_feed, pictures);
    StepCounts counts;
    TRY(batches_step_counts(batches, step, &counts));
    bool last = micro_batch + 1 == counts.micro_batches;
    pictures.step += last;
    TRY(batches_get(batches, pictures.step, last ? 0 : micro_batch + 1, o->ranks.own, batch));
    image_feed_expect(job->image_feed, pictures);
    return image_feed_upload(job->image_feed);
}

Status feed_micro_batch(Job *job, Batches *batches, int64_t step, int32_t micro_batch, Run *run)
{
    Batch batch;
    TRY(batches_get(batches, step, micro_batch, job->options.ranks.own, &batch));
    *run = feed_batch(job, &batch, step);
    run->accumulate = micro_batch > 0;
    return job->image_feed ? feed_pictures(job, batches, step, micro_batch, &batch) : STATUS_OK;
}

void feed_step_scalars(Job *job, StepScalars scalars)
{
    upload(job, INPUT_STEP, sizeof scalars, &scalars);
}

Status read_scalar(Job *job, Tensor tensor, double *value)
{
    float single;
    TRY(executor_download(job->executor, tensor, 0, 1, &single));
    *value = single;
    return STATUS_OK;
}
