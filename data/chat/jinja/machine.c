#include "data/chat/jinja/machine.h"

#include <stdarg.h>
#include <stdio.h>

#define BLOCK_SIZE (64 * KIB)
#define ALIGNMENT 8

struct Block {
    Block *older;
    int64_t size;
    char bytes[];
};

void arena_free(Arena *arena)
{
    for (Block *block = arena->blocks, *older; block; block = older) {
        older = block->older;
        free(block);
    }
    *arena = (Arena){0};
}

void arena_reset(Arena *arena)
{
    Block *kept = arena->blocks && arena->blocks->size == BLOCK_SIZE ? arena->blocks : NULL;
    if (kept)
        arena->blocks = kept->older;
    arena_free(arena);
    if (kept) {
        kept->older = NULL;
        *arena = (Arena){kept, kept->bytes, kept->bytes + BLOCK_SIZE, BLOCK_SIZE};
    }
}

Status machine_try(Machine *m, void (*work)(Machine *m, void *context), void *context)
{
    if (setjmp(m->escape))
        return STATUS_FAILED;
    work(m, context);
    return STATUS_OK;
}

static void describe(const Machine *m, const char *remedy, const char *format, va_list arguments)
{
    char cause[1024];
    vsnprintf(cause, sizeof cause, format, arguments);
    cause[span_valid_size(span_of(cause))] = '\0';
    status_describe("%s:%d: %s; %s", m->file, m->line, cause, remedy);
}

void machine_refuse(Machine *m, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    describe(m, REMEDY_TEMPLATE, format, arguments);
    va_end(arguments);
    longjmp(m->escape, 1);
}

void machine_error(Machine *m, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    describe(m, "change the conversation, or " REMEDY_TEMPLATE, format, arguments);
    va_end(arguments);
    longjmp(m->escape, 1);
}

static char *add_block(Machine *m, int64_t size)
{
    if (size > TEMPLATE_MEMORY_LIMIT - m->arena.size)
        machine_error(m, "the template needs more than %d MiB of memory, the limit",
                      (int)(TEMPLATE_MEMORY_LIMIT / MIB));
    Block *block = host_resize(NULL, 1, sizeof *block + size);
    block->older = m->arena.blocks;
    block->size = size;
    m->arena.blocks = block;
    m->arena.size += size;
    return block->bytes;
}

void *machine_allocate(Machine *m, int64_t count, int64_t size)
{
    Arena *arena = &m->arena;
    int64_t bytes = round_up(MIN(MAX(count, 1), TEMPLATE_MEMORY_LIMIT + 1) * size, ALIGNMENT);
    if (!arena->next || bytes > arena->end - arena->next) {
        if (bytes > BLOCK_SIZE / 4)
            return add_block(m, bytes);
        arena->next = add_block(m, BLOCK_SIZE);
        arena->end = arena->next + BLOCK_SIZE;
    }
    arena->next += bytes;
    return arena->next - bytes;
}

void *machine_grow(Machine *m, void *items, int64_t count, int64_t *capacity, int64_t needed, int64_t size)
{
    if (items && needed <= *capacity)
        return items;
    *capacity = MAX(needed, 2 * *capacity) + 64 / size;
    void *grown = machine_allocate(m, *capacity, size);
    return items ? memcpy(grown, items, count * size) : grown;
}
