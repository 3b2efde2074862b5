/* Decodes, resizes and augments micro-batches on threads, ahead of the step. An image's values are a pure
 * function of its file, the settings and its key. Call these functions from one thread. */
#pragma once

#include "data/image/image_set.h"
#include "engine/base/dtype.h"

#define IMAGE_REQUESTS 2 /* how many may be outstanding */

typedef struct ImageLoader ImageLoader;

typedef struct {
    Preprocess preprocess;
    int32_t batch_size; /* the most images in a request */
    int threads;        /* at least 1 */

    /* What the pictures being decoded may take together; a thread waits for its turn. Give the largest
     * image_set_decode_bytes() of the sets to be read, or 0 with no data: each thread then has room for a
     * picture of the input's size. */
    int64_t decode_bytes;

    /* For a GPU, which takes thousands of images a second: hand over larger slices, and let each thread's
     * heap keep its blocks, since mapping them afresh stalls all threads. image_loader_host_bytes() leaves
     * those out. */
    bool for_gpu;
} ImageLoaderOptions;

typedef struct {
    bool crop, flip;
} Augmentation;

/* Whether the set's images are so small that a random crop only shifts them. */
bool image_set_is_shifted(const ImageSet *set);

typedef struct {
    const ImageSet *set; /* must stay open until the request is collected or cancelled */
    int32_t count;       /* may be zero */
    const int32_t *images;
    const uint64_t *keys; /* [count] of each image's augmentation; may be null if there is none */
    Augmentation augmentation;
} ImageRequest;

/* Where a batch goes: [count x height x width, channels] in `dtype`, a slice at a time and in order. */
typedef struct {
    Dtype dtype;
    Status (*take)(void *context, const void *slice, int64_t offset_bytes, int64_t bytes);
    void *context;
    bool *undecoded; /* [count], or null: see image_loader_collect() */
} ImageSink;

/* The host memory that such a loader holds at its peak. */
int64_t image_loader_host_bytes(const ImageLoaderOptions *options);

/* `reporter` may be null, and must outlive the loader. */
Status image_loader_open(const ImageLoaderOptions *options, const Reporter *reporter, ImageLoader **loader);
void image_loader_close(ImageLoader *loader); /* null is fine, and so are outstanding requests */

/* Returns at once. The arrays are copied. */
void image_loader_request(ImageLoader *loader, const ImageRequest *request);

/* Waits for the oldest request and hands it over. It fails if a file of a set with classes is gone or has
 * changed. Any other image that cannot be decoded gets one warning, is flagged in `undecoded` and is given as
 * plain grey, unless there are many. */
Status image_loader_collect(ImageLoader *loader, const ImageSink *sink);

/* Drops every outstanding request. */
void image_loader_cancel(ImageLoader *loader);
