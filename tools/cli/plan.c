#include "tools/cli/cli.h"
#include "tools/train/fit/advice.h"
#include "tools/train/fit/outlook.h"
#include "tools/train/result/report.h"
#include "data/size_text.h"

static void print_verdict(const Job *job)
{
    int64_t spare = job->budget - job->compiled->predicted;
    if (job_check_fit(job) == STATUS_OK) {
        printf("It fits, with %s to spare.\n", size_text(spare).text);
        return;
    }
    fputs("As it is, ", stdout);
    print_prose(stdout, status_message());
    putchar('\n');
}

static Status plan_one(Job *job)
{
    TRY(job_plan(job, (GenerationSize){0}));
    json_t *outlook = job_outlook(job), *runs = json_array();
    if (job->options.json) {
        print_json(outlook);
    } else {
        print_plan(job);
        print_outlook(job, outlook);
        print_verdict(job);
    }
    if (job->options.origin.out != UNSET)
        json_array_append_new(runs, job_report_run(job, outlook, NULL));
    Status status = job_report_save(&job->options, runs, job->reporter);
    json_decref(runs);
    json_decref(outlook);
    return status;
}

static Status compare(const Job *job)
{
    json_t *rows;
    Status status = job_compare(job, &rows);
    json_t *object = json_pack("{s:o}", "runs", rows);
    if (status == STATUS_OK && job->options.json)
        print_json(object);
    else if (status == STATUS_OK)
        print_comparison(job, rows);
    if (status == STATUS_OK && job->options.origin.out != UNSET)
        status = job_report_comparison(job, rows);
    json_decref(object);
    return status;
}

Status command_plan(Job *job)
{
    return job_compares(job) ? compare(job) : plan_one(job);
}
