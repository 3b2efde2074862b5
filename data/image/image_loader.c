#include "data/image/image_loader.h"

#include <assert.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>

#include "data/image/image_index.h"
#include "data/image/picture.h"

#define SLICE_VALUES (48 * KIB)  /* normalised at a time: whole pixels */
#define THREAD_BYTES (256 * KIB) /* a thread's stack, and the small blocks that its heap keeps */
#define LARGE_BLOCK_BYTES (128 * 1024)
#define GPU_SLICE_VALUES (8 * SLICE_VALUES)
#define GPU_BLOCK_BYTES (16 * 1024 * 1024)
#define SMALL_SIDE 96 /* images that share a size up to this are shifted, not cropped */
#define GREY 128

/* How many of a set's images may fail to decode: a hundredth, within these bounds, and never over half. */
#define MIN_FAILURES 8
#define MAX_FAILURES 1000

typedef struct {
    int32_t image;
    uint64_t key;
    char *failure; /* why it could not be decoded, or null */
    Look look;
} Item;

typedef struct {
    const ImageSet *set;
    Framing framing;
    bool flip;
    int32_t count, started, finished;
    Item *items;
    uint8_t *pixels; /* [batch_size, height, width, channels] */
} Slot;

typedef struct {
    const ImageSet *set;
    int32_t image;
} Failure;

struct ImageLoader {
    ImageLoaderOptions options;
    const Reporter *reporter;
    ARRAY(pthread_t) threads;
    ARRAY(Failure) failures;
    void *slice;

    pthread_mutex_t lock; /* guards the rest, but an item and its pixels belong to the thread that took it */
    pthread_cond_t work_came, work_finished, memory_freed;
    Slot slots[IMAGE_REQUESTS]; /* a ring */
    int oldest, outstanding;
    int64_t decoding_bytes;
    bool closing;
};

static int64_t slot_bytes(const ImageLoaderOptions *options)
{
    return options->batch_size * image_shape_values(options->preprocess.shape);
}

static int64_t slice_values(const ImageLoaderOptions *options)
{
    return options->for_gpu ? GPU_SLICE_VALUES : SLICE_VALUES;
}

static int thread_count(const ImageLoaderOptions *options)
{
    return (int)MIN(options->threads, (int64_t)IMAGE_REQUESTS * options->batch_size);
}

static int64_t decode_budget(const ImageLoaderOptions *options)
{
    int64_t input_sized =
        2 * image_shape_values(options->preprocess.shape) + KIB; /* a raw file, and its pixels */
    return options->decode_bytes ? options->decode_bytes : thread_count(options) * input_sized;
}

int64_t image_loader_host_bytes(const ImageLoaderOptions *options)
{
    return IMAGE_REQUESTS * (slot_bytes(options) + options->batch_size * (int64_t)sizeof(Item)) +
           slice_values(options) * (int64_t)sizeof(float) + thread_count(options) * THREAD_BYTES +
           decode_budget(options);
}

/* A picture that is decoded alone may take any amount. */
static void reserve_memory(ImageLoader *loader, int64_t bytes)
{
    pthread_mutex_lock(&loader->lock);
    while (loader->decoding_bytes > 0 && loader->decoding_bytes + bytes > decode_budget(&loader->options))
        pthread_cond_wait(&loader->memory_freed, &loader->lock);
    loader->decoding_bytes += bytes;
    pthread_mutex_unlock(&loader->lock);
}

static void release_memory(ImageLoader *loader, int64_t bytes)
{
    pthread_mutex_lock(&loader->lock);
    loader->decoding_bytes -= bytes;
    pthread_cond_broadcast(&loader->memory_freed);
    pthread_mutex_unlock(&loader->lock);
}

static Status load_image(ImageLoader *loader, const Slot *slot, Item *item, uint8_t *out)
{
    const Preprocess *preprocess = &loader->options.preprocess;
    ImageEntry entry;
    TRY(index_entry(slot->set, item->image, &entry));
    reserve_memory(loader, entry.file.decode_bytes);
    uint8_t *pixels;
    Status status = index_decode(slot->set, &entry, &pixels, &item->look);
    if (status == STATUS_OK) {
        ImageShape shape = entry.file.shape;
        if (shape.channels > preprocess->shape.channels) {
            shape.channels = 1;
            pixels_to_grey(pixels, image_shape_values(shape));
        }
        Picture picture = picture_upright(picture_of(pixels, shape), entry.file.orientation);
        frame_picture(picture, preprocess, slot->framing, slot->flip, item->key, out);
        free(pixels);
    }
    release_memory(loader, entry.file.decode_bytes);
    return status;
}

static void load_item(ImageLoader *loader, const Slot *slot, int32_t index)
{
    int64_t bytes = image_shape_values(loader->options.preprocess.shape);
    uint8_t *out = slot->pixels + index * bytes;
    if (load_image(loader, slot, &slot->items[index], out) != STATUS_OK) {
        slot->items[index].failure = text_copy(status_message());
        memset(out, GREY, bytes);
    }
}

