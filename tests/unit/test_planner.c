/* However memory is shared, poisoned or delayed, a random graph's training step gives the same bytes. */
#include <stdlib.h>

#include "engine/graph.h"
#include "engine/ledger.h"
#include "kernels/cuda/target.h"
#include "tests/support/random_graph.h"
#include "tests/support/support.h"

#define GRAPHS 150

/* The CPU device, with side-stream work held back until the main stream waits for it. */
typedef struct {
    Call call;
    View views[2 * (Y + 1)];
} HeldCopy;

static struct {
    const DeviceTable *real;
    DeviceTable table;
    HeldCopy copies[128];
    int queued, done;
    int launched, followed; /* main-stream kernels: all, and those that the side stream has waited for */
} late;

/* An event holds, by stream, how many kernels that stream had queued when it last recorded the event. */
static Status late_event_create(Device *device, Event **event)
{
    (void)device;
    *event = host_zeroed(STREAM_COUNT, sizeof(int));
    return STATUS_OK;
}

static void late_event_destroy(Device *device, Event *event)
{
    (void)device;
    free(event);
}

static void late_event_record(Device *device, Event *event, Stream stream)
{
    (void)device;
    ((int *)event)[stream] = stream != STREAM_MAIN ? late.queued : late.launched;
}

static void late_event_wait(Device *device, Event *event, Stream stream)
{
    const int *recorded = (const int *)event;
    if (stream != STREAM_MAIN)
        late.followed = recorded[STREAM_MAIN];
    while (stream == STREAM_MAIN && late.done < MAX(recorded[STREAM_TO_DEVICE], recorded[STREAM_TO_HOST]))
        late.real->launch(device, &late.copies[late.done++].call);
}

static void late_launch(Device *device, const Call *call)
{
    if (call->stream == STREAM_MAIN) {
        late.launched++;
        late.real->launch(device, call);
        return;
    }
    assert_true(call->op == OP_COPY && late.queued < COUNT_OF(late.copies));
    assert_int_equal(late.followed, late.launched);
    HeldCopy *held = &late.copies[late.queued++];
    *held = (HeldCopy){*call, {call->values[X], call->values[Y]}};
    held->call.values = held->views;
    held->call.gradients = held->views + call->slot_count;
}

static void delay_side_stream(Device *device)
{
    late.real = device->table;
    late.table = *device->table;
    late.table.launch = late_launch;
    late.table.event_create = late_event_create;
    late.table.event_destroy = late_event_destroy;
    late.table.event_record = late_event_record;
    late.table.event_wait = late_event_wait;
    late.queued = late.done = late.launched = late.followed = 0;
    device->table = &late.table;
}

/* Fills with NaNs every byte of the arena that no tensor needs after `node`. */
static void poison_dead_ranges(void *context, const Program *program, int node)
{
    const Toy *toy = context;
    const int64_t *offsets = toy->plan.offsets[program->index];
    int64_t bytes = toy->plan.region_bytes[REGION_ARENA];
    char *arena = (char *)executor_address(toy->executor, program, toy->ids) - offsets[toy->ids];
    char *image = memset(host_zeroed(bytes, 1), 0xff, bytes);
    Lifetime *lifetimes = find_lifetimes(toy->graph, program);
    for (Tensor t = 1; t < toy->graph->tensors.count; t++) {
        const TensorInfo *info = graph_tensor(toy->graph, t);
        bool needed = info->persistent || (lifetimes[t].first <= node && node < lifetimes[t].last);
        if (needed && region_of(info->kind) == REGION_ARENA)
            assert_ok(toy->device->table->download(toy->device, image + offsets[t], arena + offsets[t],
                                                   shape_bytes(info->shape)));
    }
    toy->device->table->upload(toy->device, arena, image, bytes);
    free(lifetimes);
    free(image);
}

enum { POISONED = 1, LATE = 2 };

