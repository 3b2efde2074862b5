/* The man page, which the build writes with `heft --man-page`. */
#include <string.h>

#include "models/shapes.h"
#include "tools/cli/commands.h"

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
    for (const CommandInfo *info = COMMANDS; info < COMMANDS + COMMAND_COUNT; info++) {
        put(".TP\n\\fBheft ", info->name, "\\fR ");
        put("", info->usage, "\n");
        put("", info->purpose, "\n");
    }
    puts(".TP\n\\fBheft \\-\\-version\\fR, \\fB\\-\\-man\\-page\\fR, \\fB\\-\\-bash\\-completion\\fR\n"
         "print the version, this page's source, or the completion script");
}

static void print_option(const OptionInfo *info)
{
    bool is_switch = info->type == TYPE_SWITCH;
    put(".TP\n\\fB", path_format("--%s%s", shown_prefix(info), info->name).text, "\\fR");
    if (!is_switch)
        put(" \\fI", info->value, "\\fR");
    put("\n", info->help, "");
    if (info->fallback && !is_switch)
        put(" (default: ", info->fallback, ")");
    const char *separator = "\n.br\nFor ";
    for (int i = 0; i < COMMAND_COUNT; i++) {
        if (info->commands & COMMANDS[i].command) {
            put(separator, COMMANDS[i].name, "");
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
        "heft " HEFT_PURPOSE
        ". It runs on the CPU or on NVIDIA GPUs. Results go to standard output, and notes "
        "and progress to standard error. heft COMMAND --help lists one command's options.",
        "\n");
    print_commands();
    print_options();
    puts(".SH BUILT\\-IN SHAPES");
    for (int i = 0; shape_name(i); i++)
        put("", shape_name(i), shape_name(i + 1) ? ",\n" : "\n");
    print_entries("EXIT STATUS", STATUSES, COUNT_OF(STATUSES));
    print_entries("ENVIRONMENT", VARIABLES, COUNT_OF(VARIABLES));
    puts(".SH EXAMPLES\n.nf");
    for (int i = 0; i < COUNT_OF(EXAMPLES); i++)
        put("", EXAMPLES[i], "\n");
    puts(".fi\n.SH SEE ALSO\nThe manual and the examples are in\n.I share/doc/heft\n"
         "under the prefix that heft was installed in.");
}
