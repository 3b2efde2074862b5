/* A weight in bitsandbytes' parts reads back in runs of any length, from any place. */
#include <stdlib.h>

#include "data/weights/packed.h"
#include "data/weights/weight_files.h"
#include "engine/base/quantised.h"
#include "engine/base/random.h"
#include "tests/support/near.h"

enum { COUNT = 131 * 127 }; /* odd, and in two groups of blocks */

static void write_parts(const char *path, const void *coded)
{
    static const float levels[] = NF4_LEVELS;
    Quantised parts = quantised_parts(coded, DTYPE_NF4, COUNT);
    Path state = path_format(
        "{\"quant_type\": \"nf4\", \"blocksize\": 64, \"dtype\": \"bfloat16\", \"shape\": [131, 127], "
        "\"nested_blocksize\": 256, \"nested_offset\": %.17g}",
        (double)*parts.mean);
    const StoredTensor forms[] = {
        {"w", DTYPE_BYTE, 1, {(COUNT + 1) / 2}},
        {"w.absmax", DTYPE_BYTE, 1, {quantised_blocks(COUNT)}},
        {"w.nested_absmax", DTYPE_F32, 1, {2}},
        {"w.quant_map", DTYPE_F32, 1, {16}},
        {"w.nested_quant_map", DTYPE_F32, 1, {256}},
        {"w.quant_state.bitsandbytes__nf4", DTYPE_BYTE, 1, {(int64_t)strlen(state.text)}},
    };
    const void *contents[] = {parts.codes, parts.scale_codes,      parts.scales,
                              levels,      codes_signed()->values, state.text};
    Safetensors *file;
    assert_ok(safetensors_create(path, forms, COUNT_OF(forms), &file));
    for (int i = 0; i < COUNT_OF(forms); i++)
        assert_ok(stored_write(safetensors_at(file, i), 0, forms[i].shape[0], contents[i]));
    assert_ok(safetensors_finish(file));
    safetensors_close(file);
}

TEST(its_bytes_and_values_are_those_of_nf4)
{
    static float wanted[COUNT], values[COUNT], spare[COUNT];
    static uint8_t coded[COUNT], bytes[COUNT];
    random_fill_normal(values, 1, 0, COUNT, 0.02f);
    quantised_from_floats(coded, DTYPE_NF4, values, COUNT);
    quantised_to_floats(wanted, coded, DTYPE_NF4, COUNT);
    write_parts(scratch_path("packed").text, coded);
    WeightFiles *files;
    assert_ok(weight_files_open_one(scratch_path("packed").text, &files));
    assert_int_equal(weight_files_count(files), 1);
    const StoredTensor *tensor = weight_files_find(files, "w");
    assert_int_equal(tensor->dtype, DTYPE_BF16);

    static const int64_t runs[] = {3, 127, 1000, COUNT};
    int64_t size = dtype_bytes(DTYPE_NF4, COUNT);
    for (const int64_t *run = runs; run < runs + COUNT_OF(runs); run++) {
        memset(bytes, 0xff, sizeof bytes);
        memset(values, 0xff, sizeof values);
        for (int64_t at = 0; at < size; at += *run)
            assert_ok(packed_read_nf4(tensor, at, MIN(*run, size - at), bytes + at));
        assert_memory_equal(bytes, coded, size);
        for (int64_t at = 0; at < COUNT; at += *run)
            assert_ok(stored_read_floats(tensor, at, MIN(*run, COUNT - at), values + at, spare));
        for (int64_t i = 0; i < COUNT; i++)
            assert_near(values[i], wanted[i], 1e-8);
    }
    weight_files_close(files);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(its_bytes_and_values_are_those_of_nf4)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
