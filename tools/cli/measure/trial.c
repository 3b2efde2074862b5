#include "tools/cli/measure/trial.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "data/size_text.h"
#include "tools/launch/ending.h"
#include "tools/launch/launch.h"
#include "tools/report/report.h"
#include "tools/train/result/summary.h"
#include "tools/train/stages/reference.h"

#define PROGRAM "heft"

static TrialListener current_listener; /* of the trial that this process is running */

/* Releases `value`. */
static Status send(const char *key, json_t *value)
{
    Status status = current_listener.take && launch_is_rank_0()
                        ? current_listener.take(current_listener.context, key, value)
                        : STATUS_OK;
    json_decref(value);
    return status;
}

static void send_note(void *context, Message message)
{
    (void)context;
    send(message.warns ? "warning" : "note", json_text(message.text));
}

static void send_progress(void *context, const char *what, int64_t done, int64_t total)
{
    (void)context;
    send("progress", json_pack("[o, I, I]", json_text(what), (json_int_t)done, (json_int_t)total));
}

static Status send_plan(const CompiledRun *compiled, const Machine *machine)
{
    const Settings *settings = compiled->settings;
    json_t *summary = plan_summary(compiled, machine);
    json_object_set_new(summary, "random_weights", json_boolean(settings->random_weights));
    if (settings->ranks.count > 1) {
        StepCost cost = step_cost_create(compiled);
        json_object_set_new(summary, "exchanged_bytes", json_integer(cost.sent_bytes));
        step_cost_free(&cost);
    }
    TRY(send("run", summary));
    if (compiled_fits(compiled, machine->budget))
        return STATUS_OK;
    return FAIL_NO_FIT("too large: %s %s",
                       settings->options.memory ? "--memory allows" : "the free memory is",
                       size_text(machine->budget.bytes).text);
}

/* Step 0 is before any training. */
static Status send_evaluation(const LoadedRun *loaded, int64_t step)
{
    Evaluation evaluation = {0};
    Status status = evaluate(loaded, &loaded->data->held_out, NULL, &evaluation);
    if (status == STATUS_OK) {
        json_t *line = json_pack("{s:I}", "step", (json_int_t)step), *keys = json_object();
        evaluation_log(&evaluation, "", line);
        evaluation_log(&evaluation, step == 0 ? "_before" : "", keys);
        if (step > 0)
            json_object_update(keys, evaluation.details);
        send("metric", line);
        status = send("run", keys);
    }
    evaluation_free(&evaluation);
    return status;
}

static Status take_steps(const LoadedRun *loaded, const Timetable *timetable)
{
    TRY(send("start", json_integer(timetable->total_steps)));
    if (loaded->data->held_out.dataset)
        TRY(send_evaluation(loaded, 0));
    Stepper stepper = stepper_create(loaded, timetable);
    StepResult last = {0};
    Timing timed = {0};
    for (int64_t step = 1; step <= timetable->total_steps; step++) {
        TRY(stepper_step(&stepper, step - 1, &last));
        if (step > 1)
            timing_add(&timed, &last);
        TRY(send("metric", stepper_log_line(&stepper, &last)));
        TRY(stepper_check(&stepper, &last));
        if (evaluates_after(timetable, step, last.examples))
            TRY(send_evaluation(loaded, step));
    }
    Measured measured;
    json_t *summary;
    Status status = run_summary_of_ranks(loaded, &measured, &summary);
    stepper_summarise(&stepper, timetable->total_steps, last.loss, timed, summary);
    Status sent = send("run", summary);
    return status == STATUS_OK ? sent : status;
}

static Status run_stages(const Trial *trial, Timetable *timetable, Setup **opened)
{
    static const Reporter reporter = {send_note, send_progress};
    TRY(setup_open(&trial->options, (Goal){MODE_TRAIN, .trial = true}, launch_process(), &reporter, opened));
    Setup *setup = *opened;
    TRY(setup_read_data(setup));
    if (trial->layers > 0) {
        setup->settings.source.config.layers = trial->layers;
        setup->settings.random_weights = true;
    }
    TRY(setup_compile(setup));
    TRY(send_plan(setup->compiled, &setup->machine));
    if (trial->options.origin.data == UNSET)
        TRY(data_synthesise(&setup->settings, &setup->data));
    TRY(timetable_open(&setup->settings, &setup->data, timetable));
    TRY(setup_load(setup));
    TRY(reference_compute(setup->loaded, timetable, (ReferenceProgress){0}));
    return take_steps(setup->loaded, timetable);
}

Status trial_run_here(const Trial *trial, TrialListener listener, Setup **setup)
{
    TRY(launch_gpus(&trial->options));
    if (launch_role() == SUPERVISOR)
        return STATUS_OK;
    current_listener = listener;
    Timetable timetable = {0};
    Status status = run_stages(trial, &timetable, setup);
    timetable_close(&timetable);
    const CompiledRun *compiled = (*setup)->compiled;
    if (trial->options.out && compiled &&
        compiled->predicted > 0) /* last, so that it is no part of the peak */
        send("run", json_pack("{s:o}", "memory_profile", report_profile(&compiled->plan, compiled->step)));
    current_listener = (TrialListener){0};
    return status;
}

