#include "data/weights/packed.h"

#include <float.h>
#include <stdlib.h>

#include "data/files.h"
#include "engine/base/quantised.h"

#define STATE ".quant_state.bitsandbytes__"
#define STATE_LIMIT 4096 /* bytes; a real one has under 200 */
#define DAMAGED "the weights are damaged, so download or save them again"
#define USE_ORIGINAL "use the model's 16-bit original, which --base-bits 4 quantises as it loads"
#define GROUP_ELEMENTS ((int64_t)SCALE_GROUP * QUANTISED_BLOCK)
#define NF4_ZEROS 0x77 /* two codes of the level 0 */

struct Packed {
    StoredTensor codes, scales; /* a scale is fp32, or else a code */
    bool nested;
    StoredTensor group_scales;
    float mean;
};

static Status read_bytes(const StoredTensor *part, int64_t offset, int64_t size, void *bytes)
{
    return read_at(part->descriptor, part->path, bytes, size, part->offset + offset);
}

/* ---- Joining the parts ---- */

static Status find_part(const StoredTensors *sorted, const StoredTensor *weight, const char *suffix,
                        Dtype dtype, int64_t count, StoredTensor *part)
{
    const StoredTensor *found = stored_find(sorted, path_format("%s%s", weight->name, suffix).text);
    if (!found)
        return FAIL("%s: the tensor %s%s is missing; " DAMAGED, weight->path, weight->name, suffix);
    if (found->packed || found->dtype != dtype || stored_bytes(found) != dtype_bytes(dtype, count))
        return FAIL("%s: %s should hold %lld values of %s; " DAMAGED, found->path, found->name,
                    (long long)count, dtype == DTYPE_F32 ? "F32" : "U8");
    *part = *found;
    return STATUS_OK;
}

/* The kernels have their own tables. PyTorch's versions differ in the last bit of a level. */
static Status check_levels(const StoredTensors *sorted, const StoredTensor *weight, const char *suffix,
                           const float *usual, int count)
{
    StoredTensor part;
    float levels[256];
    TRY(find_part(sorted, weight, suffix, DTYPE_F32, count, &part));
    TRY(read_bytes(&part, 0, stored_bytes(&part), levels));
    for (int i = 0; i < count; i++)
        if (!(fabsf(levels[i] - usual[i]) < 1e-6f))
            return FAIL("%s: %s does not hold bitsandbytes' levels; download it again, or " USE_ORIGINAL,
                        part.path, part.name);
    return STATUS_OK;
}

static bool read_shape(const json_t *shape, StoredTensor *weight)
{
    if (json_array_size(shape) == 0 || json_array_size(shape) > STORED_MAX_RANK)
        return false;
    weight->rank = (int)json_array_size(shape);
    int64_t bits = 32;
    for (int axis = 0; axis < weight->rank; axis++) {
        weight->shape[axis] = json_integer_value(json_array_get(shape, axis));
        if (weight->shape[axis] < 1 || __builtin_mul_overflow(bits, weight->shape[axis], &bits))
            return false;
    }
    return true;
}

static bool read_dtype(const char *name, StoredTensor *weight)
{
    static const struct {
        const char *in_torch, *in_files;
        Dtype dtype;
    } known[] = {
        {"float32", "F32", DTYPE_F32}, {"bfloat16", "BF16", DTYPE_BF16}, {"float16", "F16", DTYPE_F16}};
    for (int i = 0; i < COUNT_OF(known); i++) {
        if (text_equal(name, known[i].in_torch)) {
            weight->dtype = known[i].dtype;
            weight->dtype_name = known[i].in_files;
            return true;
        }
    }
    return false;
}

