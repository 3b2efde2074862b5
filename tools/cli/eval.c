#include <math.h>

#include "tools/cli/commands.h"
#include "tools/train/checkpoint/fingerprint.h"
#include "tools/train/result/owned.h"
#include "tools/train/result/profile.h"
#include "tools/train/result/report.h"
#include "tools/train/result/summary.h"
#include "tools/train/stages/reference.h"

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
    json_auto_t *figures = json_object();
    evaluation_log(e, "", figures);
    fputs(held_out_text(figures).text, to);
    if (json_object_get(result, "perplexity"))
        fprintf(to, ", perplexity %.2f", exp(e->loss));
    fprintf(to, ", over %lld %s\n", (long long)e->targets,
            json_member(result, "tokens")              ? "tokens"
            : json_object_get(result, "reward_margin") ? "pairs"
                                                       : "examples");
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

/* Without --reference, a result of DPO is measured as in its run only if it is an adapter that began anew. */
static Status check_unnamed_reference(const Source *source)
{
    bool is_adapter = source_has_adapter(source);
    const char *folder = (is_adapter ? source->adapter : source->base).folder.text;
    json_auto_t *summary = NULL;
    if (*folder)
        (void)json_read_if_present(path_join(folder, SUMMARY_FILE).text, &summary); /* it may be anyone's */
    const json_t *run = json_member(summary, "options");
    const char *start =
        json_string_value(json_member(run, json_member(run, "adapter") ? "adapter" : "model"));
    bool was_dpo = start && text_equal(json_string_value(json_member(run, "objective")), "dpo");
    if (was_dpo && !is_adapter)
        return FAIL_USAGE("rewards are measured against the model that DPO started from, which was %s; give "
                          "it with --reference, or score the chosen answers with --objective sft",
                          start);
    if (!is_adapter)
        report_warning(&CONSOLE,
                       "this model is its own reference, so every reward is 0; give --reference with "
                       "the model that it was tuned from, or --objective sft to score the chosen answers");
    else if (was_dpo && json_member(json_member(summary, "inputs"), "adapter"))
        report_warning(&CONSOLE,
                       "rewards are measured against the base model, but this adapter's run measured them "
                       "against %s; give that with --reference",
                       start);
    else
        report_note(&CONSOLE,
                    "rewards are measured against the adapter's base model; --reference names another");
    return STATUS_OK;
}

/* The reference goes first, so that only one model is held at a time. */
static Status load_with_reference(Setup *setup)
{
    const Settings *s = &setup->settings;
    const char *named = s->options.reference;
    ReferenceProgress progress = {print_reference_progress};
    bool is_own = has_pairs(s) && !named && !source_has_adapter(&s->source);
    if (has_pairs(s) && !named)
        TRY(check_unnamed_reference(&s->source));
    if (has_pairs(s) && !is_own && compiled_fits(setup->compiled, setup->machine.budget))
        TRY(reference_compute_by(named, s, &setup->machine, &setup->data, progress));
    TRY(load_or_explain(setup));
    return is_own ? reference_compute(setup->loaded, NULL, progress) : STATUS_OK;
}

Status command_eval(const Options *options, Setup **opened)
{
    TRY(open_run(options, (Goal){MODE_EVALUATE}, opened));
    Setup *setup = *opened;
    TRY(setup_read_data(setup));
    TRY(setup_compile(setup));
    TRY(fingerprint_check_ranks(setup->compiled, &setup->machine, &setup->data));
    TRY(load_with_reference(setup));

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
