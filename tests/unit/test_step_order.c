/* The order in which a training step's work reaches a device, and in which its parameters lie. */
#include <string.h>

#include "tests/support/runs.h"

static const DeviceTable *real;
static char events[64]; /* u, l and w for a run of uploads, launches and waits; a bar after each step */

static void record(char event)
{
    size_t length = strlen(events);
    if (length == 0 || events[length - 1] != event)
        text_append(events, sizeof events, "%c", event);
}

static void upload(Device *device, void *memory, const void *host, int64_t bytes)
{
    record('u');
    real->upload(device, memory, host, bytes);
}

static void launch(Device *device, const Call *call)
{
    record('l');
    real->launch(device, call);
}

static Status download(Device *device, void *host, const void *memory, int64_t bytes)
{
    record('w');
    return real->download(device, host, memory, bytes);
}

static void end_step(void *context, const StepResult *step)
{
    (void)context, (void)step;
    record('|');
}

static void assert_events(const char *options, const char *wanted)
{
    Setup *setup = open_parity_run(FOR_TRAIN, "llama", false, parity_path("llama", "data.jsonl").text,
                                   "batch-size=2 steps=2 %s", options);
    real = setup->machine.device->table;
    DeviceTable recording = *real;
    recording.upload = upload;
    recording.launch = launch;
    recording.download = download;
    setup->machine.device->table = &recording;
    events[0] = '\0';
    compile_and_train(setup, (TrainObserver){.on_step = end_step});
    setup_close(setup);
    *strrchr(events, '|') = '\0';
    assert_string_equal(events, wanted);
}

TEST(the_next_batch_is_queued_before_the_one_wait)
{
    assert_events("grad-accum=1", "uluw|ulw");
    assert_events("grad-accum=2", "ululuw|ululw");
}

static void assert_end_to_end(const Setup *setup, const Node *linear, int slot)
{
    const CompiledRun *b = setup->compiled;
    const int64_t *offsets = b->plan.offsets[b->step->index];
    for (int next = LINEAR_PARTS + PART_SLOTS + slot; next < linear->slot_count; next += PART_SLOTS) {
        Tensor before = linear->operands[next - PART_SLOTS].tensor, after = linear->operands[next].tensor;
        int64_t bytes = round_up(shape_bytes(graph_tensor(b->graph, before)->shape), b->plan.alignment);
        assert_int_equal(offsets[after], offsets[before] + bytes);
    }
}

TEST(a_linears_parts_lie_end_to_end)
{
    Setup *setup = open_parity_run(FOR_PLAN, "qwen2", false, NULL, "method=lora");
    assert_ok(setup_compile(setup));
    Node *const *node = setup->compiled->step->nodes.items;
    while ((*node)->op != OP_LINEAR)
        node++;
    assert_int_equal((*node)->slot_count, LINEAR_PARTS + 3 * PART_SLOTS);
    for (int slot = 0; slot < PART_SLOTS; slot++)
        assert_end_to_end(setup, *node, slot);
    setup_close(setup);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_next_batch_is_queued_before_the_one_wait),
        cmocka_unit_test(a_linears_parts_lie_end_to_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
