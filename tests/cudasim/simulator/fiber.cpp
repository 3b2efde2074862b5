#include "tests/cudasim/simulator/fiber.h"

#include <sys/mman.h>

#include "tests/cudasim/simulator/report.h"

/* Swaps the registers that the x86-64 System V convention has a callee preserve. */
asm(R"(
    .pushsection .text
    .globl cudasim_switch_stacks
    .hidden cudasim_switch_stacks
    .type cudasim_switch_stacks, @function
cudasim_switch_stacks:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
    .popsection
)");

namespace cudasim
{

constexpr int SAVED_REGISTERS = 6;
constexpr size_t STACK_BYTES = 128 << 10, SLOT_BYTES = PAGE_BYTES + STACK_BYTES;

static void (*fiber_body)();

#ifdef __SANITIZE_ADDRESS__
Fiber *fiber_left;
#endif

static void enter_fiber()
{
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_finish_switch_fiber(nullptr, (const void **)&fiber_left->stack.start,
                                    &fiber_left->stack.bytes);
#endif
    fiber_body();
}

Span all_fiber_stacks()
{
    constexpr size_t BYTES = MAX_FIBERS * SLOT_BYTES;
    static void *stacks = mmap(nullptr, BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return {(char *)stacks, BYTES};
}

Fiber make_fiber(int index, void (*body)())
{
    Span stack = {all_fiber_stacks().start + index * SLOT_BYTES + PAGE_BYTES, STACK_BYTES};
    if (mprotect(stack.start, stack.bytes, PROT_READ | PROT_WRITE) != 0)
        fault("no memory for a thread's stack");
    fiber_body = body;

    /* Staggered, so that the tops of a warp's stacks do not compete for the same cache sets. */
    void **top = (void **)(stack.start + stack.bytes - index % 32 * 128);
    *--top = nullptr;
    *--top = (void *)enter_fiber;
    return {top - SAVED_REGISTERS, stack};
}

} // namespace cudasim