/* Gives `weight` its shape and dtype, and `packed` its numbers. */
static Status read_state(const StoredTensor *state, StoredTensor *weight, Packed *packed)
{
    char text[STATE_LIMIT];
    int64_t size = state->dtype == DTYPE_BYTE && stored_bytes(state) <= STATE_LIMIT ? stored_bytes(state) : 0;
    TRY(read_bytes(state, 0, size, text));
    json_auto_t *json = json_loadb(text, size, JSON_REJECT_DUPLICATES, NULL);
    const json_t *mean = json_member(json, "nested_offset"), *group = json_member(json, "nested_blocksize");
    const char *type = json_string_value(json_member(json, "quant_type"));
    long long block = json_integer_value(json_member(json, "blocksize"));
    packed->nested = mean || group;
    if (!type || !read_shape(json_member(json, "shape"), weight) ||
        !read_dtype(json_string_value(json_member(json, "dtype")), weight) ||
        (packed->nested && !(json_is_number(mean) && fabs(json_number_value(mean)) <= FLT_MAX)))
        return FAIL("%s: %s is not a quantisation state that bitsandbytes writes; " DAMAGED, state->path,
                    state->name);
    if (!text_equal(type, "nf4") || block != QUANTISED_BLOCK ||
        (packed->nested && json_integer_value(group) != SCALE_GROUP))
        return FAIL(
            "%s: %s is \"%.20s\" in blocks of %lld, and heft reads only \"nf4\" in blocks of %d, with "
            "any nested ones of %d; " USE_ORIGINAL,
            state->path, weight->name, type, block, QUANTISED_BLOCK, SCALE_GROUP);
    packed->mean = (float)json_number_value(mean);
    return STATUS_OK;
}

static Status find_parts(const StoredTensors *sorted, const StoredTensor *weight, Packed *packed)
{
    static const float levels[] = NF4_LEVELS;
    int64_t count = stored_elements(weight), blocks = quantised_blocks(count);
    if (stored_bytes(&packed->codes) != divide_up(count, 2))
        return FAIL("%s: %s has %lld bytes, but its quantisation state is for %lld weights; " DAMAGED,
                    weight->path, weight->name, (long long)stored_bytes(&packed->codes), (long long)count);
    TRY(check_levels(sorted, weight, ".quant_map", levels, COUNT_OF(levels)));
    TRY(find_part(sorted, weight, ".absmax", packed->nested ? DTYPE_BYTE : DTYPE_F32, blocks,
                  &packed->scales));
    if (!packed->nested)
        return STATUS_OK;
    TRY(check_levels(sorted, weight, ".nested_quant_map", codes_signed()->values, 256));
    return find_part(sorted, weight, ".nested_absmax", DTYPE_F32, divide_up(blocks, SCALE_GROUP),
                     &packed->group_scales);
}

/* The tensor whose name is that of `part` up to `end`, or null. */
static const StoredTensor *owner_of(const StoredTensors *sorted, const StoredTensor *part, const char *end)
{
    AUTO_FREE char *name = text_format("%.*s", (int)(end - part->name), part->name);
    return stored_find(sorted, name);
}

static Status join_weight(StoredTensors *sorted, const StoredTensor *state)
{
    const StoredTensor *codes = owner_of(sorted, state, strstr(state->name, STATE));
    if (!codes || codes->packed)
        return FAIL("%s: %s has no weight of its own; " DAMAGED, state->path, state->name);
    StoredTensor weight = *codes;
    Packed packed = {*codes};
    TRY(read_state(state, &weight, &packed));
    TRY(find_parts(sorted, &weight, &packed));
    weight.packed = memcpy(host_zeroed(1, sizeof packed), &packed, sizeof packed);
    sorted->items[codes - sorted->items] = weight;
    return STATUS_OK;
}

static bool is_part(const StoredTensors *sorted, const StoredTensor *tensor)
{
    const char *state = strstr(tensor->name, STATE), *end = state ? state : strrchr(tensor->name, '.');
    const StoredTensor *owner = end && !tensor->packed ? owner_of(sorted, tensor, end) : NULL;
    return owner && owner->packed;
}

Status packed_join(StoredTensors *sorted)
{
    for (int64_t i = 0; i < sorted->count; i++)
        if (strstr(sorted->items[i].name, STATE))
            TRY(join_weight(sorted, &sorted->items[i]));
    AUTO_FREE bool *drop = host_zeroed(sorted->count, sizeof *drop);
    for (int64_t i = 0; i < sorted->count; i++)
        drop[i] = is_part(sorted, &sorted->items[i]);
    int64_t kept = 0;
    for (int64_t i = 0; i < sorted->count; i++)
        if (!drop[i])
            sorted->items[kept++] = sorted->items[i];
    sorted->count = kept;
    return STATUS_OK;
}

void packed_free(const StoredTensor *tensor)
{
    free((void *)tensor->packed);
}

/* ---- Reading ---- */

