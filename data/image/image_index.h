/* The inside of an ImageSet, for those that fill it and for the loader. */
#pragma once

#include "data/image/image_file.h"
#include "data/image/image_set.h"
#include "data/temp_file.h"
#include "engine/base/util.h"

typedef struct {
    ImageFile file; /* file_bytes is 0 for an image from a pack: an IDX or CIFAR file */
    int32_t class_number;
    int32_t stored_bytes; /* its path, or a packed image's pixels, lie in the set's `contents` */
    int64_t stored_at;
} ImageEntry;

typedef struct {
    char *path;
    int32_t first; /* the number of its first image */
} Pack;

struct ImageSet {
    TempFile *entries, *contents;
    int32_t count;
    int64_t skipped;
    int32_t decoded; /* by the scan */
    struct {
        int32_t count, first;
    } looks[LOOK_COUNT]; /* of those */
    ARRAY(char *) classes;
    ARRAY(Pack) packs;
    ImageShape shape; /* upright; the height is 0 once two differ */
    int64_t max_decode_bytes, total_decode_bytes;
    uint32_t fingerprint;
};

/* `place` is the file's path within the set. */
Status index_add_file(ImageSet *set, const char *path, const char *place, const ImageFile *file,
                      int32_t class_number);

/* The images added after a pack come from it. */
void index_add_pack(ImageSet *set, const char *path);
Status index_add_pixels(ImageSet *set, const uint8_t *pixels, ImageShape shape, int32_t class_number);

/* `source` is the file or folder that gives the name. */
Status index_add_class(ImageSet *set, const char *name, const char *source);

/* Once the set is open, any thread may call these. Release the pixels with free(). */
Status index_entry(const ImageSet *set, int32_t image, ImageEntry *entry);
Status index_decode(const ImageSet *set, const ImageEntry *entry, uint8_t **pixels, Look *look);