static Slot *slot_at(ImageLoader *loader, int age)
{
    return &loader->slots[(loader->oldest + age) % IMAGE_REQUESTS];
}

static Slot *slot_with_work(ImageLoader *loader)
{
    for (int age = 0; age < loader->outstanding; age++)
        if (slot_at(loader, age)->started < slot_at(loader, age)->count)
            return slot_at(loader, age);
    return NULL;
}

static void *work(void *argument)
{
    ImageLoader *loader = argument;
    pthread_mutex_lock(&loader->lock);
    while (!loader->closing) {
        Slot *slot = slot_with_work(loader);
        if (!slot) {
            pthread_cond_wait(&loader->work_came, &loader->lock);
            continue;
        }
        int32_t index = slot->started++;
        pthread_mutex_unlock(&loader->lock);
        load_item(loader, slot, index);
        pthread_mutex_lock(&loader->lock);
        if (++slot->finished == slot->count)
            pthread_cond_signal(&loader->work_finished);
    }
    pthread_mutex_unlock(&loader->lock);
    return NULL;
}

/* The threads block every signal, so that the program's handlers run on its own. */
static Status start_threads(ImageLoader *loader)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = 0;
    while (!error && loader->threads.count < thread_count(&loader->options)) {
        pthread_t thread;
        error = pthread_create(&thread, NULL, work, loader);
        if (!error)
            ARRAY_PUSH(&loader->threads, thread);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error ? FAIL("cannot start a thread to decode images: %s; try fewer --threads", strerror(error))
                 : STATUS_OK;
}

Status image_loader_open(const ImageLoaderOptions *options, const Reporter *reporter, ImageLoader **loader)
{
    assert(options->threads >= 1 && options->batch_size >= 1);
    /* Left to itself glibc raises both limits, and each thread's heap then keeps its largest picture. */
    int kept_bytes = options->for_gpu ? GPU_BLOCK_BYTES : LARGE_BLOCK_BYTES;
    mallopt(M_MMAP_THRESHOLD, kept_bytes);
    mallopt(M_TRIM_THRESHOLD, kept_bytes);

    ImageLoader *made = host_zeroed(1, sizeof *made);
    *made = (ImageLoader){.options = *options,
                          .reporter = reporter,
                          .slice = host_resize(NULL, slice_values(options), sizeof(float)),
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .work_came = PTHREAD_COND_INITIALIZER,
                          .work_finished = PTHREAD_COND_INITIALIZER,
                          .memory_freed = PTHREAD_COND_INITIALIZER};
    for (int i = 0; i < IMAGE_REQUESTS; i++) {
        made->slots[i].items = host_zeroed(options->batch_size, sizeof(Item));
        made->slots[i].pixels = host_resize(NULL, slot_bytes(options), 1);
    }
    Status status = start_threads(made);
    if (status == STATUS_OK)
        *loader = made;
    else
        image_loader_close(made);
    return status;
}

void image_loader_close(ImageLoader *loader)
{
    if (!loader)
        return;
    image_loader_cancel(loader);
    pthread_mutex_lock(&loader->lock);
    loader->closing = true;
    pthread_cond_broadcast(&loader->work_came);
    pthread_mutex_unlock(&loader->lock);
    for (int64_t i = 0; i < loader->threads.count; i++)
        pthread_join(loader->threads.items[i], NULL);
    for (int i = 0; i < IMAGE_REQUESTS; i++) {
        free(loader->slots[i].items);
        free(loader->slots[i].pixels);
    }
    free(loader->threads.items);
    free(loader->failures.items);
    free(loader->slice);
    free(loader);
}

bool image_set_is_shifted(const ImageSet *set)
{
    ImageShape shape;
    return image_set_native_shape(set, &shape) && MAX(shape.height, shape.width) <= SMALL_SIDE;
}

void image_loader_request(ImageLoader *loader, const ImageRequest *request)
{
    assert(loader->outstanding < IMAGE_REQUESTS && request->count <= loader->options.batch_size);
    pthread_mutex_lock(&loader->lock);
    Slot *slot = slot_at(loader, loader->outstanding++);
    slot->set = request->set;
    slot->framing = !request->augmentation.crop          ? FRAMING_CENTRE
                    : image_set_is_shifted(request->set) ? FRAMING_SHIFT
                                                         : FRAMING_CROP;
    slot->flip = request->augmentation.flip;
    slot->count = request->count;
    slot->started = slot->finished = 0;
    for (int32_t i = 0; i < request->count; i++)
        slot->items[i] = (Item){request->images[i], request->keys ? request->keys[i] : 0};
    pthread_mutex_unlock(&loader->lock);
    pthread_cond_broadcast(&loader->work_came);
}