static uint64_t step_digest(uint64_t seed, Reuse reuse, unsigned hazards)
{
    Toy toy = random_graph(seed, seed % 2 ? DTYPE_BF16 : DTYPE_F32, WITH_COPIES);
    if (hazards & LATE)
        delay_side_stream(toy.device);
    toy_start(&toy, reuse);
    uint64_t digest = toy_step_digest(&toy, hazards & POISONED ? poison_dead_ranges : NULL);
    toy_free(&toy);
    return digest;
}

static void assert_same_step(uint64_t seed, unsigned hazards)
{
    if (step_digest(seed, PLAN_REUSE, hazards) != step_digest(seed, PLAN_NO_REUSE, 0))
        fail_msg("graph %d gives other bytes than without reuse", (int)seed);
}

TEST(reuse_changes_no_byte)
{
    for (uint64_t seed = 0; seed < GRAPHS; seed++)
        assert_same_step(seed, 0);
}

TEST(poisoning_dead_ranges_changes_no_byte)
{
    for (uint64_t seed = 0; seed < GRAPHS; seed++)
        assert_same_step(seed, POISONED);
}

TEST(a_late_side_stream_changes_no_byte)
{
    int copies = 0;
    for (uint64_t seed = 0; seed < GRAPHS; seed++) {
        assert_same_step(seed, seed % 4 < 2 ? LATE : LATE | POISONED);
        assert_int_equal(late.done, late.queued);
        copies += late.done;
    }
    assert_true(copies > GRAPHS);
}

static Ledger ledger_for(uint64_t seed, Reuse reuse)
{
    Toy toy = random_graph(seed, DTYPE_F32, WITH_COPIES);
    assert_ok(toy_plan(&toy, reuse));
    Ledger ledger = ledger_of(&toy.plan);
    toy_free(&toy);
    return ledger;
}

TEST(reuse_saves_memory_and_the_ledger_adds_up)
{
    for (uint64_t seed = 0; seed < GRAPHS; seed++) {
        Ledger ledger = ledger_for(seed, PLAN_REUSE);
        int64_t sum = ledger.padding;
        for (Kind kind = 0; kind < KIND_HOST; kind++)
            sum += ledger.bytes[kind];
        assert_int_equal(sum, ledger.planned);
        assert_true(ledger.padding >= 0);
        assert_true(ledger.planned < ledger_for(seed, PLAN_NO_REUSE).planned);
    }
}

static Status plan_attention(const Target *target, int32_t head_size)
{
    Toy toy = toy_create(DTYPE_BF16);
    Tensor qkv = toy_embed(&toy, "embed", toy_parameter(&toy, "table", TOY_WORDS, 3 * head_size, TOY_FROZEN));
    Attrs attrs = {.attention = {{1, 1, head_size}, 0.1f, .longest = TOY_TOKENS}};
    (void)APPEND(&toy.at, OP_ATTENTION, "attention", &attrs, qkv, NEW_TENSOR, NEW_TENSOR, toy.spans,
                 NO_TENSOR);
    Status status = plan_create(toy.graph, target ? target : &toy.device->target, PLAN_REUSE, &toy.plan);
    toy_free(&toy);
    return status;
}

TEST(a_node_that_the_target_does_not_support_is_refused)
{
    Target ampere = cuda_target(86), ada = cuda_target(89);
    assert_ok(plan_attention(NULL, 640));
    assert_ok(plan_attention(&ada, 512));
    assert_fails(plan_attention(&ada, 640), "attention", "512", "640");
    assert_true(target_supports_fp8(&ada));
    assert_false(target_supports_fp8(&ampere));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reuse_changes_no_byte),
        cmocka_unit_test(poisoning_dead_ranges_changes_no_byte),
        cmocka_unit_test(a_late_side_stream_changes_no_byte),
        cmocka_unit_test(reuse_saves_memory_and_the_ledger_adds_up),
        cmocka_unit_test(a_node_that_the_target_does_not_support_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
