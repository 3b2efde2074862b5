#include "data/weights/fingerprint.h"

#include "data/checksum.h"
#include "engine/base/util.h"

enum { SAMPLES = 16, SAMPLE_ELEMENTS = 1024 }; /* adapters and checkpoints hold values that depend on these */

Status tensor_fingerprint(const StoredTensor *tensor, uint32_t *fingerprint)
{
    int64_t elements = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        elements *= tensor->shape[axis];
    int64_t stride = MAX(divide_up(elements, SAMPLES), SAMPLE_ELEMENTS);
    *fingerprint = 0;
    for (int64_t first = 0; first < elements; first += stride) {
        uint64_t sample[SAMPLE_ELEMENTS];
        int64_t count = MIN(SAMPLE_ELEMENTS, elements - first);
        TRY(stored_read(tensor, first, count, sample));
        *fingerprint = checksum_add(*fingerprint, sample, dtype_bytes(tensor->dtype, count));
    }
    return STATUS_OK;
}

Status weights_fingerprint(const WeightFiles *files, uint32_t *fingerprint)
{
    *fingerprint = 0;
    for (int i = 0; i < weight_files_count(files); i++) {
        const StoredTensor *tensor = weight_files_at(files, i);
        uint32_t own = 0;
        if (tensor->dtype == DTYPE_F32 || tensor->dtype == DTYPE_F16 || tensor->dtype == DTYPE_BF16)
            TRY(tensor_fingerprint(tensor, &own));
        *fingerprint += own;
    }
    return STATUS_OK;
}
