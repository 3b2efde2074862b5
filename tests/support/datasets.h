/* A dataset of one file or folder. It needs no cmocka, so the fuzz targets use it too. */
#pragma once

#include "data/dataset/dataset.h"

static inline Status dataset_open(const char *path, const DatasetOptions *options, const Reporter *reporter,
                                  Dataset **dataset)
{
    StringList paths = {0};
    string_list_add(&paths, path);
    Status status = dataset_open_all(&paths, options, reporter, dataset);
    string_list_free(&paths);
    return status;
}
