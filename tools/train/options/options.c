#include "tools/train/options/options.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "data/dataset/keys.h"
#include "data/files.h"
#include "engine/base/util.h"
#include "tools/train/options/values.h"
#include "data/suggest.h"

Option *option_at(const Options *options, const OptionInfo *info)
{
    return (Option *)((char *)options + info->offset);
}

bool option_takes_paths(const OptionInfo *info)
{
    return info->offset == offsetof(Options, data) || info->offset == offsetof(Options, eval_data);
}

Status options_assign(Options *options, const OptionInfo *info, const char *text, Origin origin)
{
    Option parsed = {origin};
    TRY(option_parse(info, text, &parsed));
    parsed.text = text_copy(text);
    if (option_takes_paths(info))
        path_list_add(&parsed.paths, text);
    option_unset(option_at(options, info));
    *option_at(options, info) = parsed;
    return STATUS_OK;
}

Status options_set(Options *options, const OptionInfo *info, const char *value)
{
    return options_assign(options, info, value, GIVEN);
}

Status options_add_path(Options *options, const OptionInfo *info, const char *path)
{
    Option *option = option_at(options, info);
    assert(option->paths.count > 0);
    TRY(option_parse(info, path, &(Option){UNSET}));
    path_list_add(&option->paths, path);
    free(option->text);
    option->text = text_copy(path_list_name(&option->paths).text);
    return STATUS_OK;
}

Options options_create(void)
{
    Options options = {.ranks = ONE_RANK};
    EACH_OPTION (info)
        if (info->fallback)
            option_default_text(&options, option_at(&options, info), info->fallback);
    return options;
}

Options options_copy(const Options *options)
{
    Options copy = *options;
    EACH_OPTION (info) {
        const Option *from = option_at(options, info);
        Option *to = option_at(&copy, info);
        to->text = from->text ? text_copy(from->text) : NULL;
        to->paths = (PathList){0};
        for (int64_t i = 0; i < from->paths.count; i++)
            path_list_add(&to->paths, from->paths.items[i]);
    }
    return copy;
}

void options_free(Options *options)
{
    EACH_OPTION (info)
        option_unset(option_at(options, info));
}

void option_unset(Option *option)
{
    free(option->text);
    path_list_free(&option->paths);
    *option = (Option){UNSET};
}

void option_default_integer(Option *option, int64_t value)
{
    if (option->origin == UNSET)
        *option = (Option){DEFAULTED, .integer = value};
}

void option_replace_integer(Option *option, int64_t value)
{
    option_unset(option);
    option_default_integer(option, value);
}

void option_replace_text(Options *options, Option *option, const char *value)
{
    option_unset(option);
    option_default_text(options, option, value);
}

void option_default_number(Option *option, double value)
{
    if (option->origin == UNSET)
        *option = (Option){DEFAULTED, .number = value};
}

void option_default_text(Options *options, Option *option, const char *value)
{
    EACH_OPTION (info) {
        if (option_at(options, info) == option && option->origin == UNSET) {
            Status status = options_assign(options, info, value, DEFAULTED);
            assert(status == STATUS_OK);
        }
    }
}

const OptionInfo *option_named(const char *name)
{
    EACH_OPTION (info)
        if (text_equal(info->name, name))
            return info;
    return NULL;
}

/* What other trainers call an option that is spelt too differently to be guessed; or null. */
static const char *own_name_for(const char *name)
{
    static const char *const names[][2] = {
        {"learning-rate", "lr"},
        {"gradient-checkpointing", "grad-checkpoint"},
        {"gradient-accumulation-steps", "grad-accum"},
        {"per-device-train-batch-size", "batch-size"},
        {"num-train-epochs", "epochs"},
        {"max-steps", "steps"},
        {"max-seq-length", "seq-len"},
        {"max-grad-norm", "clip"},
        {"max-new-tokens", "max-tokens"},
        {"save-steps", "save-every"},
        {"eval-steps", "eval-every"},
        {"output", "out"},
        {"output-dir", "out"},
        {"dataset", "data"},
    };
    for (int i = 0; i < COUNT_OF(names); i++)
        if (keys_match(name, names[i][0]))
            return names[i][1];
    return NULL;
}

Status option_find(const char *name, Command command, const OptionInfo **found)
{
    *found = option_named(name);
    if (*found && ((*found)->commands & command))
        return STATUS_OK;
    if (*found)
        return FAIL_USAGE("--%s is an option of another command", name);
    Suggestion suggestion = {own_name_for(name) ? own_name_for(name) : name};
    EACH_OPTION (info)
        if (info->commands & command)
            suggest(&suggestion, info->name);
    return suggestion.best ? FAIL_USAGE("unknown option --%s; did you mean --%s?", name, suggestion.best)
                           : FAIL_USAGE("unknown option --%s", name);
}

bool is_part_of_method(const Options *o, const Option *option)
{
    return option == &o->precision || option == &o->optimizer || option == &o->master_weights ||
           option == &o->base_bits;
}

/* One of "name", "no-name" and "name=value". */
static Status set_from_word(Options *options, char *word)
{
    const char *name = strsep(&word, "=");
    bool negated = text_starts_with(name, "no-") && !word;
    const OptionInfo *info;
    TRY(option_find(name + (negated ? 3 : 0), COMMAND_TRAIN, &info));
    if (!word && info->type != TYPE_SWITCH)
        return FAIL_USAGE("%s needs a value, as in %s=%s", info->name, info->name, info->value);
    bool listed =
        info->type == TYPE_SET || info->type == TYPE_PAIR || info->offset == offsetof(Options, lora_targets);
    for (char *colon = word; listed && colon && (colon = strchr(colon, ':'));)
        *colon = ','; /* since commas part the entries */
    return options_set(options, info, word ? word : negated ? "false" : "true");
}

Status options_set_method(Options *options, const char *entry)
{
    Path copy = path_format("%s", entry);
    char *rest = copy.text;
    const char *method = strsep(&rest, "+");
    if (options->origin.method == CONFIGURED && !text_equal(options->method.text, method))
        EACH_OPTION (info)
            if (is_part_of_method(options, option_at(options, info)) &&
                option_at(options, info)->origin == CONFIGURED)
                option_unset(option_at(options, info));
    Status status = options_set(options, option_named("method"), method);
    while (status == STATUS_OK && rest)
        status = set_from_word(options, strsep(&rest, "+"));
    return status == STATUS_OK ? status : FAIL_USAGE("--methods %s: %s", entry, status_message());
}
