/* What a parse or a rendering runs on: memory that is freed all at once, budgets, and a way out. Since
 * nothing else is owned, a failure is a jump, and the interpreter's functions just return their results. */
#pragma once

#include <setjmp.h>
#include <time.h>

#include "data/span.h"

#define TEMPLATE_SIZE_LIMIT (1 * MIB)
#define TEMPLATE_NESTING_LIMIT 100    /* of blocks and brackets in the source */
#define TEMPLATE_RECURSION_LIMIT 1000 /* of expressions, calls and values while rendering */
#define TEMPLATE_TEXT_LIMIT (32 * MIB)
#define TEMPLATE_MEMORY_LIMIT (256 * MIB)
#define TEMPLATE_STEP_LIMIT 30000000

#define REMEDY_TEMPLATE "give another template with --chat-template"

typedef struct Block Block;

/* Empty when zeroed. */
typedef struct {
    Block *blocks;
    char *next, *end;
    int64_t size;
} Arena;

void arena_free(Arena *arena);
void arena_reset(Arena *arena); /* keeps one block for the next use */

typedef struct {
    Arena arena;
    const char *file; /* with `line`, where a failure is said to be */
    int line;
    int depth;
    int64_t steps, step_limit;
    struct tm date;
    ARRAY(int32_t) emptied; /* the origins of strings that were tested and found empty */
    jmp_buf escape;
} Machine;

/* Runs `work`, and catches its failure. */
Status machine_try(Machine *m, void (*work)(Machine *m, void *context), void *context);

/* These put the file and line first. A refusal is the template's fault, and ends with REMEDY_TEMPLATE; an
 * error may as well be the conversation's. */
_Noreturn void machine_refuse(Machine *m, const char *format, ...) PRINTF_LIKE(2);
_Noreturn void machine_error(Machine *m, const char *format, ...) PRINTF_LIKE(2);

void *machine_allocate(Machine *m, int64_t count, int64_t size) __attribute__((returns_nonnull));

/* Like array_grow(), in the arena. The old items stay valid. */
void *machine_grow(Machine *m, void *items, int64_t count, int64_t *capacity, int64_t needed, int64_t size)
    __attribute__((returns_nonnull));

#define MACHINE_NEW(m, Type, ...)                                                                            \
    ((Type *)memcpy(machine_allocate(m, 1, sizeof(Type)), &(Type){__VA_ARGS__}, sizeof(Type)))
#define MACHINE_RESERVE(m, array, needed)                                                                    \
    ((array)->items = machine_grow(m, (array)->items, (array)->count, &(array)->capacity, needed,            \
                                   sizeof *(array)->items))
#define MACHINE_PUSH(m, array, ...)                                                                          \
    (MACHINE_RESERVE(m, array, (array)->count + 1), (array)->items[(array)->count++] = (__VA_ARGS__))

/* A step is about the work of one operator. Bytes that are copied or compared in bulk count for less. */
#define BYTES_PER_STEP 32

static inline void machine_spend(Machine *m, int64_t steps)
{
    m->steps += steps;
    if (m->steps > m->step_limit)
        machine_error(m, "the template takes more than %lld steps, the limit", (long long)m->step_limit);
}

/* Around anything that recurses. */
static inline void machine_enter(Machine *m)
{
    machine_spend(m, 1);
    if (++m->depth > TEMPLATE_RECURSION_LIMIT)
        machine_error(m, "calls or values nest more than %d deep, the limit", TEMPLATE_RECURSION_LIMIT);
}

static inline void machine_leave(Machine *m)
{
    m->depth--;
}
