/* The safetensors format. Tensors are read and written in slices, never mapped. */
#pragma once

#include "data/json.h"
#include "engine/base/dtype.h"
#include "engine/base/util.h"

#define STORED_MAX_RANK 8

typedef struct Parting Parting; /* pieces.h */
typedef struct Packed Packed;   /* packed.h */

typedef struct StoredTensor {
    const char *name;
    Dtype dtype; /* DTYPE_NONE for one that heft does not compute with, such as BOOL or F8_E4M3 */
    int rank;
    int64_t shape[STORED_MAX_RANK];

    /* Filled in by the reader or the writer. */
    const char *dtype_name; /* as the file spells it */
    const char *path;
    int descriptor;
    int64_t offset; /* of the first element in the file */

    /* Where the file has the experts' matrices apart, and not this tensor of them all. */
    const Parting *parting;
    const struct StoredTensor *pieces; /* the reader's; a created file has them end to end */

    const Packed *packed; /* where the file has it in 4 bits, so that `offset` leads to no elements */
} StoredTensor;
typedef ARRAY(StoredTensor) StoredTensors;

void stored_sort(StoredTensors *tensors);                                       /* by name */
const StoredTensor *stored_find(const StoredTensors *sorted, const char *name); /* or null */

typedef struct Safetensors Safetensors;

/* Opens a file and checks its header against its size. The `headers` of a model's files count together
 * against the limits. */
Status safetensors_open(const char *path, JsonSize *headers, Safetensors **file);

/* Creates a file for `tensors` (name, dtype, rank and shape), to be filled by stored_write(). One of
 * DTYPE_NONE gives its dtype_name, and is left as zeros. One with a `parting` is listed as its pieces. */
Status safetensors_create(const char *path, const StoredTensor *tensors, int count, Safetensors **file);

/* The same, with an object of strings for the header's metadata, or null. */
Status safetensors_create_with(const char *path, const StoredTensor *tensors, int count, json_t *metadata,
                               Safetensors **file);

/* Flushes a created file to the disk. */
Status safetensors_finish(Safetensors *file);
void safetensors_close(Safetensors *file); /* null is fine */

const char *safetensors_metadata(const Safetensors *file, const char *key); /* or null */
int safetensors_count(const Safetensors *file);
const StoredTensor *safetensors_at(const Safetensors *file, int index); /* a created file keeps its order */

int64_t stored_elements(const StoredTensor *tensor);
int64_t
stored_bytes(const StoredTensor *tensor); /* by its dtype_name; -1 if they overflow or are not whole */

/* Elements `first` to `first + count` of a tensor, in its own dtype. */
Status stored_read(const StoredTensor *tensor, int64_t first, int64_t count, void *elements);
Status stored_write(const StoredTensor *tensor, int64_t first, int64_t count, const void *elements);

/* The same as floats, so that packed ones are not rounded. `spare` has room for as many. */
Status stored_read_floats(const StoredTensor *tensor, int64_t first, int64_t count, float *values,
                          void *spare);
