/* Numbered images with their classes: class folders, IDX files, CIFAR's binary files, Parquet, or a list of
 * files. The index is in a temporary file, so memory does not grow with their number. docs/classify.md has
 * the layouts. */
#pragma once

#include "data/dataset/dataset.h"
#include "data/image/preprocess.h"

#define NO_IMAGE_CLASS (-1)

typedef struct ImageSet ImageSet;

typedef enum {
    IMAGES_MAIN,    /* train/ or the training files where the path has parts; else all that it names */
    IMAGES_HELD_OUT /* val/, valid/, validation/ or test/; t10k; test_batch.bin */
} ImagePart;

/* It is cheap: it goes by names. */
bool image_set_has_held_out(const char *path);

/* The folder or the first file of a part. False if there is none, or if `path` is itself the main part. */
bool image_set_find_part(const char *path, ImagePart part, Path *found);

typedef struct {
    ImagePart part;
    bool for_training;        /* so whatever is named as held out stays out */
    const char *held_out;     /* a folder that stays out too, or null */
    DatasetOptions table;     /* the encoding and the layout of a metadata file */
    const StringList *tables; /* several Parquet files to read in place of the path; or null */
} ImageChoice;

bool image_set_are_tables(const StringList *paths); /* whether all are Parquet files, by their names */

/* Scans every file. Unreadable ones are skipped, with a warning; it fails if none is left. */
Status image_set_open(const char *path, const ImageChoice *choice, const Reporter *reporter, ImageSet **set);

/* The same without classes: the files in the order given, and all the images under each folder. */
Status image_set_open_list(const char *const *paths, int count, const Reporter *reporter, ImageSet **set);

void image_set_close(ImageSet *set); /* null is fine */

int32_t image_set_count(const ImageSet *set);
int64_t image_set_skipped(const ImageSet *set); /* unreadable files */

/* Folders' names in byte order, or labels as they come; IDX, CIFAR and Parquet's class names keep their
 * files' numbering. Each part has its own list, so match parts by name. The names are UTF-8 and last as long
 * as the set. */
int32_t image_set_class_count(const ImageSet *set);
const char *const *image_set_class_names(const ImageSet *set);
bool image_set_numbers_classes(const ImageSet *set); /* whether its files give that order */

Status image_set_class(const ImageSet *set, int32_t image, int32_t *class_number);

/* A file's path, or "FILE#NUMBER", from 0, for an image in an IDX, CIFAR or Parquet file. */
Status image_set_name(const ImageSet *set, int32_t image, Path *name);

/* Whether all the images have one height and width. If so `shape` has them, and 1 channel if all are grey. */
bool image_set_native_shape(const ImageSet *set, ImageShape *shape);

/* Of the classes, and each image's class, place in the set and size or pixels: not of where the set lies.
 * Checkpoints hold it, so its definition is fixed. */
uint32_t image_set_fingerprint(const ImageSet *set);

/* The memory to allow `threads` for decoding: enough for the largest image, or for a usual one each. */
int64_t image_set_decode_bytes(const ImageSet *set, int threads);
