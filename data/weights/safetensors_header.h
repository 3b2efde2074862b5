/* The header of a safetensors file: its length in 8 bytes, then JSON that places each tensor in the rest. */
#pragma once

#include <jansson.h>

#include "data/weights/safetensors.h"

struct Safetensors {
    char *path;
    int descriptor;
    int64_t size;   /* of the whole file */
    json_t *header; /* owns the tensors' names */
    StoredTensor *tensors;
    int count;
};

/* Given a file's path, descriptor and size, fills in the rest. Tensors come in their bytes' order. */
Status safetensors_read_header(Safetensors *file, JsonSize *headers);

/* Given a file's path and descriptor, fills in the rest for `tensors` and writes the header. */
Status safetensors_write_header(Safetensors *file, const StoredTensor *tensors, int count, json_t *metadata);
