/* A model's weights. An input of one part is model.safetensors; one of more is the index, then the shards "a"
 * and "b". */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "data/json.h"
#include "data/weights/weight_files.h"
#include "tests/fuzz/frame/fuzz.h"

#define INDEX_FILE "model.safetensors.index.json"

/* Of a tensor that heft can read. An empty one may have other sides of any size. */
static int64_t count_elements(const StoredTensor *tensor)
{
    uint64_t elements = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        elements *= (uint64_t)tensor->shape[axis];
    return (int64_t)elements;
}

static void check_tensor(const StoredTensor *tensor)
{
    REQUIRE(tensor->rank >= 0 && tensor->rank <= STORED_MAX_RANK && tensor->dtype_name);
    for (int axis = 0; axis < tensor->rank; axis++)
        REQUIRE(tensor->shape[axis] >= 0);
    char *real = realpath(tensor->path, NULL), *folder = realpath(fuzz_folder(), NULL);
    REQUIRE(real && folder && text_starts_with(real, folder));
    free(real);
    free(folder);

    uint64_t element;
    if (tensor->dtype == DTYPE_NONE) {
        REQUIRE(!ACCEPTS(stored_read(tensor, 0, 0, &element)));
        return;
    }
    int64_t elements = count_elements(tensor), some = MIN(elements, 1);
    REQUIRE(tensor->offset > 8);
    if (tensor->packed) { /* a scale may be damaged */
        REQUIRE(ACCEPTS(stored_read(tensor, elements - 1, 1, &element)) || strstr(status_message(), "scale"));
        return;
    }
    REQUIRE(tensor->offset + dtype_bytes(tensor->dtype, elements) <= file_bytes(tensor->path));
    REQUIRE(ACCEPTS(stored_read(tensor, 0, some, &element)));
    REQUIRE(ACCEPTS(stored_read(tensor, elements - some, some, &element)));
}

static void check_apart(const StoredTensor *a, const StoredTensor *b)
{
    if (a->descriptor != b->descriptor || a->dtype == DTYPE_NONE || b->dtype == DTYPE_NONE || a->packed ||
        b->packed)
        return;
    REQUIRE(a->offset + dtype_bytes(a->dtype, count_elements(a)) <= b->offset ||
            b->offset + dtype_bytes(b->dtype, count_elements(b)) <= a->offset);
}

static void check_files(const WeightFiles *files)
{
    for (int i = 0; i < weight_files_count(files); i++) {
        const StoredTensor *tensor = weight_files_at(files, i);
        REQUIRE(weight_files_find(files, tensor->name) == tensor);
        check_tensor(tensor);
        for (int j = 0; j < i; j++)
            check_apart(tensor, weight_files_at(files, j));
    }
    const char *format = weight_files_metadata(files, "format");
    REQUIRE(!format || text_is_utf8(format));
}

/* The tensors are exactly those of the index, each from the shard that it names. */
static void check_index(const WeightFiles *files)
{
    for (int i = 0; i < weight_files_count(files); i++)
        if (weight_files_at(files, i)->packed) /* its parts are not listed */
            return;
    json_t *index, *shard;
    REQUIRE(ACCEPTS(json_read_object(weight_files_path(files), &index)));
    json_t *map = json_object_get(index, "weight_map");
    REQUIRE(json_object_size(map) == (size_t)weight_files_count(files));
    const char *name;
    json_object_foreach (map, name, shard)
        REQUIRE(same_file(weight_files_find(files, name)->path,
                          path_join(fuzz_folder(), json_string_value(shard)).text));
    json_decref(index);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    FuzzBytes rest = {data, size}, first = fuzz_next_part(&rest);
    bool sharded = rest.size > 0;
    Path entry = sharded ? fuzz_file(INDEX_FILE, first) : fuzz_tensor_file("model.safetensors", first);
    if (sharded) {
        fuzz_tensor_file("a", fuzz_next_part(&rest));
        fuzz_tensor_file("b", rest);
    }
    WeightFiles *files;
    if (ACCEPTS(weight_files_open(fuzz_folder(), NULL, &files))) {
        check_files(files);
        if (sharded)
            check_index(files);
        weight_files_close(files);
    } else {
        REQUIRE(strstr(status_message(), fuzz_folder()));
    }
    unlink(entry.text);
    unlink(path_join(fuzz_folder(), "a").text);
    unlink(path_join(fuzz_folder(), "b").text);
    return 0;
}
