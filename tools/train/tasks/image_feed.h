/* Turns the image numbers of a batch into pixels on the device, through the image loader. */
#pragma once

#include "data/dataset/batches.h"
#include "data/image/image_loader.h"
#include "engine/executor.h"
#include "models/model.h"

typedef struct ImageFeed ImageFeed;

/* A batch's pictures. */
typedef struct {
    const ImageSet *set;
    const Batch *batch;
    Augmentation augmentation; /* keyed by these two and the example */
    uint64_t seed;
    int64_t step;
} Pictures;

/* Close the feed before any set that it has read. */
Status image_feed_open(const ImageLoaderOptions *options, const Model *model, Executor *executor,
                       const Reporter *reporter, ImageFeed **opened);
void image_feed_close(ImageFeed *feed); /* null is fine */

/* The batch as the model sees it, with each image's one token spread over its patches. It has no ids or
 * types, and lasts until the next call. */
Batch image_feed_tokens(ImageFeed *feed, const Batch *batch);

/* A batch takes these in order. The first starts decoding its pictures, unless they were expected. The second
 * is optional, and queues those that are likely to follow: a wrong guess costs only time. */
void image_feed_begin(ImageFeed *feed, Pictures pictures);
void image_feed_expect(ImageFeed *feed, Pictures pictures);
Status image_feed_upload(ImageFeed *feed);

/* Whether that image of the last upload could not be decoded, and went as plain grey. */
bool image_feed_undecoded(const ImageFeed *feed, int32_t index);
