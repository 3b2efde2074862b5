/* Fills an ImageSet from files and folders. */
#pragma once

#include "data/image/image_index.h"

Status folders_add_part(ImageSet *set, const char *path, const ImageChoice *choice, const Reporter *reporter);

/* A file, or all the images under a folder, without classes. */
Status folders_add_unlabelled(ImageSet *set, const char *path, const Reporter *reporter);
