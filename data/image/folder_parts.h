/* Tells a set's parts, such as train/ and val/, from its classes. */
#pragma once

#include "data/image/image_set.h"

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
