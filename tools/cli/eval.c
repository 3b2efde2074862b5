#include <math.h>

#include "tools/cli/cli.h"
#include "tools/train/checkpoint/identity.h"
#include "tools/train/stages/evaluate.h"
#include "tools/train/result/profile_rows.h"
#include "tools/train/result/report.h"
#include "tools/train/result/summary.h"

#define WORST_SHOWN 5

static json_t *result_json(const Job *job, const Evaluation *e)
{
    if (!e->classified)
        return json_pack("{s:o, s:o, s:I}", "loss", json_finite(e->loss), "perplexity",
                         json_finite(exp(e->loss)), "tokens", (json_int_t)e->targets);
    json_t *result = json_pack("{s:o, s:f, s:I}", "loss", json_finite(e->loss), "accuracy", e->accuracy,
                               "examples", (json_int_t)e->targets);
    class_metrics_summarise(job->tally, job->source.classes, result);
    return result;
}

static void print_accuracy(const Job *job, const Evaluation *e)
{
    FILE *to = table_stream(job);
    fprintf(to, "loss %.4f, accuracy %.2f%%, over %lld examples\n", e->loss, 100 * e->accuracy,
            (long long)e->targets);
    ClassScore worst[WORST_SHOWN];
    int count = class_metrics_worst(job->tally, worst, WORST_SHOWN);
    fputs(count > 0 ? "The worst classes:\n" : "", to);
    for (const ClassScore *s = worst; s < worst + count; s++) {
        fprintf(to, "  %5.1f%% of %-6lld ", 100.0 * (double)s->correct / (double)s->examples,
                (long long)s->examples);
        print_plain(to, classes_name(job->source.classes, s->number));
        fputc('\n', to);
    }
}

/* The --out of a --config is that of the run which wrote it. */
static Status save_report(const Job *job, json_t *summary, json_t *result)
{
    if (job->options.origin.out != GIVEN)
        return STATUS_OK;
    json_object_update(summary, result);
    json_object_set(summary, "eval_loss", json_object_get(result, "loss"));
    if (job->tally)
        json_object_set(summary, "eval_accuracy", json_object_get(result, "accuracy"));
    json_object_del(summary, "loss");
    json_t *runs = json_pack("[o]", job_report_run(job, summary, NULL));
    Status status = job_report_save(&job->options, runs, job->reporter);
    json_decref(runs);
    if (status == STATUS_OK)
        job_trace_save(job);
    return status;
}

static Status present(const Job *job, const Evaluation *e, json_t *summary)
{
    if (!isfinite(e->loss))
        report_warning(job->reporter, "the loss is not finite; the model's weights may be damaged");
    json_t *result = result_json(job, e);
    profile_summarise(job->profile, result);
    if (job->options.json)
        print_json(result);
    else if (e->classified)
        print_accuracy(job, e);
    else
        fprintf(table_stream(job), "loss %.4f, perplexity %.2f, over %lld tokens\n", e->loss, exp(e->loss),
                (long long)e->targets);
    print_profile(table_stream(job), result, "batch");
    Status status = save_report(job, summary, result);
    json_decref(result);
    return status;
}

Status command_eval(Job *job)
{
    TRY(job_plan(job, (GenerationSize){0}));
    TRY(identity_check_ranks(job));
    TRY(load_or_explain(job));
    Evaluation e;
    TRY(job_evaluate(job, job->data.main.dataset, &e));
    Measured measured;
    json_t *summary;
    Status status = job_summarise_run(job, &measured, &summary);
    if (status == STATUS_OK)
        status = ON_RANK_0(job, present(job, &e, summary));
    json_decref(summary);
    return status;
}
