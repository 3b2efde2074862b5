/* Packs: files that hold many small images with their classes. A path names one, or a folder of them. */
#pragma once

#include "data/image/image_index.h"

typedef struct {
    /* The first file of a part; false if `path` has no such part in this format. */
    bool (*find)(const char *path, ImagePart part, Path *file);

    /* Adds that file's images, and with `whole_part` those of the files that continue it. */
    Status (*add)(ImageSet *set, const char *file, bool whole_part, bool labelled);
} PackFormat;

extern const PackFormat idx_format, cifar_format;

/* Names the classes from `names_file` beside the pack, one a line; or, without that, by `count` numbers. */
Status pack_name_classes(ImageSet *set, const char *pack, const char *names_file, int32_t count);
