/* --help, the man page and bash completion, all from the tables of commands and options. */
#include <stdlib.h>
#include <string.h>

#include "models/families/families.h"
#include "tools/cli/commands.h"

#define PURPOSE "fine-tunes Hugging Face models, and knows every byte that a run will take before it starts"

#define EACH_COMMAND(command) for (const Command *(command) = COMMANDS; (command)->name; (command)++)

/* A switch that is on by default is shown, and explained, in its --no- form. */
static Path option_flag(const OptionInfo *info)
{
    return path_format("--%s%s", info->type == TYPE_SWITCH && text_equal(info->fallback, "true") ? "no-" : "",
                       info->name);
}

static Path option_help(const OptionInfo *info)
{
    return info->fallback && info->type != TYPE_SWITCH
               ? path_format("%s (default: %s)", info->help, info->fallback)
               : path_format("%s", info->help);
}

void print_usage(FILE *to)
{
    fputs("heft " PURPOSE ".\n\nUsage: heft COMMAND [OPTIONS]\n\n", to);
    EACH_COMMAND(command)
    fprintf(to, "  %-10s%s\n", command->name, command->purpose);
    fputs("\nheft COMMAND --help lists a command's options, and heft --version gives the version.\n", to);
}

/* With `between` after every few. */
static void print_gpus(const char *between)
{
    GpuList gpus = {0};
    gpus_named("all", &gpus);
    printf("%s all", between);
    for (int64_t i = 0; i < gpus.count; i++)
        printf("%s %s", (i + 1) % 6 ? "" : between, gpus.items[i]->name);
    free(gpus.items);
}

void print_command_help(const Command *command)
{
    enum { COLUMN = 26 };
    printf("heft %s: %s\n\nUsage: heft %s %s [OPTIONS]\n", command->name, command->purpose, command->name,
           command->usage);
    const char *title = NULL; /* until its group's first option is printed */
    for (const OptionInfo *info = OPTION_TABLE; info < OPTION_TABLE + OPTION_TABLE_ROWS; info++) {
        title = info->name ? title : info->help;
        if (!(info->sets & command->options))
            continue;
        if (title)
            printf("\n%s:\n", title);
        title = NULL;
        int width = printf("  %s %s", option_flag(info).text, info->value ? info->value : "");
        printf("%s%*s%s\n", width < COLUMN ? "" : "\n", width < COLUMN ? COLUMN - width : COLUMN, "",
               option_help(info).text);
    }
    puts("\nEvery switch has a --no- form.");
    if (!(option_named("model")->sets & command->options))
        return;
    if (option_named("card")->sets & command->options) {
        printf("GPUs for --card, which also takes the names that nvidia-smi prints:");
        print_gpus("\n ");
        putchar('\n');
    }
    printf("Presets for --model:");
    for (int i = 0; preset_name(i); i++)
        printf("%s %s", i % 8 ? "" : "\n ", preset_name(i));
    putchar('\n');
}

typedef struct {
    const char *term, *meaning;
} Entry;

static const Entry STATUSES[] = {
    {"0", "done; plan exits 0 even where the run would not fit"},
    {"1", "bad input, or a failure"},
    {"2", "bad usage"},
    {"3", "the run does not fit in memory"},
    {"130, 143", "stopped by a signal, with a checkpoint saved"},
};

static const Entry VARIABLES[] = {
    {"HF_HOME, HF_HUB_CACHE",
     "where downloaded models are kept, in a cache shared with Hugging Face's own tools"},
    {"HF_TOKEN", "the token for gated and private models"},
    {"HF_HUB_OFFLINE", "1 takes models from the cache alone"},
    {"HF_ENDPOINT", "another address for the Hub"},
    {"CUDA_VISIBLE_DEVICES", "the GPUs that heft may use"},
    {"HEFT_CUDA_PLUGIN", "a CUDA plug-in to use in place of the installed one"},
    {"OMP_NUM_THREADS", "the default of --threads"},
    {"OMP_DYNAMIC", "if false, all of --threads run even while other programs keep the cores busy"},
    {"TMPDIR", "where the tokenised data is kept during a run"},
};

static const char *const EXAMPLES[] = {
    "heft plan --card rtx4070",
    "heft plan --model llama-3.1-8b --method qlora --card rtx4090",
    "heft train --model HuggingFaceTB/SmolLM2-135M-Instruct \\\n    --data chats.jsonl --out tuned",
    "heft generate --model tuned",
    "heft export --model tuned --format gguf --out tuned.gguf",
};