/* A trial travels as arguments: its layers, then the name, origin and text of each option that was set. */
static Status start_process(const Trial *trial, int channel, pid_t *child)
{
    ARRAY(char *) words = {0};
    ARRAY_PUSH(&words, text_copy(PROGRAM));
    ARRAY_PUSH(&words, text_copy(TRIAL_COMMAND));
    ARRAY_PUSH(&words, text_format("%d", trial->layers));
    EACH_OPTION (info) {
        Origin origin = option_origin(&trial->options, info);
        const Paths *paths =
            info->type == TYPE_PATHS ? (const Paths *)((const char *)&trial->options + info->offset) : NULL;
        for (int64_t i = 0; origin >= CONFIGURED && i < (paths ? paths->list.count : 1); i++) {
            ARRAY_PUSH(&words, text_copy(info->name));
            ARRAY_PUSH(&words, text_copy(origin == GIVEN ? "given" : "configured"));
            ARRAY_PUSH(&words,
                       text_copy(paths ? paths->list.items[i] : option_text(&trial->options, info).text));
        }
    }
    ARRAY_PUSH(&words, NULL);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, channel, STDOUT_FILENO);
    int error = posix_spawn(child, "/proc/self/exe", &actions, NULL, words.items, environ);
    posix_spawn_file_actions_destroy(&actions);
    for (int64_t i = 0; i < words.count; i++)
        free(words.items[i]);
    free(words.items);
    return error ? FAIL("cannot start a process for it: %s", strerror(error)) : STATUS_OK;
}

/* Each is a line with a JSON object of one member. Other lines, such as a library may print, are skipped. */
static void read_messages(FILE *channel, TrialListener listener)
{
    char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, channel) > 0) {
        json_t *message = json_loads(line, 0, NULL), *value;
        const char *key;
        json_object_foreach (message, key, value)
            listener.take(listener.context, key, value);
        json_decref(message);
    }
    free(line);
}

Status trial_spawn(const Trial *trial, TrialListener listener)
{
    int ends[2];
    FILE *channel = pipe2(ends, O_CLOEXEC) == 0 ? fdopen(ends[0], "r") : NULL;
    if (!channel)
        return FAIL("cannot make a pipe for it: %s", strerror(errno));
    signal(SIGCHLD, SIG_DFL); /* were it ignored, the way that the child ended would be lost */
    pid_t child;
    Status status = start_process(trial, ends[1], &child);
    close(ends[1]);
    read_messages(channel, listener);
    fclose(channel);
    TRY(status);
    int how = wait_for_process(child);
    return how ? process_failure(how) : STATUS_OK;
}

static Status read_trial(char **words, Trial *trial)
{
    long layers = words[0] ? strtol(words[0], NULL, 10) : -1;
    if (layers < 0 || layers > MAX_LAYERS)
        return FAIL_USAGE(TRIAL_COMMAND " is for heft's own use; see heft measure --help");
    trial->layers = (int32_t)layers;
    for (words++; words[0] && words[1] && words[2]; words += 3) {
        const OptionInfo *info;
        TRY(option_find(words[0], FOR_MEASURE, &info));
        if (info->type == TYPE_PATHS && option_origin(&trial->options, info) != UNSET)
            TRY(option_add_path(&trial->options, info, words[2]));
        else
            TRY(option_set(&trial->options, info, words[2],
                           text_equal(words[1], "given") ? GIVEN : CONFIGURED));
    }
    return STATUS_OK;
}

static Status write_message(void *channel, const char *key, json_t *value)
{
    json_t *message = json_pack("{s:O}", key, value);
    bool sent = json_dumpf(message, channel, JSON_COMPACT) == 0 && fputc('\n', channel) != EOF &&
                fflush(channel) == 0;
    json_decref(message);
    return sent ? STATUS_OK : FAIL("heft measure no longer listens to this run");
}

Status trial_serve(char **arguments, Options *options, Setup **setup)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL); /* if the parent is gone already, the first message fails instead */
    prctl(PR_SET_NAME, PROGRAM);      /* or else `top` would show "exe" */
    Trial trial = {*options};
    TRY(read_trial(arguments, &trial));
    Status status = trial_run_here(&trial, (TrialListener){write_message, stdout}, setup);
    if (status == STATUS_OK || launch_role() == SUPERVISED) /* whose supervisor reports for all the ranks */
        return status;
    json_t *failure = json_pack("[i, o]", (int)status, json_text(status_message()));
    status = write_message(stdout, "failure", failure);
    json_decref(failure);
    return status;
}
