/* A trial travels as arguments: its layers, then the name, origin and text of each option that was set. A
 * message comes back as a line with a JSON object of one member. */
#include "tools/cli/measure/process.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "engine/base/util.h"
#include "models/config.h"
#include "tools/launch/launch.h"

#define PROGRAM "heft"
#define FROM_CONFIG "configured"
#define FROM_COMMAND_LINE "given"

static Status start(const Trial *trial, int channel, pid_t *child)
{
    char layers[16];
    snprintf(layers, sizeof layers, "%d", trial->layers);
    ARRAY(char *) words = {0};
    ARRAY_PUSH(&words, PROGRAM);
    ARRAY_PUSH(&words, TRIAL_COMMAND);
    ARRAY_PUSH(&words, layers);
    EACH_OPTION (info) {
        const Option *option = option_at(&trial->options, info);
        if (option->origin < CONFIGURED)
            continue;
        for (int64_t i = 0; i < MAX(option->paths.count, 1); i++) {
            ARRAY_PUSH(&words, (char *)info->name);
            ARRAY_PUSH(&words, option->origin == GIVEN ? FROM_COMMAND_LINE : FROM_CONFIG);
            ARRAY_PUSH(&words, option->paths.count ? option->paths.items[i] : option->text);
        }
    }
    ARRAY_PUSH(&words, NULL);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, channel, STDOUT_FILENO);
    int error = posix_spawn(child, "/proc/self/exe", &actions, NULL, words.items, environ);
    posix_spawn_file_actions_destroy(&actions);
    free(words.items);
    return error ? FAIL("cannot start a process for it: %s", strerror(error)) : STATUS_OK;
}

/* A line that is no message, such as one that a library printed, is passed over. */
static void relay(FILE *channel, TrialListener *listen, void *context)
{
    char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, channel) > 0) {
        json_t *message = json_loads(line, 0, NULL), *value;
        const char *key;
        json_object_foreach (message, key, value)
            listen(context, key, value);
        json_decref(message);
    }
    free(line);
}

static Status wait_for(pid_t child)
{
    int ending = 0;
    while (waitpid(child, &ending, 0) < 0 && errno == EINTR)
        continue;
    if (WIFSIGNALED(ending) && WTERMSIG(ending) == SIGKILL)
        return FAIL("its process was killed, most likely for want of memory");
    if (WIFSIGNALED(ending))
        return FAIL("its process died of signal %d (%s)", WTERMSIG(ending), strsignal(WTERMSIG(ending)));
    return WEXITSTATUS(ending) ? FAIL("its process ended with status %d", WEXITSTATUS(ending)) : STATUS_OK;
}

Status trial_spawn(const Trial *trial, TrialListener *listen, void *context)
{
    int ends[2];
    FILE *channel = pipe2(ends, O_CLOEXEC) == 0 ? fdopen(ends[0], "r") : NULL;
    if (!channel)
        return FAIL("cannot make a pipe for it: %s", strerror(errno));
    signal(SIGCHLD, SIG_DFL); /* were it ignored, the way that the child ended would be lost */
    pid_t child;
    Status status = start(trial, ends[1], &child);
    close(ends[1]);
    relay(channel, listen, context);
    fclose(channel);
    TRY(status);
    return wait_for(child);
}

static Status read_trial(char **words, Trial *trial)
{
    long layers = words[0] ? strtol(words[0], NULL, 10) : -1;
    if (layers < 0 || layers > MAX_LAYERS)
        return FAIL_USAGE(TRIAL_COMMAND " is for heft's own use; see heft measure --help");
    trial->layers = (int32_t)layers;
    for (words++; words[0] && words[1] && words[2]; words += 3) {
        const OptionInfo *info;
        TRY(option_find(words[0], COMMAND_MEASURE, &info));
        bool is_further_path = option_at(&trial->options, info)->paths.count > 0;
        TRY((is_further_path ? options_add_path : options_set)(&trial->options, info, words[2]));
        option_at(&trial->options, info)->origin = text_equal(words[1], FROM_CONFIG) ? CONFIGURED : GIVEN;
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

/* A rank of --gpus leaves its failure to its supervisor, which tells of them all. */
static Status serve(const Trial *trial, FILE *channel, Job **job)
{
    Status status = launch_gpus(&trial->options);
    if (status == STATUS_OK && launch_seat().part != PART_SUPERVISOR)
        status = trial_conduct(trial, write_message, channel, job);
    if (status == STATUS_OK || launch_seat().part == PART_SUPERVISED)
        return status;
    json_t *failure = json_pack("[i, o]", (int)status, json_text(status_message()));
    status = write_message(channel, "failure", failure);
    json_decref(failure);
    return status;
}

Status trial_serve(char **arguments, FILE *channel, Job **job)
{
    /* If the parent is gone already, the first message fails instead. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_NAME, PROGRAM); /* or else `top` would show "exe" */
    Trial trial = {options_create()};
    Status status = read_trial(arguments, &trial);
    if (status == STATUS_OK)
        status = serve(&trial, channel, job);
    options_free(&trial.options);
    return status;
}