/* Waits for the oldest request, and takes it from the threads. It stays intact until the next is made. */
static Slot *take_oldest(ImageLoader *loader)
{
    assert(loader->outstanding > 0);
    pthread_mutex_lock(&loader->lock);
    Slot *slot = slot_at(loader, 0);
    while (slot->finished < slot->count)
        pthread_cond_wait(&loader->work_finished, &loader->lock);
    loader->oldest = (loader->oldest + 1) % IMAGE_REQUESTS;
    loader->outstanding--;
    pthread_mutex_unlock(&loader->lock);
    return slot;
}

static void free_messages(Slot *slot)
{
    for (int32_t i = 0; i < slot->count; i++)
        free(slot->items[i].failure);
}

void image_loader_cancel(ImageLoader *loader)
{
    pthread_mutex_lock(&loader->lock);
    for (int age = 0; age < loader->outstanding; age++)
        slot_at(loader, age)->count = slot_at(loader, age)->started;
    pthread_mutex_unlock(&loader->lock);
    while (loader->outstanding > 0)
        free_messages(take_oldest(loader));
}

static Status note_failure(ImageLoader *loader, const ImageSet *set, const Item *item)
{
    if (item->look != LOOK_DAMAGED && set->classes.count > 0)
        return FAIL("%s; put the data back as it was", item->failure);
    int32_t failed = 1;
    for (int64_t i = 0; i < loader->failures.count; i++) {
        const Failure *known = &loader->failures.items[i];
        if (known->set == set && known->image == item->image)
            return STATUS_OK;
        failed += known->set == set;
    }
    if (failed > MIN(MAX(set->count / 100, MIN_FAILURES), MAX_FAILURES) || failed > set->count / 2)
        return FAIL("%s; that makes %d of %d images, so check that the data is still in place, and fix or "
                    "remove such files",
                    item->failure, failed, set->count);
    ARRAY_PUSH(&loader->failures, (Failure){set, item->image});
    report_own_warning(loader->reporter, "%s; a grey picture stands in for it", item->failure);
    return STATUS_OK;
}

/* What each byte of each channel becomes, in the sink's dtype. */
typedef union {
    uint32_t wide[3 * 256];
    uint16_t narrow[3 * 256];
} Levels;

static void fill_levels(Levels *levels, const Preprocess *preprocess, Dtype dtype)
{
    float values[3 * 256];
    for (int channel = 0; channel < preprocess->shape.channels; channel++)
        for (int byte = 0; byte < 256; byte++)
            values[256 * channel + byte] = (float)((byte * preprocess->rescale - preprocess->mean[channel]) /
                                                   preprocess->deviation[channel]);
    dtype_from_floats(levels, dtype, values, 256 * (int64_t)preprocess->shape.channels);
}

/* Give it constants for `channels` and `wide`, so that a pixel's values are looked up side by side. */
static inline __attribute__((always_inline)) void look_up(void *restrict slice, const uint8_t *restrict bytes,
                                                          int64_t count, const Levels *levels, int channels,
                                                          bool wide)
{
    for (int64_t i = 0; i < count; i += channels)
#pragma GCC unroll 3
        for (int channel = 0; channel < channels; channel++)
            if (wide)
                ((uint32_t *)slice)[i + channel] = levels->wide[256 * channel + bytes[i + channel]];
            else
                ((uint16_t *)slice)[i + channel] = levels->narrow[256 * channel + bytes[i + channel]];
}

static Status hand_over(const ImageLoader *loader, const Slot *slot, const ImageSink *sink)
{
    const Preprocess *preprocess = &loader->options.preprocess;
    Levels levels;
    fill_levels(&levels, preprocess, sink->dtype);
    int32_t channels = preprocess->shape.channels;
    int64_t total = slot->count * image_shape_values(preprocess->shape), size = dtype_bytes(sink->dtype, 1);
    for (int64_t first = 0; first < total; first += slice_values(&loader->options)) {
        int64_t count = MIN(slice_values(&loader->options), total - first);
        if (channels == 3 && sink->dtype != DTYPE_F32) /* the case that has to keep up with a GPU */
            look_up(loader->slice, slot->pixels + first, count, &levels, 3, false);
        else
            look_up(loader->slice, slot->pixels + first, count, &levels, channels, sink->dtype == DTYPE_F32);
        TRY(sink->take(sink->context, loader->slice, first * size, count * size));
    }
    return STATUS_OK;
}

Status image_loader_collect(ImageLoader *loader, const ImageSink *sink)
{
    Slot *slot = take_oldest(loader);
    Status status = STATUS_OK;
    for (int32_t i = 0; i < slot->count && status == STATUS_OK; i++) {
        if (sink->undecoded)
            sink->undecoded[i] = slot->items[i].failure != NULL;
        if (slot->items[i].failure)
            status = note_failure(loader, slot->set, &slot->items[i]);
    }
    free_messages(slot);
    return status == STATUS_OK ? hand_over(loader, slot, sink) : status;
}
