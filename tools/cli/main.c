#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/suggest.h"
#include "tools/cli/commands.h"
#include "tools/cli/console/signals.h"
#include "tools/cli/measure/trial.h"

const Command COMMANDS[] = {
    {"train", "--model MODEL --data FILE --out DIR",
     "fine-tune a model, and show its memory, planned and measured", command_train, FOR_TRAIN,
     .has_ranks = true, .required = {"model", "data", "out"}},
    {"plan", "[--model MODEL] [--card GPU]",
     "show the memory that training would take, or what fits on a GPU", command_plan, FOR_PLAN},
    {"measure", "--model MODEL --methods A,B", "run a few real steps of each method, and compare them",
     command_measure, FOR_MEASURE, .has_ranks = true},
    {"eval", "--model MODEL --data FILE", "measure loss, and perplexity or accuracy", command_eval, FOR_EVAL,
     .has_ranks = true, .required = {"model", "data"}},
    {"generate", "--model MODEL [--prompt TEXT | --data FILE]",
     "chat, answer a question or a file of them, or continue a text", command_generate, FOR_GENERATE,
     .required = {"model"}},
    {"predict", "--model MODEL INPUT...",
     "classify image files or folders, texts, or lines of standard input", command_predict, FOR_PREDICT,
     .required = {"model"}},
    {"data", "--model MODEL --data FILE", "show examples as the model gets them, and what it is trained on",
     command_data, FOR_DATA, .required = {"model", "data"}},
    {"export", "--model MODEL --format hf|gguf --out PATH",
     "merge an adapter, and write a model for transformers, llama.cpp or Ollama", command_export, FOR_EXPORT},
    {"devices", "[--check]", "list the CPU and the GPUs, or test the kernels on one", command_devices,
     FOR_DEVICES},
    {NULL},
};

static const Command *find_command(const char *word)
{
    for (const Command *command = COMMANDS; command->name; command++)
        if (text_equal(word, command->name))
            return command;
    return NULL;
}

/* Takes `first` and the words from `*next` up to the next option, as a shell's glob gives them, and keeps the
 * paths of an earlier mention. Among predict's words, only those that name a file are paths. */
static Status parse_paths(const OptionInfo *info, const char *first, char ***next, Options *options)
{
    TRY(option_origin(options, info) == GIVEN ? option_add_path(options, info, first)
                                              : option_set(options, info, first, GIVEN));
    while (**next && !text_starts_with(**next, "-") &&
           (options->sets != FOR_PREDICT || is_file(**next) || is_folder(**next)))
        TRY(option_add_path(options, info, *(*next)++));
    return STATUS_OK;
}

/* Takes one option from `*next` on: --name VALUE, --name=VALUE, --switch or --no-switch. */
static Status parse_option(char ***next, Options *options)
{
    const char *word = *(*next)++;
    if (!text_starts_with(word, "--"))
        return FAIL_USAGE("unexpected \"%s\": options start with --, and a value with spaces needs quotes",
                          word);
    const char *equals = strchr(word, '='), *value = equals ? equals + 1 : NULL;
    Path name = path_format("%.*s", (int)strcspn(word + 2, "="), word + 2);
    bool negated = text_starts_with(name.text, "no-");

    const OptionInfo *info;
    if (option_find(name.text + (negated ? 3 : 0), options->sets, &info) != STATUS_OK)
        return negated ? FAIL_USAGE("--%s: %s", name.text, status_message()) : STATUS_USAGE;
    if (negated && (info->type != TYPE_SWITCH || value))
        return FAIL_USAGE("unknown option %s: only switches have a --no- form, and it takes no value", word);
    if (info->type == TYPE_SWITCH)
        return option_set(options, info, value ? value : negated ? "false" : "true", GIVEN);
    if (!value && (!**next || text_starts_with(**next, "--")))
        return FAIL_USAGE("--%s needs a value: --%s %s", info->name, info->name, info->value);
    if (!value)
        value = *(*next)++;
    return info->type == TYPE_PATHS ? parse_paths(info, value, next, options)
                                    : option_set(options, info, value, GIVEN);
}

