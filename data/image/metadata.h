/* The labels of a folder's images, from a metadata.csv or metadata.jsonl as datasets' imagefolder has them.
 */
#pragma once

#include "data/dataset/dataset.h"
#include "data/files.h"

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