static Status check_scale(const StoredTensor *tensor, float scale)
{
    return isfinite(scale)
               ? STATUS_OK
               : FAIL("%s: %s has a scale of %g; " DAMAGED, tensor->path, tensor->name, (double)scale);
}

/* Of blocks within one group. */
static Status read_scales(const StoredTensor *tensor, int64_t first, int64_t count, float *scales)
{
    const Packed *packed = tensor->packed;
    uint8_t codes[SCALE_GROUP] = {0};
    float group_scale = 0;
    TRY(stored_read(&packed->scales, first, count, packed->nested ? (void *)codes : scales));
    if (packed->nested)
        TRY(stored_read(&packed->group_scales, first / SCALE_GROUP, 1, &group_scale));
    Quantised group = {DTYPE_NF4, NULL, codes, &group_scale, &packed->mean};
    const CodeTable *table = codes_signed();
    for (int64_t i = 0; i < count; i++) {
        if (packed->nested)
            scales[i] = quantised_scale(&group, table, i);
        TRY(check_scale(tensor, scales[i]));
    }
    return STATUS_OK;
}

/* Elements within one group. */
static Status read_values(const StoredTensor *tensor, int64_t first, int64_t count, float *values)
{
    int64_t skipped = first % QUANTISED_BLOCK, start = first - skipped, span = skipped + count;
    uint8_t codes[GROUP_ELEMENTS / 2];
    float scales[SCALE_GROUP] = {0};
    TRY(read_bytes(&tensor->packed->codes, start / 2, divide_up(span, 2), codes));
    TRY(read_scales(tensor, start / QUANTISED_BLOCK, quantised_blocks(span), scales));
    for (int64_t i = skipped; i < span; i++)
        values[i - skipped] = nf4_level(nf4_code(codes, i)) * scales[i / QUANTISED_BLOCK];
    return STATUS_OK;
}

Status packed_read(const StoredTensor *tensor, int64_t first, int64_t count, Dtype dtype, void *elements)
{
    AUTO_FREE float *values = host_resize(NULL, GROUP_ELEMENTS, sizeof *values);
    for (int64_t at = first, size; at < first + count; at += size) {
        size = MIN(GROUP_ELEMENTS - at % GROUP_ELEMENTS, first + count - at);
        TRY(read_values(tensor, at, size, values));
        dtype_from_floats((char *)elements + dtype_bytes(dtype, at - first), dtype, values, size);
    }
    return STATUS_OK;
}

bool packed_is_nf4(const StoredTensor *tensor)
{
    return tensor->packed && tensor->packed->nested;
}

Status packed_read_nf4(const StoredTensor *tensor, int64_t offset, int64_t size, void *bytes)
{
    const Packed *packed = tensor->packed;
    QuantisedLayout at = quantised_layout(DTYPE_NF4, stored_elements(tensor));
    const struct {
        const StoredTensor *part;
        int64_t start, end;
        int padding;
    } places[] = {{&packed->codes, 0, at.scale_codes, NF4_ZEROS},
                  {&packed->scales, at.scale_codes, at.scales},
                  {&packed->group_scales, at.scales, at.mean}};
    char *out = bytes;
    for (int i = 0; i < COUNT_OF(places); i++) {
        int64_t start = places[i].start, from = MAX(start, offset), to = MIN(places[i].end, offset + size);
        int64_t stored_to = MIN(start + stored_bytes(places[i].part), to);
        if (from < to)
            memset(out + (from - offset), places[i].padding, to - from);
        if (from < stored_to)
            TRY(read_bytes(places[i].part, from - start, stored_to - from, out + (from - offset)));
    }
    for (int64_t i = MAX(at.mean, offset); i < offset + size; i++)
        out[i - offset] = ((const char *)&packed->mean)[i - at.mean];
    return STATUS_OK;
}

Status packed_bound(const StoredTensor *tensor, float *bound)
{
    const Packed *packed = tensor->packed;
    int64_t groups = stored_elements(&packed->group_scales);
    AUTO_FREE float *scales = host_resize(NULL, groups, sizeof *scales);
    TRY(stored_read(&packed->group_scales, 0, groups, scales));
    *bound = 0;
    for (int64_t i = 0; i < groups; i++) {
        float most = fabsf(scales[i]) + fabsf(packed->mean);
        TRY(check_scale(tensor, most));
        *bound = MAX(*bound, most);
    }
    return STATUS_OK;
}
