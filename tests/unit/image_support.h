/* What the tests of images share: sets in the scratch folder, their notes, and their values. */
#pragma once

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "data/image/image_loader.h"
#include "tests/support/support.h"

static char notes[16384]; /* since the last set was opened, a line each */

static inline void keep_note(void *context, Message message)
{
    text_append(context, sizeof notes, "%s\n", message.text);
}

static const Reporter note_keeper = {.say = keep_note, .context = notes};

#define assert_noted(text)                                                                                   \
    do {                                                                                                     \
        if (!strstr(notes, text))                                                                            \
            fail_msg("no \"%s\" in:\n%s", text, notes);                                                      \
    } while (0)

static inline Path image_fixture(const char *name)
{
    return fixture_path(path_format("images/%s", name).text);
}

typedef struct {
    char *bytes;
    size_t size;
} Contents;

static inline Contents contents_of(Path path)
{
    Contents contents;
    assert_ok(file_read(path.text, 16 * MIB, &contents.bytes, &contents.size));
    return contents;
}

static inline Path scratch_bytes(const char *name, const void *bytes, size_t size)
{
    Path path = scratch_file(name, "");
    assert_ok(file_write(path.text, bytes, size));
    return path;
}

static inline Path scratch_copy(const char *name, const char *fixture)
{
    Path path = scratch_file(name, "");
    assert_ok(file_copy(image_fixture(fixture).text, path.text));
    return path;
}

static inline Status try_set(const char *name, ImagePart part, ImageSet **set)
{
    notes[0] = '\0';
    return image_set_open(scratch_path(name).text, &(ImageChoice){part, part == IMAGES_MAIN}, &note_keeper,
                          set);
}

static inline ImageSet *open_set(const char *name, ImagePart part)
{
    ImageSet *set = NULL;
    assert_ok(try_set(name, part, &set));
    return set;
}

static inline Status try_list(Path path, ImageSet **set)
{
    notes[0] = '\0';
    return image_set_open_list((const char *[]){path.text}, 1, &note_keeper, set);
}

static inline ImageSet *open_list(Path path)
{
    ImageSet *set = NULL;
    assert_ok(try_list(path, &set));
    return set;
}

/* Settings under which a value is its byte. */
static inline Preprocess as_bytes(ImageShape shape)
{
    Preprocess preprocess = preprocess_default(shape);
    preprocess.rescale = 1;
    for (int channel = 0; channel < 3; channel++) {
        preprocess.mean[channel] = 0;
        preprocess.deviation[channel] = 1;
    }
    return preprocess;
}

static inline Status copy_slice(void *context, const void *slice, int64_t offset, int64_t bytes)
{
    memcpy((char *)context + offset, slice, bytes);
    return STATUS_OK;
}

static inline ImageLoader *open_loader(Preprocess preprocess, int32_t batch_size, int threads)
{
    ImageLoader *loader = NULL;
    assert_ok(image_loader_open(&(ImageLoaderOptions){preprocess, batch_size, threads, MIB}, &note_keeper,
                                &loader));
    return loader;
}

/* One image's values, not augmented. Release them with free(). */
static inline float *values_of(const ImageSet *set, int32_t image, Preprocess preprocess)
{
    float *values = host_zeroed(image_shape_values(preprocess.shape), sizeof *values);
    ImageLoader *loader = open_loader(preprocess, 1, 1);
    image_loader_request(loader, &(ImageRequest){set, 1, &image});
    bool undecoded;
    assert_ok(image_loader_collect(loader, &(ImageSink){DTYPE_F32, copy_slice, values, &undecoded}));
    assert_false(undecoded);
    image_loader_close(loader);
    return values;
}

static inline float *values_of_file(Path path, Preprocess preprocess)
{
    ImageSet *set = open_list(path);
    float *values = values_of(set, 0, preprocess);
    image_set_close(set);
    return values;
}
