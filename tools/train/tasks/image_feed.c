#include "tools/train/tasks/image_feed.h"

#include <assert.h>
#include <stdlib.h>

#include "engine/base/random.h"
#include "engine/base/util.h"

/* What the loader has been asked for. */
typedef struct {
    ImageRequest request;
    int32_t *images; /* [batch size] these two are its arrays */
    uint64_t *keys;
} Pending;

struct ImageFeed {
    ImageLoader *loader;
    Executor *executor;
    Tensor pixels;
    ImageSink sink;

    Pending pending[IMAGE_REQUESTS]; /* the oldest first */
    int pending_count;

    int32_t tokens;                                      /* of an image */
    int32_t *positions, *examples, *spans, *target_rows; /* as in a full Batch */
};

static Status upload_slice(void *context, const void *slice, int64_t offset_bytes, int64_t bytes)
{
    const ImageFeed *feed = context;
    executor_upload_bytes(feed->executor, feed->pixels, offset_bytes, bytes, slice);
    return STATUS_OK;
}

static void lay_out_tokens(ImageFeed *feed, int64_t images, int32_t tokens)
{
    feed->tokens = tokens;
    feed->positions = host_zeroed(images * tokens, sizeof(int32_t));
    feed->examples = host_zeroed(images * tokens, sizeof(int32_t));
    feed->spans = host_zeroed(2 * images, sizeof(int32_t));
    feed->target_rows = host_zeroed(images, sizeof(int32_t));
    for (int64_t i = 0; i < images * tokens; i++)
        feed->positions[i] = (int32_t)(i % tokens);
    for (int32_t i = 0; i < images; i++) {
        feed->spans[2 * i] = feed->target_rows[i] = i * tokens;
        feed->spans[2 * i + 1] = (i + 1) * tokens;
    }
}

Status image_feed_open(const ImageLoaderOptions *options, const Model *model, Executor *executor,
                       const Reporter *reporter, ImageFeed **opened)
{
    ImageFeed *feed = *opened = host_zeroed(1, sizeof *feed);
    feed->executor = executor;
    feed->pixels = model->inputs[INPUT_PIXELS];
    executor_reserve_upload(executor, feed->pixels);
    feed->sink =
        (ImageSink){model->recipe.dtype, upload_slice, feed, host_zeroed(options->batch_size, sizeof(bool))};
    for (int i = 0; i < IMAGE_REQUESTS; i++) {
        feed->pending[i].images = host_zeroed(options->batch_size, sizeof(int32_t));
        feed->pending[i].keys = host_zeroed(options->batch_size, sizeof(uint64_t));
    }
    lay_out_tokens(feed, options->batch_size, model->config->image.tokens);
    return image_loader_open(options, reporter, &feed->loader);
}

void image_feed_close(ImageFeed *feed)
{
    if (!feed)
        return;
    image_loader_close(feed->loader);
    free(feed->sink.undecoded);
    for (int i = 0; i < IMAGE_REQUESTS; i++) {
        free(feed->pending[i].images);
        free(feed->pending[i].keys);
    }
    free(feed->positions);
    free(feed->examples);
    free(feed->spans);
    free(feed->target_rows);
    free(feed);
}

Batch image_feed_tokens(ImageFeed *feed, const Batch *batch)
{
    int32_t tokens = batch->sequences * feed->tokens;
    for (int32_t i = 0; i < tokens; i++)
        feed->examples[i] = batch->examples[i / feed->tokens];
    return (Batch){.tokens = tokens,
                   .sequences = batch->sequences,
                   .targets = batch->targets,
                   .positions = feed->positions,
                   .examples = feed->examples,
                   .spans = feed->spans,
                   .target_rows = feed->target_rows,
                   .target_ids = batch->target_ids};
}

static uint64_t augment_key(Pictures p, int32_t index)
{
    return random_fold_text(random_token_key(p.seed, p.step, p.batch->examples[index], 0), "augment");
}

static bool asks_for(const ImageRequest *request, Pictures p)
{
    bool same = request->set == p.set && request->count == p.batch->sequences &&
                request->augmentation.crop == p.augmentation.crop &&
                request->augmentation.flip == p.augmentation.flip;
    for (int32_t i = 0; same && i < p.batch->sequences; i++)
        same = request->images[i] == p.batch->ids[i] && request->keys[i] == augment_key(p, i);
    return same;
}

void image_feed_expect(ImageFeed *feed, Pictures pictures)
{
    assert(feed->pending_count < IMAGE_REQUESTS);
    Pending *next = &feed->pending[feed->pending_count++];
    for (int32_t i = 0; i < pictures.batch->sequences; i++) {
        next->images[i] = pictures.batch->ids[i];
        next->keys[i] = augment_key(pictures, i);
    }
    next->request = (ImageRequest){pictures.set, pictures.batch->sequences, next->images, next->keys,
                                   pictures.augmentation};
    image_loader_request(feed->loader, &next->request);
}

void image_feed_begin(ImageFeed *feed, Pictures pictures)
{
    if (feed->pending_count == 1 && asks_for(&feed->pending[0].request, pictures))
        return;
    image_loader_cancel(feed->loader);
    feed->pending_count = 0;
    image_feed_expect(feed, pictures);
}

Status image_feed_upload(ImageFeed *feed)
{
    static_assert(IMAGE_REQUESTS == 2, "one is uploaded while the next is decoded");
    Pending oldest = feed->pending[0];
    feed->pending[0] = feed->pending[1];
    feed->pending[1] = oldest;
    feed->pending_count--;
    return image_loader_collect(feed->loader, &feed->sink);
}

bool image_feed_undecoded(const ImageFeed *feed, int32_t index)
{
    return feed->sink.undecoded[index];
}
