#include "tools/train/checkpoint/recorded.h"

#include <stdlib.h>

#include "tools/train/checkpoint/identity.h"
#include "tools/train/checkpoint/shelf.h"
#include "tools/train/stages/ranks.h"
#include "tools/launch/launch.h"
#include "tools/train/result/replace.h"

/* These give a new reference to a run's identity, or null. Damage is left for resuming to report. */

static json_t *of_checkpoint(const char *folder)
{
    Checkpoint checkpoint;
    json_t *run =
        checkpoint_peek_checked(folder, &checkpoint) == STATUS_OK ? json_incref(checkpoint.json) : NULL;
    checkpoint_close(&checkpoint);
    return run;
}

static json_t *of_newest(const char *folder)
{
    Steps steps = shelf_list(folder);
    json_t *run = NULL;
    for (int64_t i = steps.count - 1; i >= 0 && !run; i--)
        run = of_checkpoint(shelf_path(folder, steps.items[i]).text);
    free(steps.items);
    return run;
}

/* With --overwrite, a new run may take the result's place, and must inherit nothing from it. */
static json_t *of_result(const Options *o)
{
    json_t *run = NULL;
    Path path = replace_coming_summary(o->out);
    if (!is_file(path.text) || identity_read_summary(path.text, &run) != STATUS_OK || !o->overwrite ||
        identity_is_old_run_of(run, o))
        return run;
    json_decref(run);
    return NULL;
}

/* In the order in which start.c looks. */
static json_t *find_run(const Options *o)
{
    const char *from = o->resume_from;
    json_t *run = o->resume ? of_newest(o->out) : NULL;
    if (!run && from)
        run = shelf_is_ours(from) ? of_checkpoint(from) : of_newest(from);
    return !run && o->resume ? of_result(o) : run;
}

static bool is_given(const Option *option)
{
    return option->origin > DEFAULTED;
}

static int64_t common_divisor(int64_t a, int64_t b)
{
    return b == 0 ? a : common_divisor(b, a % b);
}

/* Whichever of --batch-size and --grad-accum is left out makes the step as large as it was. */
static void choose_split(const Options *o, const json_t *run, json_t *chosen)
{
    int64_t rows = json_integer_value(json_member(json_member(run, "inputs"), "rows_per_step"));
    int64_t before = json_integer_value(json_member(json_member(run, "options"), "batch-size"));
    if (rows <= 0 || before <= 0)
        return;
    int64_t per_rank = MAX(rows / o->ranks.count, 1);
    int64_t batch = is_given(&o->batch_size)   ? o->batch_size
                    : is_given(&o->grad_accum) ? MAX(per_rank / o->grad_accum, 1)
                                               : common_divisor(per_rank, before);
    if (!is_given(&o->batch_size))
        json_object_set_new(chosen, "batch-size", json_integer(batch));
    if (!is_given(&o->grad_accum))
        json_object_set_new(chosen, "grad-accum", json_integer(MAX(per_rank / batch, 1)));
}

static bool is_adopted(const Options *o, const OptionInfo *info, const json_t *recorded)
{
    const Option *option = option_at(o, info);
    if (is_given(option))
        return false;
    if (option == &o->epochs || option == &o->steps)
        return !is_given(&o->epochs) && !is_given(&o->steps);
    if (option == &o->eval_split)
        return !is_given(&o->eval_data);
    /* Another method is refused, and its parts would only hide the cause. */
    if (is_part_of_method(o, option) && is_given(&o->method))
        return text_equal(o->method.text, json_string_value(json_member(recorded, "method")));
    return option == &o->chat_date || !identity_may_change(info->name);
}

/* A new object of options, as --config takes them. */
static json_t *choose(const Options *o, const json_t *run)
{
    json_t *recorded = json_member(run, "options"), *chosen = json_object();
    EACH_OPTION (info)
        if (json_member(recorded, info->name) && is_adopted(o, info, recorded))
            json_object_set(chosen, info->name, json_member(recorded, info->name));
    choose_split(o, run, chosen);
    return chosen;
}

static Status adopt(Job *job, json_t *chosen)
{
    if (json_object_size(chosen) > 0)
        report_note(job->reporter, "options that are not given keep the values of the run that is resumed");
    if (options_take_config(&job->options, chosen, COMMAND_TRAIN) != STATUS_OK ||
        options_take_config(&job->asked, chosen, COMMAND_TRAIN) != STATUS_OK)
        return FAIL("the run to resume recorded an option that this heft cannot take: %s", status_message());
    return STATUS_OK;
}

Status recorded_adopt(Job *job)
{
    /* A rank that was given `eval` by mistake must meet the others here, to be told so later. */
    if (!(job->command & (COMMAND_TRAIN | COMMAND_EVAL)))
        return STATUS_OK;
    bool looks = job->command == COMMAND_TRAIN && (job_leads(job) || launch_seat().part == PART_SUPERVISED);
    json_t *run = looks ? find_run(&job->options) : NULL, *chosen = choose(&job->options, run);
    json_decref(run);
    Status status = launch_share(&chosen);
    if (status == STATUS_OK)
        status = adopt(job, chosen);
    json_decref(chosen);
    return status;
}
