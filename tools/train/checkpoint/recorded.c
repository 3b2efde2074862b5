#include "tools/train/checkpoint/recorded.h"

#include <stdlib.h>

#include "tools/train/checkpoint/checkpoint.h"
#include "tools/train/checkpoint/fingerprint.h"

/* These give a new reference to a run's fingerprint, or null. Damage is left for resuming to report. */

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
    Steps steps = checkpoint_steps(folder);
    json_t *run = NULL;
    for (int64_t i = steps.count - 1; i >= 0 && !run; i--)
        run = of_checkpoint(checkpoint_path(folder, steps.items[i]).text);
    free(steps.items);
    return run;
}

/* With --overwrite, a new run may take the result's place, and must inherit nothing from it. */
static json_t *of_result(const Options *o)
{
    json_t *run = NULL;
    Path path = out_coming_summary(o->out);
    if (!is_file(path.text) || fingerprint_read_summary(path.text, &run) != STATUS_OK || !o->overwrite ||
        fingerprint_is_old_run_of(run, o))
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
        run = is_checkpoint(from) ? of_checkpoint(from) : of_newest(from);
    return !run && o->resume ? of_result(o) : run;
}

#define IS_SET(options, field) ((options)->origin.field > DEFAULTED)

static int64_t common_divisor(int64_t a, int64_t b)
{
    return b == 0 ? a : common_divisor(b, a % b);
}

/* Whichever of --batch-size and --grad-accum is left out makes the step as large as it was. */
static void choose_split(const Options *o, int ranks, const json_t *run, json_t *chosen)
{
    int64_t rows = json_integer_value(json_member(json_member(run, "inputs"), "rows_per_step"));
    int64_t before = json_integer_value(json_member(json_member(run, "options"), "batch-size"));
    if (rows <= 0 || before <= 0)
        return;
    int64_t per_rank = MAX(rows / ranks, 1);
    int64_t batch = IS_SET(o, batch_size)   ? o->batch_size
                    : IS_SET(o, grad_accum) ? MAX(per_rank / o->grad_accum, 1)
                                            : common_divisor(per_rank, before);
    if (!IS_SET(o, batch_size))
        json_object_set_new(chosen, "batch-size", json_integer(batch));
    if (!IS_SET(o, grad_accum))
        json_object_set_new(chosen, "grad-accum", json_integer(MAX(per_rank / batch, 1)));
}

static bool is_adopted(const Options *o, const OptionInfo *info, const json_t *recorded)
{
    if (option_origin(o, info) > DEFAULTED ||
        (info->rival && option_origin(o, option_named(info->rival)) > DEFAULTED))
        return false;
    /* Another method is refused, and its parts would only hide the cause. */
    if (info->flags & OF_METHOD && IS_SET(o, method))
        return text_equal(OPTION_TEXT(o, "method"), json_string_value(json_member(recorded, "method")));
    return !(info->flags & MAY_CHANGE) || info->flags & STAYS;
}

/* A new object of options, as --config takes them. */
static json_t *choose(const Options *o, int ranks, const json_t *run)
{
    json_t *recorded = json_member(run, "options"), *chosen = json_object();
    EACH_OPTION (info)
        if (json_member(recorded, info->name) && is_adopted(o, info, recorded))
            json_object_set(chosen, info->name, json_member(recorded, info->name));
    choose_split(o, ranks, run, chosen);
    return chosen;
}

Status adopt_recorded_options(Options *options, const Process *process, const Reporter *reporter)
{
    json_t *run = process->world.own == 0 || !process->share ? find_run(options) : NULL;
    json_t *chosen = choose(options, process->world.count, run);
    json_decref(run);
    Status status = process->share ? process->share(&chosen) : STATUS_OK;
    if (status == STATUS_OK && json_object_size(chosen) > 0) {
        report_note(reporter, "options that are not given keep the values of the run that is resumed");
        if (options_take_config(options, chosen) != STATUS_OK)
            status =
                FAIL("the run to resume recorded an option that this heft cannot take: %s", status_message());
    }
    json_decref(chosen);
    return status;
}
