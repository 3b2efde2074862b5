#include "data/size_text.h"
#include "tools/cli/commands.h"
#include "tools/cli/compare.h"
#include "tools/cli/presets.h"
#include "tools/train/dry_run.h"
#include "tools/train/fit/advice.h"
#include "tools/train/preset_data.h"
#include "tools/train/result/report.h"

#define LABEL "%-18s"

static void print_max_sequence(const CompiledRun *compiled, const json_t *summary)
{
    const Options *o = &compiled->settings->options;
    double length = number_in(summary, "longest_seq_len"), positions = compiled->config.max_positions;
    printf(LABEL "%s%s", "max sequence", length > 0 ? figure(length, 0).text : "none",
           length > 0 ? " tokens" : "");
    if (!o->inference)
        printf(", in a batch of %lld", (long long)o->batch_size);
    if (length > positions)
        printf("; the model was made for only %s", figure(positions, 0).text);
    else if (length == positions && compiled->config.learned_positions)
        printf("; that is the model's own limit");
    putchar('\n');
}

static void print_limits(const CompiledRun *compiled, const json_t *summary)
{
    double batch = number_in(summary, "largest_batch_size"), gpus = number_in(summary, "fewest_gpus");
    if (batch >= 0)
        printf(LABEL "%s%s, at %s\n", "max batch", batch > 0 ? figure(batch, 0).text : "none",
               batch > 0 && has_pairs(compiled->settings) ? batch > 1 ? " pairs" : " pair" : "",
               example_text(summary).text);
    if (json_member(summary, "longest_seq_len"))
        print_max_sequence(compiled, summary);
    if (gpus == 0)
        printf(LABEL "no number is enough, since each holds a whole batch and %s\n", "min GPUs",
               can_shard(compiled->settings) ? "whole layers" : "Adafactor cannot shard the model");
    else if (gpus > 1)
        printf(LABEL "%s, with --zero %.0f\n", "min GPUs", figure(gpus, 0).text,
               number_in(summary, "fewest_gpus_zero"));
    else if (gpus == 1 && compiled->settings->ranks.count > 1)
        printf(LABEL "1\n", "min GPUs");
}

static void print_link(const char *name, const json_t *link)
{
    if (!link)
        return;
    printf(LABEL "at least %s s at %g GB/s", name,
           rough_figure(number_in(link, "least_exchange_seconds")).text,
           number_in(link, "gigabytes_per_second"));
    if (json_member(link, "least_step_seconds"))
        printf(", in a step of at least %s s", rough_figure(number_in(link, "least_step_seconds")).text);
    putchar('\n');
}

static void print_traffic(const json_t *summary, const GpuSpec *gpu, int ranks)
{
    const json_t *links = json_member(summary, "links");
    printf(LABEL "%s, sent and received by each rank\n", "traffic per step",
           size_text((int64_t)number_in(summary, "exchanged_bytes")).text);
    print_link("  over PCIe", json_member(links, "pcie"));
    print_link("  over NVLink", json_member(links, "nvlink"));
    printf(LABEL "(an estimate from %s peak rates%s)\n", "", gpu ? "the links'" : "typical GPU links'",
           ranks > BOARD_GPUS ? "; a network between machines is not counted" : "");
}

static Path duration_text(double hours)
{
    double minutes = 60 * hours;
    return hours >= 1     ? path_format("%s hours", rough_figure(hours).text)
           : minutes >= 1 ? path_format("%s minutes", rough_figure(minutes).text)
                          : path_format("%s s", rough_figure(60 * minutes).text);
}

static void print_times(const json_t *summary, const Options *o, int ranks)
{
    printf(LABEL "at least %s s%s (an estimate from the GPU's peak rates; a real run is slower)\n",
           o->inference ? "time per token" : "time per step",
           rough_figure(number_in(summary, o->inference ? "least_token_seconds" : "least_step_seconds")).text,
           o->inference ? " with a full cache" : "");
    if (!json_member(summary, "least_hours"))
        return;
    double steps = number_in(summary, "steps");
    printf(LABEL "at least %s for ", "whole run", duration_text(number_in(summary, "least_hours")).text);
    if (has_run_length(o))
        printf("%s %s", figure(o->tokens + o->examples, 0).text,
               o->origin.tokens != UNSET ? "tokens" : "examples");
    else
        printf("%s step%s on this data", figure(steps, 0).text, plural((int64_t)steps));
    if (json_member(summary, "least_cost"))
        printf(", costing at least %s", rough_figure(number_in(summary, "least_cost")).text);
    if (json_member(summary, "least_cost") && ranks > 1)
        printf(" for all %d GPUs", ranks);
    puts(" (an estimate too, without loading or evaluation)");
    if (json_member(summary, "least_reference_hours"))
        printf(LABEL "at least %s of that, before the first step\n", "  the reference",
               duration_text(number_in(summary, "least_reference_hours")).text);
}

static void print_plan(const CompiledRun *compiled, const Machine *machine, const json_t *summary)
{
    const Options *o = &compiled->settings->options;
    int ranks = compiled->settings->ranks.count;
    print_overview(compiled, machine);
    print_memory_table(compiled, NULL);
    putchar('\n');
    print_limits(compiled, summary);
    if (ranks > 1)
        print_traffic(summary, machine->gpu, ranks);
    if (o->card)
        print_times(summary, o, ranks);
    if (o->card || ranks > 1)
        putchar('\n');
    if (check_fit(compiled, machine) == STATUS_OK) {
        printf("It fits, with %s to spare.\n", size_text(machine->budget.bytes - compiled->predicted).text);
        return;
    }
    fputs("As it is, ", stdout);
    print_prose(stdout, status_message());
    putchar('\n');
}

Status command_plan(const Options *options, Setup **opened)
{
    Goal goal;
    if (!options->model && !options->card)
        return FAIL_USAGE("this command needs --model MODEL, such as --model HuggingFaceTB/SmolLM2-135M; or "
                          "--card GPU, to list what fits on it");
    TRY(dry_run_goal(options, &goal));
    if (options->card)
        gpus_note_sizes(options->card, &CONSOLE);
    if (!options->model)
        return list_presets(options, goal, opened);
    Options asked = *options;
    count_text_for_preset(&asked, &CONSOLE);
    TRY(open_run(&asked, goal, opened));
    Setup *setup = *opened;
    TRY(setup_read_data(setup));
    if (goal.compares)
        return compare_plans(&setup->settings, &setup->machine);
    TRY(setup_compile(setup));

    json_t *summary = dry_run_summary(setup->compiled, &setup->machine), *runs = json_array();
    if (options->json)
        print_json(summary);
    else
        print_plan(setup->compiled, &setup->machine, summary);
    if (options->out)
        json_array_append_new(runs, report_entry(setup->compiled, summary, NULL));
    Status status = report_save(&setup->settings.options, runs, &CONSOLE);
    json_decref(runs);
    json_decref(summary);
    return status;
}