/* `before` and `after` are roff, and `text` is plain. */
static void put(const char *before, const char *text, const char *after)
{
    printf("%s\\&", before);
    for (; *text; text++) {
        const char *escape = *text == '-' ? "\\-" : *text == '\\' ? "\\e" : *text == '\'' ? "\\(aq" : NULL;
        fputs(escape ? escape : (char[]){*text, '\0'}, stdout);
        if (strchr("|,", *text) && text[1] != ' ')
            fputs("\\:", stdout); /* a line may break in a list */
    }
    fputs(after, stdout);
}

static void print_entries(const char *title, const Entry *entries, int count)
{
    printf(".SH %s\n", title);
    for (int i = 0; i < count; i++) {
        put(".TP\n\\fB", entries[i].term, "\\fR\n");
        put("", entries[i].meaning, "\n");
    }
}

static void print_commands(void)
{
    puts(".SH COMMANDS");
    EACH_COMMAND(info)
    {
        put(".TP\n\\fBheft ", info->name, "\\fR ");
        put("", info->usage, "\n");
        put("", info->purpose, "\n");
    }
    puts(".TP\n\\fBheft \\-\\-version\\fR, \\fB\\-\\-man\\-page\\fR, \\fB\\-\\-bash\\-completion\\fR\n"
         "print the version, this page's source, or the completion script");
}

static void print_option(const OptionInfo *info)
{
    put(".TP\n\\fB", option_flag(info).text, "\\fR");
    if (info->value)
        put(" \\fI", info->value, "\\fR");
    put("\n", option_help(info).text, "");
    const char *separator = "\n.br\nFor ";
    EACH_COMMAND(command)
    {
        if (info->sets & command->options) {
            put(separator, command->name, "");
            separator = ", ";
        }
    }
    puts(".");
}

static void print_options(void)
{
    put(".SH OPTIONS\n",
        "Options are never abbreviated, and take --name VALUE or --name=VALUE. Every switch has a --no- "
        "form.",
        "\n");
    for (const OptionInfo *info = OPTION_TABLE; info < OPTION_TABLE + OPTION_TABLE_ROWS; info++) {
        if (info->name)
            print_option(info);
        else
            put(".SS ", info->help, "\n");
    }
}

void print_manual(void)
{
    puts(".TH HEFT 1 \"\" \"heft " HEFT_VERSION "\" \"User Commands\"\n.nh\n.ad l\n"
         ".SH NAME\nheft \\- fine\\-tune Hugging Face models in planned memory\n"
         ".SH SYNOPSIS\n.B heft\n.I COMMAND\n.RI [ OPTIONS ]");
    put(".SH DESCRIPTION\n",
        "heft " PURPOSE ". It runs on the CPU or on NVIDIA GPUs. Results go to standard output, and notes "
        "and progress to standard error. heft COMMAND --help lists one command's options.",
        "\n");
    print_commands();
    print_options();
    puts(".SH PRESETS");
    for (int i = 0; preset_name(i); i++)
        put("", preset_name(i), preset_name(i + 1) ? ",\n" : "\n");
    print_entries("EXIT STATUS", STATUSES, COUNT_OF(STATUSES));
    print_entries("ENVIRONMENT", VARIABLES, COUNT_OF(VARIABLES));
    puts(".SH EXAMPLES\n.nf");
    for (int i = 0; i < COUNT_OF(EXAMPLES); i++)
        put("", EXAMPLES[i], "\n");
    puts(".fi\n.SH SEE ALSO\nThe manual and the examples are in\n.I share/doc/heft\n"
         "under the prefix that heft was installed in.");
}

/* Bash splits words at = and :, and replaces only the last part, so the whole word is taken from the line. */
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

/* The table separates them by bars or commas. A pattern, such as cuda:N, is left out. */
static void print_choices(const char *choices)
{
    Path copy = path_format("%s", choices);
    for (char *rest = copy.text; rest;) {
        const char *choice = strsep(&rest, "|,");
        if (!text_ends_with(choice, ":N"))
            printf(" %s", choice);
    }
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
        print_gpus("");
    for (int i = 0; info->offset == offsetof(Options, model) && preset_name(i); i++)
        printf(" %s", preset_name(i));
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

static void print_command_case(const Command *command)
{
    if (command->options == FOR_PREDICT) /* its inputs */
        printf("    %s/*[!-]) paths='file' ;;\n", command->name);
    printf("    %s/*) words='--help", command->name);
    EACH_OPTION (info) {
        if (!(info->sets & command->options))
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
    EACH_COMMAND(command)
    printf(" %s", command->name);
    puts("' ;;");
    EACH_OPTION (info)
        if (info->type != TYPE_SWITCH)
            print_value_case(info);
    EACH_COMMAND(command)
    print_command_case(command);
    fputs(CLOSING, stdout);
}
