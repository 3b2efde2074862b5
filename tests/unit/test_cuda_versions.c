/* Which versions of cuBLASLt are refused, on which GPU and in which dtype. */
#include "engine/base/util.h"
#include "kernels/cuda/versions.h"
#include "tests/support/support.h"

static Status check(const char *name, int architecture, int built, int loaded, Dtype dtype)
{
    CudaGpu card = {.architecture = architecture,
                    .versions = {.cublaslt = loaded, .cublaslt_headers = built}};
    text_append(card.name, sizeof card.name, "NVIDIA %s", name);
    return cuda_versions_check(&card, dtype);
}

TEST(a_gate_opens_at_its_version_and_spares_other_dtypes)
{
    static const struct {
        const char *gpu;
        int architecture, refused, taken;
        Dtype dtype, spared;
        const char *remedy;
    } gates[] = {
        {"L4", 89, 120100, 120103, DTYPE_E4M3, DTYPE_BF16, "CUDA 12.1.1"},
        {"GeForce RTX 4090", 89, 120002, 130300, DTYPE_E4M3, DTYPE_BF16, "CUDA 13.2"},
        {"GeForce RTX 5090", 120, 130202, 130300, DTYPE_E4M3, DTYPE_BF16, "CUDA 13.2"},
        {"B200", 100, 120803, 120804, DTYPE_F16, DTYPE_F32, "CUDA 12.8.1"},
        {"B200", 100, 120604, 120803, DTYPE_F32, DTYPE_NONE, "CUDA 12.8.1"},
    };
    for (int i = 0; i < COUNT_OF(gates); i++) {
        const char *gpu = gates[i].gpu;
        int architecture = gates[i].architecture, refused = gates[i].refused, taken = gates[i].taken;
        assert_fails(check(gpu, architecture, refused, refused, gates[i].dtype), gpu, gates[i].remedy);
        assert_ok(check(gpu, architecture, taken, taken, gates[i].dtype));
        if (gates[i].spared != DTYPE_NONE)
            assert_ok(check(gpu, architecture, refused, refused, gates[i].spared));
    }
}

TEST(hopper_takes_fp8_from_the_first_cuda_12)
{
    assert_ok(check("H100", 90, 120001, 120001, DTYPE_E4M3));
}

TEST(a_library_that_loses_an_older_builds_settings_is_refused)
{
    assert_fails(check("A100", 80, 120204, 120205, DTYPE_F32), "cuBLASLt 12.2.5", "build heft again");
    assert_fails(check("A100", 80, 120002, 120302, DTYPE_BF16), "CUDA 12.3.1");
    assert_ok(check("A100", 80, 120205, 120302, DTYPE_BF16));
    assert_ok(check("A100", 80, 120002, 120204, DTYPE_BF16));
    assert_ok(check("A100", 80, 120002, 120304, DTYPE_BF16));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_gate_opens_at_its_version_and_spares_other_dtypes),
        cmocka_unit_test(hopper_takes_fp8_from_the_first_cuda_12),
        cmocka_unit_test(a_library_that_loses_an_older_builds_settings_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
