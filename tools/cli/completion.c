/* Completion for bash, which the build writes with `heft --bash-completion`. It needs only bash itself. */
#include <stdlib.h>
#include <string.h>

#include "models/shapes.h"
#include "tools/cli/commands.h"

/* Bash parts words at = and :, and replaces only the last part, so the whole word is taken from the line. */
static const char OPENING[] = "# Completion for heft " HEFT_VERSION ", from heft --bash-completion\n"
                              "_heft() {\n"
                              "    local line=${COMP_LINE:0:COMP_POINT} command=${COMP_WORDS[1]} last=$2\n"
                              "    local word option words='' paths='' list='' head='' match\n"
                              "    line=${line%\"$last\"}\n"
                              "    word=${line##*[[:space:]]}\n"
                              "    line=${line%\"$word\"}\n"
                              "    word=${word//[\\\"\\']/}$last\n"
                              "    line=${line%\"${line##*[![:space:]]}\"}\n"
                              "    option=${line##*[[:space:]]}\n"
                              "    if [[ $word == --*=* ]]; then\n"
                              "        option=${word%%=*} word=${word#*=}\n"
                              "    elif [[ $word == -* ]]; then\n"
                              "        option=-\n"
                              "    fi\n"
                              "    ((COMP_CWORD > 1)) || command='' option=''\n"
                              "    case $command/$option in\n";

static const char CLOSING[] =
    "    esac\n"
    "    COMPREPLY=()\n"
    "    [[ ! $list || $word != *,* ]] || head=${word%,*},\n"
    "    for match in $words; do\n"
    "        match=$head$match\n"
    "        [[ $match != \"$word\"* ]] || COMPREPLY+=(\"${match#\"${word%\"$last\"}\"}\")\n"
    "    done\n"
    "    if [[ $paths ]]; then\n"
    "        compopt -o filenames 2>/dev/null\n"
    "        mapfile -t -O \"${#COMPREPLY[@]}\" COMPREPLY < <(compgen -A \"$paths\" -- \"$last\")\n"
    "    fi\n"
    "}\n"
    "complete -F _heft heft\n";

/* The table parts them by bars or commas. A pattern, such as cuda:N, is left out. */
static void print_choices(const char *choices)
{
    Path copy = path_format("%s", choices);
    for (char *rest = copy.text; rest;) {
        const char *choice = strsep(&rest, "|,");
        if (!text_ends_with(choice, ":N"))
            printf(" %s", choice);
    }
}

static void print_cards(void)
{
    GpuList cards = {0};
    gpus_named("all", &cards);
    printf(" all");
    for (int64_t i = 0; i < cards.count; i++)
        printf(" %s", cards.items[i]->name);
    free(cards.items);
}

static void print_words(const OptionInfo *info)
{
    if (info->type == TYPE_CHOICE || info->type == TYPE_SET || info->type == TYPE_DEVICE)
        print_choices(info->value);
    if (info->type == TYPE_SET)
        print_choices("none");
    if (info->offset == offsetof(Options, methods))
        print_choices(option_named("method")->value);
    if (info->offset == offsetof(Options, card))
        print_cards();
    for (int i = 0; info->offset == offsetof(Options, model) && shape_name(i); i++)
        printf(" %s", shape_name(i));
}

/* What follows an option. Its placeholder in --help says whether that is a path. */
static void print_value_case(const OptionInfo *info)
{
    const char *value = info->value;
    bool is_file = strstr(value, "FILE") || strstr(value, "PATH") || strstr(value, "MODEL");
    printf("    */--%s) words='", info->name);
    print_words(info);
    printf("'%s%s ;;\n",
           is_file                ? " paths='file'"
           : strstr(value, "DIR") ? " paths='directory'"
                                  : "",
           strchr(value, ',') ? " list=1" : "");
}

static void print_command_case(const CommandInfo *command)
{
    if (command->command == COMMAND_PREDICT) /* its inputs */
        printf("    %s/*[!-]) paths='file' ;;\n", command->name);
    printf("    %s/*) words='--help", command->name);
    EACH_OPTION (info) {
        if (!(info->commands & command->command))
            continue;
        printf(" --%s", info->name);
        if (info->type == TYPE_SWITCH)
            printf(" --no-%s", info->name);
    }
    puts("' ;;");
}

void print_completion(void)
{
    fputs(OPENING, stdout);
    printf("    / | help/*) words='help --help --version");
    for (int i = 0; i < COMMAND_COUNT; i++)
        printf(" %s", COMMANDS[i].name);
    puts("' ;;");
    EACH_OPTION (info)
        if (info->type != TYPE_SWITCH)
            print_value_case(info);
    for (int i = 0; i < COMMAND_COUNT; i++)
        print_command_case(&COMMANDS[i]);
    fputs(CLOSING, stdout);
}
