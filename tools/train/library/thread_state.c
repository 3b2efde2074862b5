#include "tools/train/library/thread_state.h"

#include <assert.h>
#include <omp.h>

#include "kernels/cpu/device.h"

ThreadState thread_state_take(void)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    assert(plain); /* this one is built in */
    ThreadState state = {uselocale(plain)};
    fegetenv(&state.arithmetic);
    fesetenv(FE_DFL_ENV);
    state.openmp_threads = omp_get_max_threads();
    cpu_default_threads();  /* which remembers the host's count */
    omp_set_num_threads(1); /* OpenBLAS goes by this, and heft's own loops name their threads */
    return state;
}

void thread_state_restore(const ThreadState *state)
{
    omp_set_num_threads(state->openmp_threads);
    fesetenv(&state->arithmetic);
    freelocale(uselocale(state->locale));
}
