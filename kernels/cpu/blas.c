#include "kernels/cpu/blas.h"

#include <cblas.h>
#include <stdlib.h>
#include <strings.h>

/* Exported by builds that hold kernels for many processors. */
void gotoblas_dynamic_init(void) __attribute__((weak));
void gotoblas_dynamic_quit(void) __attribute__((weak));

/* OpenBLAS knows processors by model number, and gives one newer than itself the SSE3 kernels of 2004, which
 * are several times slower. It can be made to choose again, by name. */
static void choose_kernels_by_features(SimdLevel best)
{
    static const char variable[] = "OPENBLAS_CORETYPE";
    bool fell_back = strcasecmp(openblas_get_corename(), "Prescott") == 0 && best != SIMD_PORTABLE;
    if (!fell_back || getenv(variable) || !gotoblas_dynamic_init || !gotoblas_dynamic_quit)
        return;
    setenv(variable, best >= SIMD_AVX512 ? "SkylakeX" : "Haswell", 1);
    gotoblas_dynamic_quit();
    gotoblas_dynamic_init();
    unsetenv(variable);
}

const char *blas_prepare(SimdLevel best)
{
    choose_kernels_by_features(best);
    openblas_set_num_threads(1);
    return openblas_get_corename();
}

void blas_multiply(View out, bool add, float scale, Factor a, Factor b)
{
    cblas_sgemm(CblasRowMajor, a.transposed ? CblasTrans : CblasNoTrans,
                b.transposed ? CblasTrans : CblasNoTrans, (int)out.rows, (int)out.cols, (int)factor_cols(a),
                scale, a.view.data, (int)a.view.stride, b.view.data, (int)b.view.stride, add ? 1.0f : 0.0f,
                out.data, (int)out.stride);
}
