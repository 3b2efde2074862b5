#include "kernels/cpu/blas.h"

#include <cblas.h>
#include <dlfcn.h>
#include <stdlib.h>

#include "engine/base/util.h"
#include "kernels/cpu/device.h"
#include "kernels/cpu/system.h"

#define LIBRARY "libopenblas.so.0"
#define BUFFER_BYTES (129 * MIB)                /* it maps one for each call in progress */
#define LIBRARY_BYTES (64 * MIB + BUFFER_BYTES) /* and one for itself */

static struct {
    __typeof__(cblas_sgemm) *sgemm; /* null until it is loaded */
    void *(*take_buffer)(int position);
    void (*return_buffer)(void *buffer);
    int buffers;
} blas;

int64_t blas_mapped_bytes(int threads)
{
    return (blas.sgemm ? 0 : LIBRARY_BYTES) + MAX(threads - blas.buffers, 0) * BUFFER_BYTES;
}

/* As it loads, it starts threads or maps their buffers, and only the environment can tell it not to. The
 * build that heft was configured with comes first, since the system's default may not be thread-safe. */
static void *load_for_one_thread(void)
{
    static const char *const names[] = {"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"};
    char *values[COUNT_OF(names)];
    for (int i = 0; i < COUNT_OF(names); i++) {
        const char *value = getenv(names[i]);
        values[i] = value ? text_copy(value) : NULL;
        setenv(names[i], "1", 1);
    }
    void *library = dlopen(OPENBLAS_FOLDER "/" LIBRARY, RTLD_NOW);
    library = library ? library : dlopen(LIBRARY, RTLD_NOW);
    for (int i = 0; i < COUNT_OF(names); i++) {
        if (values[i])
            setenv(names[i], values[i], 1);
        else
            unsetenv(names[i]);
        free(values[i]);
    }
    return library;
}

static Status load(void)
{
    void *library = load_for_one_thread();
    void (*set_threads)(int) = library ? dlsym(library, "openblas_set_num_threads") : NULL;
    if (!set_threads || !(blas.sgemm = dlsym(library, "cblas_sgemm")))
        return FAIL("this processor needs OpenBLAS, which cannot be loaded: %s; install it (on Debian and "
                    "Ubuntu, libopenblas0-openmp)",
                    dlerror());
    set_threads(1); /* a host program may have loaded it first */
    blas.take_buffer = dlsym(library, "blas_memory_alloc");
    blas.return_buffer = dlsym(library, "blas_memory_free");
    return STATUS_OK;
}

/* Where it cannot map a buffer it tries again for ever. So they are all mapped now, while there is known to
 * be room, and it keeps them. */
Status blas_open(int threads)
{
    int64_t needed = blas_mapped_bytes(threads);
    if (needed == 0)
        return STATUS_OK;
    int64_t left = limit_on_mappings();
    if (needed > left)
        return FAIL_NO_FIT("this processor needs OpenBLAS, which maps %lld MiB, and ulimit -v or -d leaves "
                           "%lld MiB; raise the limit, or use fewer --threads",
                           (long long)(needed / MIB), (long long)(left / MIB));
    if (!blas.sgemm)
        TRY(load());
    void *buffers[CPU_MAX_THREADS];
    int count = blas.take_buffer && blas.return_buffer ? threads : 0;
    for (int i = 0; i < count; i++)
        buffers[i] = blas.take_buffer(0);
    for (int i = 0; i < count; i++)
        blas.return_buffer(buffers[i]);
    blas.buffers = threads;
    return STATUS_OK;
}

void blas_multiply(View out, bool add, float scale, Factor a, Factor b)
{
    blas.sgemm(CblasRowMajor, a.transposed ? CblasTrans : CblasNoTrans,
               b.transposed ? CblasTrans : CblasNoTrans, (int)out.rows, (int)out.cols, (int)factor_cols(a),
               scale, a.view.data, (int)a.view.stride, b.view.data, (int)b.view.stride, add ? 1.0f : 0.0f,
               out.data, (int)out.stride);
}
