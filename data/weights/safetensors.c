#include "data/weights/safetensors.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "data/files.h"
#include "data/weights/safetensors_header.h"
#include "engine/base/util.h"

static Safetensors *wrap_descriptor(const char *path, int descriptor)
{
    Safetensors *file = host_zeroed(1, sizeof *file);
    file->path = text_copy(path);
    file->descriptor = descriptor;
    return file;
}

static Status keep_if_ok(Status status, Safetensors *opened, Safetensors **file)
{
    if (status == STATUS_OK)
        *file = opened;
    else
        safetensors_close(opened);
    return status;
}

Status safetensors_open(const char *path, JsonSize *headers, Safetensors **file)
{
    struct stat info;
    if (stat(path, &info) != 0)
        return FAIL("%s: cannot open it: %s", path, strerror(errno));
    if (!S_ISREG(info.st_mode))
        return FAIL("%s: not an ordinary file; name a .safetensors file", path);
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return FAIL("%s: cannot open it: %s", path, strerror(errno));

    Safetensors *opened = wrap_descriptor(path, descriptor);
    opened->size = info.st_size;
    return keep_if_ok(safetensors_read_header(opened, headers), opened, file);
}

Status safetensors_create(const char *path, const StoredTensor *tensors, int count, Safetensors **file)
{
    return safetensors_create_with(path, tensors, count, NULL, file);
}

Status safetensors_create_with(const char *path, const StoredTensor *tensors, int count, json_t *metadata,
                               Safetensors **file)
{
    int descriptor = open(path, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (descriptor < 0)
        return FAIL("%s: cannot write it: %s", path, strerror(errno));
    Safetensors *created = wrap_descriptor(path, descriptor);
    return keep_if_ok(safetensors_write_header(created, tensors, count, metadata), created, file);
}

Status safetensors_finish(Safetensors *file)
{
    /* The file gets its size only now, so that one abandoned on the way reads as truncated. */
    if (ftruncate(file->descriptor, file->size) != 0 || fsync(file->descriptor) != 0)
        return FAIL("%s: cannot write it: %s", file->path, strerror(errno));
    return STATUS_OK;
}

void safetensors_close(Safetensors *file)
{
    if (!file)
        return;
    close(file->descriptor);
    json_decref(file->header);
    free(file->tensors);
    free(file->path);
    free(file);
}

int safetensors_count(const Safetensors *file)
{
    return file->count;
}

const StoredTensor *safetensors_at(const Safetensors *file, int index)
{
    assert(index >= 0 && index < file->count);
    return &file->tensors[index];
}

/* Where a slice starts in the file. */
static int64_t slice_offset(const StoredTensor *tensor, int64_t first, int64_t count)
{
    int64_t elements = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        elements *= tensor->shape[axis];
    assert(first >= 0 && count >= 0 && count <= elements - first);
    return tensor->offset + dtype_bytes(tensor->dtype, first);
}

Status stored_read(const StoredTensor *tensor, int64_t first, int64_t count, void *elements)
{
    if (tensor->dtype == DTYPE_NONE)
        return FAIL(
            "%s: tensor %s is stored as %s, which heft does not read; use weights in F32, BF16 or F16",
            tensor->path, tensor->name, tensor->dtype_name);
    return read_at(tensor->descriptor, tensor->path, elements, dtype_bytes(tensor->dtype, count),
                   slice_offset(tensor, first, count));
}

Status stored_write(const StoredTensor *tensor, int64_t first, int64_t count, const void *elements)
{
    return write_at(tensor->descriptor, tensor->path, elements, dtype_bytes(tensor->dtype, count),
                    slice_offset(tensor, first, count));
}
