/* A training step allocates nothing. The linker's --wrap sends heft's own calls of the allocator here, and
 * leaves those of shared libraries alone. */
#include <stdatomic.h>

#include "tests/support/runs.h"

static atomic_long allocations;
static _Thread_local long own_allocations;

#define COUNTED(name, parameters, arguments)                                                                 \
    void *real_##name parameters __asm__("__real_" #name);                                                   \
    void *counted_##name parameters __asm__("__wrap_" #name);                                                \
    void *counted_##name parameters                                                                          \
    {                                                                                                        \
        allocations++;                                                                                       \
        own_allocations++;                                                                                   \
        return real_##name arguments;                                                                        \
    }

COUNTED(malloc, (size_t size), (size))
COUNTED(calloc, (size_t count, size_t size), (count, size))
COUNTED(realloc, (void *memory, size_t size), (memory, size))
COUNTED(reallocarray, (void *memory, size_t count, size_t size), (memory, count, size))
COUNTED(aligned_alloc, (size_t alignment, size_t size), (alignment, size))
COUNTED(strdup, (const char *text), (text))

enum { EPOCHS = 3 };

typedef struct {
    bool own_thread_only; /* since the threads that decode images allocate, within their share */
    long at_start, at_end;
} Counts;

static long count(const Counts *counts)
{
    return counts->own_thread_only ? own_allocations : allocations;
}

static void note_start(void *context, DatasetCounts data, int64_t total_steps)
{
    (void)data, (void)total_steps;
    ((Counts *)context)->at_start = count(context);
}

static void note_step(void *context, const StepResult *step)
{
    (void)step;
    ((Counts *)context)->at_end = count(context);
}

static void check_run(Setup *setup)
{
    Counts counts = {.own_thread_only = setup->data.main.images != NULL};
    compile_and_train(setup,
                      (TrainObserver){.on_start = note_start, .on_step = note_step, .context = &counts});
    setup_close(setup);
    assert_true(counts.at_start > 0);
    assert_int_equal(counts.at_end, counts.at_start);
}

static void check_steps(const char *family, bool adapted, const char *options)
{
    check_run(open_parity_run(FOR_TRAIN, family, adapted, parity_path(family, "data.jsonl").text,
                              "seq-len=64 batch-size=2 epochs=%d %s", EPOCHS, options));
}

TEST(steps_allocate_nothing)
{
    check_steps("llama", false, "grad-accum=2 threads=2");
    check_steps("qwen3", true, "precision=bf16 lora-dropout=0.1 pack=true");
    check_steps("gpt2", false, "precision=bf16 dropout=0.1");
    check_steps("mistral", false, "profile=true grad-accum=2 pack=true");
}

TEST(steps_of_classifiers_allocate_nothing)
{
    Path images = fixture_path("parity/images");
    check_run(open_parity_run(FOR_TRAIN, "vit", false, images.text, "dropout=0.1 grad-accum=2 epochs=2"));
    check_run(open_parity_run(FOR_TRAIN, "resnet-basic", true, images.text, "precision=bf16 threads=2"));
    check_run(open_parity_run(FOR_TRAIN, "bert", false, parity_path("bert", "data.jsonl").text,
                              "text-column=first,second dropout=0.1"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(steps_allocate_nothing),
                                       cmocka_unit_test(steps_of_classifiers_allocate_nothing)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
