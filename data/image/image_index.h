/* The inside of an ImageSet, for those that fill it and for the loader. */
#pragma once

#include "data/formats/location.h"
#include "data/image/image_file.h"
#include "data/image/image_set.h"
#include "data/temp_file.h"

typedef struct {
    ImageFile file; /* file_bytes is 0 for an image from a pack: an IDX or CIFAR file */
    int32_t class_number;
    int32_t stored_bytes; /* its path, a packed image's pixels or a row's file lie in the set's `contents` */
    int64_t stored_at;
    enum { STORED_PATH, STORED_PIXELS, STORED_FILE } kind;
    int32_t pack;   /* unless it has a path: the pack that it came from, */
    int64_t number; /* and its place there */
} ImageEntry;

struct ImageSet {
    TempFile *entries, *contents;
    int32_t count;
    int64_t skipped;
    int32_t decoded; /* by the scan */
    struct {
        int32_t count, first;
    } looks[LOOK_COUNT]; /* of those */
    StringList classes;
    bool numbers_classes; /* its files give them their order */
    StringList packs;
    int32_t pack_start; /* the first image of the last */
    ImageShape shape;   /* upright; the height is 0 once two differ */
    int64_t max_decode_bytes, total_decode_bytes;
    uint32_t fingerprint;
};

/* Scans a file, and decodes it if the set is still small. index_skip() counts and notes such a failure. */
Status index_check_file(ImageSet *set, const char *path, ImageFile *file, bool *is_image);
void index_skip(ImageSet *set, const Reporter *reporter);

/* `place` is the file's path within the set. */
Status index_add_file(ImageSet *set, const char *path, const char *place, const ImageFile *file,
                      int32_t class_number);

/* The images added after a pack come from it. */
void index_add_pack(ImageSet *set, const char *path);
Status index_add_pixels(ImageSet *set, const uint8_t *pixels, ImageShape shape, int32_t class_number);

/* An image's file, from the row `at` of a table, which counts as a pack. It is checked, and skipped if need
 * be. */
Status index_add_encoded(ImageSet *set, Span bytes, const Location *at, int32_t class_number);

/* `source` is the file or folder that gives the name. */
Status index_add_class(ImageSet *set, const char *name, const char *source);

/* Once the set is open, any thread may call these. Release the pixels with free(). */
Status index_entry(const ImageSet *set, int32_t image, ImageEntry *entry);
Status index_decode(const ImageSet *set, const ImageEntry *entry, uint8_t **pixels, Look *look);

/* ---- image_packs.c: files that hold many small images with their classes ---- */

/* A path names one such pack, or a folder of them. */
typedef struct {
    /* The first file of a part; false if `path` has no such part in this format. */
    bool (*find)(const char *path, ImagePart part, Path *file);

    /* Adds that file's images, and with `whole_part` those of the files that continue it. */
    Status (*add)(ImageSet *set, const char *file, bool whole_part, bool labelled);
} PackFormat;

extern const PackFormat idx_format, cifar_format;

/* ---- image_tables.c: Parquet files, or a folder of them ---- */

bool tables_lie_at(const char *path);
bool tables_find_part(const char *path, ImagePart part, Path *file); /* its first file */
Status tables_add_part(ImageSet *set, const char *path, const ImageChoice *choice, const Reporter *reporter);

/* ---- image_folders.c ---- */

Status folders_add_part(ImageSet *set, const char *path, const ImageChoice *choice, const Reporter *reporter);

/* A file, or all the images under a folder, without classes. */
Status folders_add_unlabelled(ImageSet *set, const char *path, const Reporter *reporter);

/* ---- folder_parts.c: tells a set's splits, such as train/ and val/, from its classes ---- */

/* The folder of class folders that holds a part of `path`; false if it has no such part. */
bool folders_find_part(const char *path, ImagePart part, Path *folder);

/* Notes the folders beside `training` that a user may expect to be used, and why they are not. */
Status note_unused_folders(const char *path, const char *training, const Reporter *reporter);

bool is_training_name(const char *name);
bool is_held_out_name(const char *name);
bool holds_folders(const char *folder);
bool lies_in(const char *path, const char *folder); /* or is it; by their spelling */

/* Whether `root`'s folder `name` holds no image of its own, and a folder named like a class beside it. */
bool holds_siblings(const char *root, const char *name);

/* Whether each folder in `path` holds no image of its own, and shares a folder's name with the first. */
bool folders_repeat_inside(const char *path);

/* ---- metadata.c: labels from a metadata.csv or metadata.jsonl, as datasets' imagefolder has them ---- */

bool metadata_find(const char *folder, Path *file);

typedef struct {
    const char *image;         /* its path */
    const char *label, *split; /* empty where the row has none */
} MetadataRow;

typedef Status (*MetadataVisit)(void *context, MetadataRow row);

/* Visits each row of such a file, and sets `labelled`. A file with no column of file names or none of labels
 * gets a warning instead. Only the encoding and the layout of `options` are read. */
Status metadata_read(const char *file, const DatasetOptions *options, const Reporter *reporter,
                     MetadataVisit visit, void *context, bool *labelled);