/* It moves the inputs of `predict` to the front of `arguments`, which the options borrow. */
static Status parse_arguments(char **arguments, Options *options, bool *wants_help)
{
    options->words = arguments;
    char **inputs = arguments;
    options->inputs = inputs;
    for (bool only_inputs = false; *arguments;) {
        *wants_help = !only_inputs && (text_equal(*arguments, "--help") || text_equal(*arguments, "-h"));
        if (*wants_help)
            return STATUS_OK;
        if (options->sets != FOR_PREDICT ||
            (!only_inputs && text_starts_with(*arguments, "--") && (*arguments)[2]))
            TRY(parse_option(&arguments, options));
        else if (!only_inputs && text_equal(*arguments, "--"))
            only_inputs = *arguments++ != NULL;
        else
            inputs[options->input_count++] = *arguments++;
    }
    return options->origin.config == UNSET ? STATUS_OK : options_read_config(options, options->config);
}

static Status run_command(const Command *command, char **arguments, Options *options, Setup **setup)
{
    if (command->run == command_train) /* from the start, since joining and reading the data can take long */
        catch_signals();
    if (command->has_ranks)
        TRY(launch_join());
    else if (launcher_find(&(Launcher){0}))
        report_note(&CONSOLE, "heft %s runs on the launcher's first task alone", command->name);
    bool wants_help = false;
    Status status = parse_arguments(arguments, options, &wants_help);
    if (status != STATUS_OK) {
        status_describe("%s (see heft %s --help)", status_message(), command->name);
        return status;
    }
    if (wants_help) {
        if (launch_is_rank_0())
            print_command_help(command);
        return STATUS_OK;
    }
    for (int i = 0; i < COUNT_OF(command->required) && command->required[i]; i++)
        TRY(options_require(options, command->required[i]));
    if (command->has_ranks && command->run != command_measure) /* whose trials start their own */
        TRY(launch_gpus(options));
    return launch_role() == SUPERVISOR ? STATUS_OK : command->run(options, setup);
}

static Status refuse_command(const char *word)
{
    Suggestion suggestion = {word};
    for (const Command *command = COMMANDS; command->name; command++)
        suggest(&suggestion, command->name);
    return suggestion.best ? FAIL_USAGE("unknown command \"%s\"; did you mean %s?", word, suggestion.best)
                           : FAIL_USAGE("unknown command \"%s\" (see heft --help)", word);
}

static Status dispatch(char **arguments, Options *options, Setup **setup)
{
    const char *word = arguments[0];
    const Command *command = find_command(word);
    Launcher launcher;
    if (!(command && command->has_ranks) && launcher_find(&launcher) && launcher.tasks.own > 0)
        return STATUS_OK;
    if (command || text_equal(word, TRIAL_COMMAND)) {
        *options = options_create(command ? command->options : FOR_MEASURE);
        return command ? run_command(command, arguments + 1, options, setup)
                       : trial_serve(arguments + 1, options, setup);
    }
    if (text_equal(word, "--version"))
        puts("heft " HEFT_VERSION);
    else if (text_equal(word, "--man-page"))
        print_manual();
    else if (text_equal(word, "--bash-completion"))
        print_completion();
    else if (text_equal(word, "help") && find_command(arguments[1]))
        print_command_help(find_command(arguments[1]));
    else if (text_equal(word, "help") && arguments[1])
        return dispatch(arguments + 1, options, setup);
    else if (text_equal(word, "--help") || text_equal(word, "-h") || text_equal(word, "help"))
        print_usage(stdout);
    else
        return refuse_command(word);
    return STATUS_OK;
}

/* A file that took the number of a closed stream would get what is printed. These fail as closed ones do. */
static void fill_closed_streams(void)
{
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFD) < 0 && open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY) < 0)
            return;
}

/* What `train` prints is in its --out too, so it has not failed for want of a reader. */
static Status flush_output(const Options *options)
{
    if (fflush(stdout) == 0 && !ferror(stdout))
        return STATUS_OK;
    if (options->sets != FOR_TRAIN || !options->out)
        return FAIL("cannot write to standard output: %s", strerror(errno));
    report_warning(&CONSOLE, "cannot write to standard output; the result is in %s", options->out);
    return STATUS_OK;
}

int main(int count, char **arguments)
{
    if (count < 2) {
        print_usage(stderr);
        return STATUS_USAGE;
    }
    fill_closed_streams();
    Options options = {0};
    Setup *setup = NULL;
    Status status = dispatch(arguments + 1, &options, &setup);
    if (status == STATUS_OK)
        status = flush_output(&options);
    clear_status();
    bool speaks;
    status = launch_conclude(status, &speaks);
    if (status != STATUS_OK && speaks)
        print_message("heft: ", status_message());
    launch_abandon(status);
    setup_close(setup);
    options_free(&options);
    launch_leave();
    return (int)status;
}
