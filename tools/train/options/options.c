/* The table of options, and finding one by its name. */
#include "tools/train/options/options.h"

#include <assert.h>
#include <string.h>

#include "data/examples/classes.h"
#include "data/formats/records.h"
#include "engine/base/suggest.h"
#include "kernels/cpu/device.h"
#include "models/config.h"
#include "models/layers/lora.h"

enum {
    TRAINING = FOR_TRAIN | FOR_PLAN | FOR_MEASURE, /* the other two describe a run of the first */
    KEEPING = FOR_TRAIN | FOR_PLAN,
    BATCHED = TRAINING | FOR_EVAL,
    READING = BATCHED | FOR_PREDICT, /* that run a model on data */
    GENERATING = FOR_GENERATE,
    RUNNING = READING | GENERATING, /* that run a model, or plan to */
    SHOWING = READING | FOR_DATA,
    LOADING = SHOWING | GENERATING,        /* that read data files */
    ALL = RUNNING | FOR_DATA | FOR_EXPORT, /* that take a model */
    CHATTING = BATCHED | GENERATING | FOR_DATA,
};

#define BILLION 1e9

const OptionInfo OPTION_TABLE[] = {
#define GROUP(title) {.help = (title)},
#define OPTION(type, kind, field, name, ...)                                                                 \
    {name, offsetof(Options, field), sizeof(type), offsetof(Options, origin.field), kind, __VA_ARGS__},
#include "tools/train/options/option_table.h"
};

const int OPTION_TABLE_ROWS = COUNT_OF(OPTION_TABLE);

Options options_create(unsigned sets)
{
    Options options = {.sets = sets, .pool = pool_create()};
    EACH_OPTION (info) {
        Status status = info->fallback ? option_set(&options, info, info->fallback, DEFAULTED) : STATUS_OK;
        assert(status == STATUS_OK);
    }
    return options;
}

void options_free(Options *options)
{
    pool_free(options->pool);
    options->pool = NULL;
}

const OptionInfo *option_named(const char *name)
{
    EACH_OPTION (info)
        if (text_equal(info->name, name))
            return info;
    return NULL;
}

/* Other trainers' names are spelt too differently to be guessed. */
static const char *own_name_for(const char *name)
{
    EACH_OPTION (info)
        for (int i = 0; i < COUNT_OF(info->elsewhere); i++)
            if (info->elsewhere[i] && keys_match(name, info->elsewhere[i]))
                return info->name;
    return name;
}

Status option_find(const char *name, unsigned sets, const OptionInfo **found)
{
    *found = option_named(name);
    if (*found)
        return (*found)->sets & sets ? STATUS_OK : FAIL_USAGE("--%s is an option of another command", name);
    Suggestion suggestion = {own_name_for(name)};
    EACH_OPTION (info)
        if (info->sets & sets)
            suggest(&suggestion, info->name);
    return suggestion.best ? FAIL_USAGE("unknown option --%s; did you mean --%s?", name, suggestion.best)
                           : FAIL_USAGE("unknown option --%s", name);
}

Status options_require(const Options *options, const char *name)
{
    const OptionInfo *info = option_named(name);
    return option_origin(options, info) != UNSET
               ? STATUS_OK
               : FAIL_USAGE("this command needs --%s %s%s", name, info->value, info->hint ? info->hint : "");
}

/* One of "name", "no-name" and "name=value". */
static Status set_from_word(Options *options, char *word)
{
    const char *name = strsep(&word, "=");
    bool negated = text_starts_with(name, "no-") && !word;
    const OptionInfo *info;
    TRY(option_find(name + (negated ? 3 : 0), FOR_TRAIN, &info));
    if (!word && info->type != TYPE_SWITCH)
        return FAIL_USAGE("%s needs a value, as in %s=%s", info->name, info->name, info->value);
    for (char *colon = word; info->flags & IS_LIST && colon && (colon = strchr(colon, ':'));)
        *colon = ','; /* since commas separate the entries */
    return option_set(options, info, word ? word : negated ? "false" : "true", GIVEN);
}

Status options_set_method(Options *options, const char *entry)
{
    Path copy = path_format("%s", entry);
    char *rest = copy.text;
    const char *method = strsep(&rest, "+");
    if (options->origin.method == CONFIGURED && !text_equal(OPTION_TEXT(options, "method"), method))
        EACH_OPTION (info)
            if (info->flags & OF_METHOD && option_origin(options, info) == CONFIGURED)
                option_unset(options, info);
    Status status = option_set(options, option_named("method"), method, GIVEN);
    while (status == STATUS_OK && rest)
        status = set_from_word(options, strsep(&rest, "+"));
    return status == STATUS_OK ? status : FAIL_USAGE("--methods %s: %s", entry, status_message());
}
