#include <math.h>

#include "tools/cli/commands.h"
#include "tools/train/checkpoint/fingerprint.h"
#include "tools/train/result/profile.h"
#include "tools/train/result/report.h"
#include "tools/train/result/summary.h"

#define WORST_SHOWN 5

static double accuracy(const json_t *score)
{
    return number_in(score, "correct") / number_in(score, "examples");
}

static void print_worst_classes(FILE *to, json_t *scores)
{
    json_t *left = json_copy(scores);
    for (int shown = 0; shown < WORST_SHOWN; shown++) {
        const json_t *worst = NULL, *score;
        size_t i, place = 0;
        json_array_foreach (left, i, score) {
            if (accuracy(score) < (worst ? accuracy(worst) : 1)) {
                worst = score;
                place = i;
            }
        }
        if (!worst)
            break;
        fputs(shown ? "" : "The worst classes:\n", to);
        print_line(to, "  %5.1f%% of %-6.0f %s", 100 * accuracy(worst), number_in(worst, "examples"),
                   text_in(worst, "label"));
        json_array_remove(left, place);
    }
    json_decref(left);
}

static void print_figures(FILE *to, const Evaluation *e, const json_t *result)
{
    fprintf(to, "loss %.4f", e->loss);
    if (json_object_get(result, "perplexity"))
        fprintf(to, ", perplexity %.2f", exp(e->loss));
    if (json_member(result, "accuracy"))
        fprintf(to, ", accuracy %.2f%%", 100 * number_in(result, "accuracy"));
    fprintf(to, ", over %lld %s\n", (long long)e->targets,
            json_member(result, "tokens") ? "tokens" : "examples");
    print_worst_classes(to, json_member(result, "classes"));
}

/* The --out of a --config is that of the run which wrote it. */
static Status save_report(const LoadedRun *loaded, const Evaluation *e, json_t *result, json_t *summary)
{
    const Options *o = &loaded->settings->options;
    if (o->origin.out != GIVEN)
        return STATUS_OK;
    json_object_update(summary, result);
    json_object_del(summary, "loss");
    evaluation_log(e, "", summary);
    json_t *runs = json_pack("[o]", report_entry(loaded->compiled, summary, NULL));
    Status status = report_save(o, runs, &CONSOLE);
    json_decref(runs);
    if (status == STATUS_OK)
        report_save_trace(loaded);
    return status;
}

static Status present(const LoadedRun *loaded, const Evaluation *e, json_t *summary)
{
    const Options *o = &loaded->settings->options;
    if (!isfinite(e->loss))
        report_warning(&CONSOLE, "the loss is not finite; the model's weights may be damaged");
    json_t *result = evaluation_json(e);
    profile_summarise(loaded->profile, result);
    if (o->json)
        print_json(result);
    else
        print_figures(text_stream(o), e, result);
    print_profile(text_stream(o), result, "batch");
    Status status = save_report(loaded, e, result, summary);
    json_decref(result);
    return status;
}

Status command_eval(const Options *options, Setup **opened)
{
    TRY(open_run(options, (Goal){MODE_EVALUATE}, opened));
    Setup *setup = *opened;
    TRY(setup_read_data(setup));
    TRY(setup_compile(setup));
    TRY(fingerprint_check_ranks(setup->compiled, &setup->machine, &setup->data));
    TRY(load_or_explain(setup));

    const LoadedRun *loaded = setup->loaded;
    Evaluation evaluation = {0};
    Measured measured;
    json_t *summary = NULL;
    Status status = evaluate(loaded, &setup->data.main, NULL, &evaluation);
    if (status == STATUS_OK)
        status = run_summary_of_ranks(loaded, &measured, &summary);
    if (status == STATUS_OK)
        status =
            ON_RANK_0(setup->machine.communicator, loaded->executor, present(loaded, &evaluation, summary));
    json_decref(summary);
    evaluation_free(&evaluation);
    return status;
}
