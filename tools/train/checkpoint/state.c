#include "tools/train/checkpoint/state.h"

#include <math.h>
#include <stdlib.h>

#include "data/weights/weight_files.h"

#define SLICE_ELEMENTS (128 * KIB)

typedef struct {
    Executor *executor;
    Tensor tensor;
    const StoredTensor *stored;
    const TensorInfo *info;
} Transfer;

typedef Status (*Move)(Transfer transfer, int64_t first, int64_t count, void *buffer);

/* The first tensor of the state after `tensor`, or NO_TENSOR. */
static Tensor next_state(const Graph *graph, Tensor tensor)
{
    while (++tensor < graph->tensors.count)
        if (graph_tensor(graph, tensor)->evolves && graph_tensor(graph, tensor)->rank == 0)
            return tensor;
    return NO_TENSOR;
}

#define EACH_STATE(tensor, graph)                                                                            \
    for (Tensor tensor = next_state(graph, NO_TENSOR); (tensor) != NO_TENSOR;                                \
         (tensor) = next_state(graph, tensor))

int64_t state_bytes(const Graph *graph)
{
    int64_t bytes = 0;
    EACH_STATE (tensor, graph)
        bytes += shape_bytes(graph_tensor(graph, tensor)->shape);
    return bytes;
}

static Status save_slice(Transfer t, int64_t first, int64_t count, void *buffer)
{
    TRY(executor_download(t.executor, t.tensor, first, count, buffer));
    return stored_write(t.stored, first, count, buffer);
}

static Status load_slice(Transfer t, int64_t first, int64_t count, void *buffer)
{
    TRY(stored_read(t.stored, first, count, buffer));
    executor_upload(t.executor, t.tensor, first, count, buffer);
    return STATUS_OK;
}

static Status each_slice(const Graph *graph, Transfer t, Move move)
{
    Shape shape = graph_tensor(graph, t.tensor)->shape;
    int64_t elements = shape_elements(shape);
    void *buffer = host_resize(NULL, dtype_bytes(shape.dtype, MIN(elements, SLICE_ELEMENTS)), 1);
    Status status = STATUS_OK;
    for (int64_t first = 0; status == STATUS_OK && first < elements; first += SLICE_ELEMENTS)
        status = move(t, first, MIN(SLICE_ELEMENTS, elements - first), buffer);
    free(buffer);
    return status;
}

static Status check_slice(Transfer t, int64_t first, int64_t count, void *buffer)
{
    TRY(executor_download(t.executor, t.tensor, first, count, buffer));
    Dtype dtype = t.info->shape.dtype;
    float values[1024];
    for (int64_t done = 0; done < count; done += COUNT_OF(values)) {
        int64_t some = MIN(COUNT_OF(values), count - done);
        dtype_to_floats(values, (char *)buffer + dtype_bytes(dtype, done), dtype, some);
        for (int64_t i = 0; i < some; i++)
            if (!isfinite(values[i]))
                return FAIL("%s is not finite", t.info->name);
    }
    return STATUS_OK;
}

Status state_check_finite(const Graph *graph, Executor *executor)
{
    for (Tensor tensor = 1; tensor < graph->tensors.count; tensor++) {
        const TensorInfo *info = graph_tensor(graph, tensor);
        Dtype dtype = info->shape.dtype;
        if (info->evolves && (dtype == DTYPE_F32 || dtype == DTYPE_BF16 || dtype == DTYPE_F16))
            TRY(each_slice(graph, (Transfer){executor, tensor, NULL, info}, check_slice));
    }
    return STATUS_OK;
}

static Status fill_file(const Graph *graph, Executor *executor, Safetensors *file)
{
    int written = 0;
    EACH_STATE (tensor, graph)
        TRY(each_slice(graph, (Transfer){executor, tensor, safetensors_at(file, written++)}, save_slice));
    return safetensors_finish(file);
}

Status state_save(const Graph *graph, Executor *executor, const char *path)
{
    ARRAY(StoredTensor) tensors = {0};
    EACH_STATE (tensor, graph) {
        const TensorInfo *info = graph_tensor(graph, tensor);
        ARRAY_PUSH(&tensors,
                   (StoredTensor){info->name, info->shape.dtype, 2, {info->shape.rows, info->shape.cols}});
    }
    Safetensors *file = NULL;
    Status status = safetensors_create(path, tensors.items, (int)tensors.count, &file);
    free(tensors.items);
    if (status == STATUS_OK)
        status = fill_file(graph, executor, file);
    safetensors_close(file);
    return status;
}

static bool has_shape(const StoredTensor *stored, Shape shape)
{
    return stored && stored->dtype == shape.dtype && stored->rank == 2 && stored->shape[0] == shape.rows &&
           stored->shape[1] == shape.cols;
}

static Status read_file(const Graph *graph, Executor *executor, const WeightFiles *file)
{
    int loaded = 0;
    EACH_STATE (tensor, graph) {
        const TensorInfo *info = graph_tensor(graph, tensor);
        const StoredTensor *stored = weight_files_find(file, info->name);
        if (!has_shape(stored, info->shape))
            return FAIL("%s: this run needs %s as %s [%lld, %lld], and it is %s; resume with the model and "
                        "options that saved it",
                        weight_files_path(file), info->name, dtype_name(info->shape.dtype),
                        (long long)info->shape.rows, (long long)info->shape.cols,
                        stored ? "otherwise" : "missing");
        TRY(each_slice(graph, (Transfer){executor, tensor, stored}, load_slice));
        loaded++;
    }
    if (loaded != weight_files_count(file))
        return FAIL("%s: it has %d tensors, and this run has a place for %d; resume with the model and "
                    "options that saved it",
                    weight_files_path(file), weight_files_count(file), loaded);
    return STATUS_OK;
}

Status state_load(const Graph *graph, Executor *executor, const char *path)
{
    WeightFiles *file;
    TRY(weight_files_open_one(path, &file));
    Status status = read_file(graph, executor, file);
    weight_files_close(file);
    return status;
}
