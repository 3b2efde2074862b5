/* OpenBLAS's choice of kernels. Naming Prescott stands in for a processor that OpenBLAS does not know. */
#include <cblas.h>
#include <stdlib.h>
#include <strings.h>

#include "kernels/cpu/blas.h"
#include "tests/support/support.h"

#define CORE_VARIABLE "OPENBLAS_CORETYPE"

void gotoblas_dynamic_init(void) __attribute__((weak));
void gotoblas_dynamic_quit(void) __attribute__((weak));

static bool choose_prescott(void)
{
    if (!gotoblas_dynamic_init || !gotoblas_dynamic_quit || cpu_best_simd() == SIMD_PORTABLE)
        return false;
    setenv(CORE_VARIABLE, "Prescott", 1);
    gotoblas_dynamic_quit();
    gotoblas_dynamic_init();
    return strcasecmp(openblas_get_corename(), "Prescott") == 0;
}

TEST(a_choice_by_the_user_stands)
{
    assert_true(choose_prescott());
    assert_int_equal(strcasecmp(blas_prepare(cpu_best_simd()), "Prescott"), 0);
}

TEST(the_fallback_gives_way_to_the_processors_features)
{
    assert_true(choose_prescott());
    unsetenv(CORE_VARIABLE);
    SimdLevel best = cpu_best_simd();
    assert_int_equal(strcasecmp(blas_prepare(best), best >= SIMD_AVX512 ? "SkylakeX" : "Haswell"), 0);
    assert_null(getenv(CORE_VARIABLE));

    float a[] = {1, 2, 3, 4}, product[4], wanted[] = {7, 10, 15, 22};
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, 2, 2, 2, 1, a, 2, a, 2, 0, product, 2);
    assert_memory_equal(product, wanted, sizeof wanted);
}

int main(void)
{
    if (!choose_prescott())
        return EXIT_SKIPPED;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_choice_by_the_user_stands),
        cmocka_unit_test(the_fallback_gives_way_to_the_processors_features),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
