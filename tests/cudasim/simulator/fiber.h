/* Coroutines with stacks of their own. A switch takes a few nanoseconds; swapcontext(), a system call. */
#pragma once

#include <sanitizer/asan_interface.h>

#include "tests/cudasim/simulator/span.h"

namespace cudasim
{

constexpr int MAX_FIBERS = 1024;

/* Zeros stand for the stack that the process came with. */
struct Fiber {
    void *stack_pointer;
    Span stack;
};

/* `index` picks one of the MAX_FIBERS stacks. `body` must never return. */
Fiber make_fiber(int index, void (*body)());

Span all_fiber_stacks();

extern "C" void cudasim_switch_stacks(void **from, void *to);

/* Returns when some fiber switches back to `from`. */
inline void switch_fibers(Fiber &from, Fiber &to)
{
#ifdef __SANITIZE_ADDRESS__
    extern Fiber *fiber_left;
    void *fake_stack;
    fiber_left = &from;
    __sanitizer_start_switch_fiber(&fake_stack, to.stack.start, to.stack.bytes);
    cudasim_switch_stacks(&from.stack_pointer, to.stack_pointer);
    __sanitizer_finish_switch_fiber(fake_stack, (const void **)&fiber_left->stack.start,
                                    &fiber_left->stack.bytes);
#else
    cudasim_switch_stacks(&from.stack_pointer, to.stack_pointer);
#endif
}

} // namespace cudasim
