/* The calls that take a run from its options to its result, and the order that they must come in. */
#include "tools/train/dry_run.h"
#include "tools/train/library/run.h"
#include "tools/train/preset_data.h"

static Status check_not_ended(const HeftRun *run)
{
    return run->last_values ? FAIL_USAGE("this run has %s; heft_create() makes another",
                                         run->saved ? "been saved" : "failed")
                            : STATUS_OK;
}

static Status check_not_started(const HeftRun *run)
{
    TRY(check_not_ended(run));
    return run->trainer ? FAIL_USAGE("this run has started, so its options and its plan are fixed")
                        : STATUS_OK;
}

static Status check_started(const HeftRun *run)
{
    TRY(check_not_ended(run));
    return run->trainer ? STATUS_OK : FAIL_USAGE("this run has not started; call heft_start() first");
}

/* Gives back the memory, the device and --out. */
static void release(HeftRun *run)
{
    trainer_close(run->trainer);
    setup_close(run->setup);
    run->trainer = NULL;
    run->setup = NULL;
}

static Status set(HeftRun *run, const char *name, const char *value)
{
    TRY(check_not_started(run));
    if (text_starts_with(name, "-"))
        return FAIL_USAGE("name the option %s without its dashes", name);
    const OptionInfo *info;
    TRY(option_find(name, run->options.sets, &info));
    if (text_equal(name, "json"))
        return FAIL_USAGE("--json is for the command line; heft_text() gives JSON");
    if (!value)
        option_unset(&run->options, info);
    if (value || info->fallback)
        TRY(option_set(&run->options, info, value ? value : info->fallback, value ? GIVEN : DEFAULTED));
    release(run);
    return STATUS_OK;
}

HeftStatus heft_set(HeftRun *run, const char *name, const char *value)
{
    return run_enter(run) ? run_leave(run, set(run, name, value)) : HEFT_USAGE;
}

static Status set_number(HeftRun *run, const char *name, double value)
{
    const OptionInfo *info;
    bool is_switch = option_find(name, run->options.sets, &info) == STATUS_OK && info->type == TYPE_SWITCH;
    return set(run, name, is_switch ? value != 0 ? "true" : "false" : path_format("%.17g", value).text);
}

HeftStatus heft_set_number(HeftRun *run, const char *name, double value)
{
    return run_enter(run) ? run_leave(run, set_number(run, name, value)) : HEFT_USAGE;
}

static Status add(HeftRun *run, const char *name, const char *value)
{
    TRY(check_not_started(run));
    const OptionInfo *info;
    TRY(option_find(name, run->options.sets, &info));
    if (info->type != TYPE_PATHS)
        return FAIL_USAGE("--%s takes one value; give it with heft_set()", name);
    TRY(option_origin(&run->options, info) == UNSET ? option_set(&run->options, info, value, GIVEN)
                                                    : option_add_path(&run->options, info, value));
    release(run);
    return STATUS_OK;
}

HeftStatus heft_add(HeftRun *run, const char *name, const char *value)
{
    return run_enter(run) ? run_leave(run, add(run, name, value)) : HEFT_USAGE;
}

/* Fails if the options are fit only for a plan. */
static Status check_trainable(const Options *o)
{
    EACH_OPTION (info)
        if (!(info->sets & FOR_TRAIN) && option_origin(o, info) == GIVEN)
            return FAIL_USAGE("--%s is for a plan alone; set it to null to train", info->name);
    if (o->gpus > 1)
        return FAIL_USAGE("the library trains on one device; for --gpus %lld, run heft train",
                          (long long)o->gpus);
    TRY(options_require(o, "model"));
    TRY(options_require(o, "data"));
    TRY(options_require(o, "out"));
    return options_check(o);
}

/* It is a real run's plan where the options allow training, and otherwise a dry run's. */
static Status compile_anew(HeftRun *run, bool to_train)
{
    Options *o = &run->planned;
    *o = run->options;
    o->sets = FOR_TRAIN;
    if (o->config)
        TRY(options_read_config(o, o->config));
    Status trainable = check_trainable(o);
    if (to_train)
        TRY(trainable);
    Goal goal = {MODE_TRAIN};
    if (trainable != STATUS_OK) {
        o->sets = FOR_PLAN;
        TRY(dry_run_goal(o, &goal));
    }
    if (goal.compares)
        return FAIL_USAGE("a plan is of one method on one GPU; plan each in turn, or run heft plan");
    if (o->card)
        gpus_note_sizes(o->card, &run->reporter);
    count_text_for_preset(o, &run->reporter);
    TRY(setup_open(o, goal, ONE_PROCESS, &run->reporter, &run->setup));
    TRY(setup_read_data(run->setup));
    return setup_compile(run->setup);
}

static Status plan_anew(HeftRun *run, bool to_train)
{
    release(run);
    warnings_clear(&run->warnings);
    Status status = compile_anew(run, to_train);
    if (status != STATUS_OK)
        release(run);
    return status;
}

static Status plan(HeftRun *run)
{
    TRY(check_not_started(run));
    return plan_anew(run, false);
}

static Status start(HeftRun *run)
{
    static const TrainObserver nobody;
    TRY(check_not_started(run));
    if (!run->setup || run->setup->settings.goal.dry_run)
        TRY(plan_anew(run, true));
    Status status = trainer_open(run->setup, &nobody, &run->trainer);
    if (status != STATUS_OK)
        release(run);
    return status;
}

/* A refusal changes nothing, and any other failure leaves no way on. */
static Status end_on_failure(HeftRun *run, Status status)
{
    if (status == STATUS_OK || status == STATUS_USAGE)
        return status;
    Path message = path_format("%s", status_message());
    run->last_values = run_values(run);
    release(run);
    status_describe("%s", message.text);
    return status;
}

static Status step(HeftRun *run)
{
    TRY(check_started(run));
    if (trainer_steps_left(run->trainer) == 0)
        return FAIL_USAGE("this run has no steps left; heft_save() writes its result");
    return end_on_failure(run, trainer_step(run->trainer));
}

static Status evaluate_now(HeftRun *run)
{
    TRY(check_started(run));
    return end_on_failure(run, trainer_evaluate(run->trainer));
}

static Status checkpoint(HeftRun *run)
{
    TRY(check_started(run));
    return trainer_checkpoint(run->trainer);
}

static Status save(HeftRun *run)
{
    TRY(check_started(run));
    TrainResult result;
    Status status = trainer_finish(run->trainer, &result);
    if (status == STATUS_OK) {
        run->saved = true;
        run->last_values = trainer_progress(run->trainer);
        json_object_update(run->last_values, result.summary);
        release(run);
    }
    json_decref(result.summary);
    return end_on_failure(run, status);
}

static HeftStatus call(HeftRun *run, Status (*work)(HeftRun *run))
{
    return run_enter(run) ? run_leave(run, work(run)) : HEFT_USAGE;
}

HeftStatus heft_plan(HeftRun *run)
{
    return call(run, plan);
}

HeftStatus heft_start(HeftRun *run)
{
    return call(run, start);
}

int64_t heft_steps_left(const HeftRun *run)
{
    return run->trainer && !run->busy ? trainer_steps_left(run->trainer) : 0;
}

HeftStatus heft_step(HeftRun *run)
{
    return call(run, step);
}

HeftStatus heft_evaluate(HeftRun *run)
{
    return call(run, evaluate_now);
}

HeftStatus heft_checkpoint(HeftRun *run)
{
    return call(run, checkpoint);
}

HeftStatus heft_save(HeftRun *run)
{
    return call(run, save);
}
