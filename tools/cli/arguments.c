/* From the words of a command line to options, and --help. */
#include <string.h>

#include "tools/cli/cli.h"
#include "tools/cli/commands.h"

/* Takes `first` and the words from `*next` up to the next option, as a shell's glob gives them, and keeps the
 * paths of an earlier mention. Among predict's words, only those that name a file are paths. */
static Status parse_paths(const OptionInfo *info, const char *first, char ***next, Command command,
                          Options *options)
{
    TRY((option_at(options, info)->origin == GIVEN ? options_add_path : options_set)(options, info, first));
    while (**next && !text_starts_with(**next, "-") &&
           (command != COMMAND_PREDICT || is_file(**next) || is_folder(**next)))
        TRY(options_add_path(options, info, *(*next)++));
    return STATUS_OK;
}

/* Takes one option from `*next` on: --name VALUE, --name=VALUE, --switch or --no-switch. */
static Status parse_option(char ***next, Command command, Options *options)
{
    const char *word = *(*next)++;
    if (!text_starts_with(word, "--"))
        return FAIL_USAGE("unexpected \"%s\": options start with --, and a value with spaces needs quotes",
                          word);
    const char *equals = strchr(word, '='), *value = equals ? equals + 1 : NULL;
    Path name = path_format("%.*s", (int)strcspn(word + 2, "="), word + 2);
    bool negated = text_starts_with(name.text, "no-");

    const OptionInfo *info;
    if (option_find(name.text + (negated ? 3 : 0), command, &info) != STATUS_OK)
        return negated ? FAIL_USAGE("--%s: %s", name.text, status_message()) : STATUS_USAGE;
    if (negated && (info->type != TYPE_SWITCH || value))
        return FAIL_USAGE("unknown option %s: only switches have a --no- form, and it takes no value", word);
    if (info->type == TYPE_SWITCH)
        return options_set(options, info, value ? value : negated ? "false" : "true");
    if (!value && (!**next || text_starts_with(**next, "--")))
        return FAIL_USAGE("--%s needs a value: --%s %s", info->name, info->name, info->value);
    if (!value)
        value = *(*next)++;
    return option_takes_paths(info) ? parse_paths(info, value, next, command, options)
                                    : options_set(options, info, value);
}

Status parse_arguments(char **arguments, Command command, Options *options, bool *wants_help)
{
    options->words = arguments;
    char **inputs = arguments;
    options->inputs = inputs;
    for (bool only_inputs = false; *arguments;) {
        *wants_help = !only_inputs && (text_equal(*arguments, "--help") || text_equal(*arguments, "-h"));
        if (*wants_help)
            return STATUS_OK;
        if (command != COMMAND_PREDICT ||
            (!only_inputs && text_starts_with(*arguments, "--") && (*arguments)[2]))
            TRY(parse_option(&arguments, command, options));
        else if (!only_inputs && text_equal(*arguments, "--"))
            only_inputs = *arguments++ != NULL;
        else
            inputs[options->input_count++] = *arguments++;
    }
    return options->origin.config == UNSET ? STATUS_OK
                                           : options_read_config(options, options->config, command);
}

static void print_option(const OptionInfo *info)
{
    enum { COLUMN = 26 };
    bool is_switch = info->type == TYPE_SWITCH;
    int width = printf("  --%s%s %s", shown_prefix(info), info->name, is_switch ? "" : info->value);
    printf("%s%*s%s", width < COLUMN ? "" : "\n", width < COLUMN ? COLUMN - width : COLUMN, "", info->help);
    if (info->fallback && !is_switch)
        printf(" (default: %s)", info->fallback);
    putchar('\n');
}

void print_options_help(Command command)
{
    const char *title = NULL; /* until its group's first option is printed */
    for (const OptionInfo *info = OPTION_TABLE; info < OPTION_TABLE + OPTION_TABLE_ROWS; info++) {
        if (!info->name) {
            title = info->help;
        } else if (info->commands & command) {
            if (title)
                printf("\n%s:\n", title);
            title = NULL;
            print_option(info);
        }
    }
}
