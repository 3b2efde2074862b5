/* The report's profile of real plans, against their ledgers. */
#include <stdlib.h>

#include "tests/support/runs.h"
#include "tools/report/runs.h"
#include "tools/train/result/report.h"
#include "tools/train/result/summary.h"

enum { LAYERS = 100, HIDDEN = 64, TOKENS = 2048 };

/* So deep that its profile must be thinned. */
static Setup *plan_deep_model(const char *options)
{
    Path config = scratch_file(
        "deep/config.json", "{\"model_type\": \"llama\", \"hidden_size\": 64, \"intermediate_size\": 256, "
                            "\"num_hidden_layers\": 100, \"num_attention_heads\": 4, \"vocab_size\": 128}");
    Setup *setup = open_parity_run(FOR_PLAN, "llama", false, NULL,
                                   "model=%s method=mixed precision=bf16 batch-size=16 seq-len=128 %s",
                                   config.text, options);
    assert_ok(setup_compile(setup));
    return setup;
}

static json_t *profile_of(const Setup *setup)
{
    return report_profile(&setup->compiled->plan, setup->compiled->step);
}

static const json_t *stage_member(const json_t *profile, size_t stage, const char *key)
{
    return json_member(json_array_get(json_member(profile, "stages"), stage), key);
}

static int64_t list_bytes(const json_t *groups)
{
    int64_t sum = 0;
    for (size_t i = 0; i < json_array_size(groups); i++)
        sum += integer_in(json_array_get(groups, i), "bytes");
    return sum;
}

static void check_against_ledger(const char *options)
{
    Setup *setup = plan_deep_model(options);
    json_t *profile = profile_of(setup);
    int64_t most[REGION_COUNT] = {0}, peak = 0;
    size_t kept = 0;
    for (size_t stage = 0; stage < 3; stage++) {
        const json_t *points = stage_member(profile, stage, "points");
        for (size_t i = 0; i < json_array_size(points); i++, kept++) {
            KindBytes bytes = point_bytes(json_array_get(points, i));
            peak = MAX(peak, device_bytes(&bytes));
            for (Region region = 0; region < REGION_HOST; region++)
                most[region] = MAX(most[region], bytes_in(&bytes, region));
        }
    }
    assert_in_range(kept, 500, 1000);
    assert_true(setup->compiled->step->nodes.count > 2000);

    const Ledger *ledger = &setup->compiled->ledger;
    for (Region region = 0; region < REGION_ARENA; region++)
        assert_int_equal(most[region], ledger->bytes[region]);
    assert_int_equal(most[REGION_ARENA], ledger->bytes[KIND_ACTIVATIONS] + ledger->bytes[KIND_WORKSPACE]);
    assert_int_equal(integer_in(json_member(profile, "peak"), "bytes"), peak);
    assert_true(peak <= ledger->planned - ledger->padding);
    assert_int_equal(
        list_bytes(json_member(profile, "state")) + list_bytes(json_member(profile, "activations")), peak);
    json_decref(profile);
    setup_close(setup);
}

TEST(a_thinned_profile_keeps_the_ledgers_peaks)
{
    check_against_ledger("");
    check_against_ledger("grad-checkpoint=true step-in-backward=true offload=optimizer,activations");
}

/* How often in backward a kind rises by `height` or more after it has fallen as far. */
static int count_teeth(const char *options, Kind kind, int64_t height)
{
    Setup *setup = plan_deep_model(options);
    json_t *profile = profile_of(setup);
    const json_t *points = stage_member(profile, 1, "points");
    int teeth = 0;
    bool rising = false;
    int64_t extreme = INT64_MAX;
    for (size_t i = 0; i < json_array_size(points); i++) {
        int64_t bytes = point_bytes(json_array_get(points, i)).of[kind];
        extreme = rising ? MAX(extreme, bytes) : MIN(extreme, bytes);
        if (llabs(bytes - extreme) >= height) {
            rising = !rising;
            teeth += rising;
            extreme = bytes;
        }
    }
    json_decref(profile);
    setup_close(setup);
    return teeth;
}

TEST(checkpointing_has_a_tooth_for_each_layer)
{
    int64_t height = 14 * TOKENS * HIDDEN * 2; /* a layer keeps more; backward's own temporaries are less */
    assert_int_equal(count_teeth("grad-checkpoint=true", KIND_ACTIVATIONS, height), LAYERS);
    assert_int_equal(count_teeth("", KIND_ACTIVATIONS, height), 0);
}

TEST(gradients_come_and_go_with_updates_in_backward)
{
    int64_t height = 2 * HIDDEN * HIDDEN;
    assert_in_range(count_teeth("step-in-backward=true", KIND_GRADIENTS, height), LAYERS, LAYERS + 1);
    assert_int_equal(count_teeth("", KIND_GRADIENTS, height), 0);
}

TEST(like_tensors_of_all_layers_are_counted_together)
{
    Setup *setup = plan_deep_model("");
    json_t *profile = profile_of(setup);
    json_t *expected = json_pack("{s:s, s:s, s:s, s:i, s:i, s:i, s:i}", "name", "mlp.gate_up", "kind",
                                 "activations", "dtype", "bf16", "rows", TOKENS, "cols", 512, "count", LAYERS,
                                 "bytes", LAYERS * TOKENS * 512 * 2);
    assert_true(json_equal(json_array_get(json_member(profile, "activations"), 0), expected));
    json_decref(expected);
    json_decref(profile);
    setup_close(setup);
}

static void check_label(const char *options, const char *label)
{
    Setup *setup = open_parity_run(FOR_PLAN, "llama", false, NULL, "%s", options);
    assert_ok(setup_compile(setup));
    json_t *summary = plan_summary(setup->compiled, &setup->machine),
           *run = report_entry(setup->compiled, summary, NULL);
    assert_string_equal(run_text(run, "method"), label);
    json_decref(run);
    json_decref(summary);
    setup_close(setup);
}

TEST(a_label_names_only_what_differs_from_the_method)
{
    check_label("lr=0.1", "fp32");
    check_label("method=adam8 precision=bf16 optimizer=adamw8 rounding=nearest", "adam8+rounding=nearest");
    check_label("method=lora grad-checkpoint=true offload=optimizer,activations",
                "lora+precision=fp32+grad-checkpoint+offload=optimizer:activations");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_thinned_profile_keeps_the_ledgers_peaks),
        cmocka_unit_test(checkpointing_has_a_tooth_for_each_layer),
        cmocka_unit_test(gradients_come_and_go_with_updates_in_backward),
        cmocka_unit_test(like_tensors_of_all_layers_are_counted_together),
        cmocka_unit_test(a_label_names_only_what_differs_from_the_method),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
