#include "tools/train/preset_data.h"

#include <math.h>

#include "models/families/families.h"
#include "tools/train/dry_run.h"

#define BYTES_PER_TOKEN 4 /* of English, in today's vocabularies */

typedef struct {
    double tokens; /* of one epoch */
    bool is_text, has_pairs;
} DataCount;

bool read_language_preset(const char *name, Config *config)
{
    json_auto_t *json = preset_config(name);
    return json && config_read(name, json, config) == STATUS_OK && config->causal;
}

/* The preset that can take the most kinds of ids. */
static const char *widest_preset(void)
{
    const char *widest = NULL;
    Config config;
    for (int i = 0, most = 0; preset_name(i); i++)
        if (read_language_preset(preset_name(i), &config) && config.vocabulary >= most)
            widest = preset_name(i), most = config.vocabulary;
    return widest;
}

/* Text is read as bytes. */
static Status count_data(const Options *o, DataCount *count)
{
    Options reading = *o;
    CHOOSE(&reading, model, widest_preset());
    DEFAULT(&reading, chat_template, "plain");
    CLEAR(&reading, seq_len);
    Setup *setup;
    Status status = setup_open(&reading, (Goal){MODE_INSPECT}, ONE_PROCESS, NULL, &setup);
    if (status == STATUS_OK)
        status = setup_read_data(setup);
    if (status == STATUS_OK) {
        bool is_text = setup->text.uses_bytes;
        double trained = (double)setup->data.as_read.tokens * (1 - o->eval_split);
        *count =
            (DataCount){ceil(trained / (is_text ? BYTES_PER_TOKEN : 1)), is_text, setup->data.as_read.pairs};
    }
    setup_close(setup);
    return status;
}

/* The options that need the data go with it. */
static void replace_data(Options *o, DataCount count, const Reporter *reporter)
{
    report_warning(reporter,
                   "a preset has no tokenizer, so --data is counted as %.0f tokens%s, and memory is planned "
                   "for full batches; for a plan of this data, give --model a Hub id or a folder",
                   count.tokens, count.is_text ? path_format(" of %d bytes", BYTES_PER_TOKEN).text : "");
    CHOOSE(o, tokens, count.tokens * (double)MAX(o->epochs, 1));
    if (count.has_pairs)
        DEFAULT(o, objective, OBJECTIVE_DPO);
    for (const char *const *name = NAMES("data", "subset", "split", "data-revision", "eval-data",
                                         "eval-split", "eval-every", "keep", "early-stopping");
         *name; name++)
        option_unset(o, option_named(*name));
}

Status count_data_for_presets(Options *o, const Reporter *reporter)
{
    DataCount count;
    TRY(count_data(o, &count));
    replace_data(o, count, reporter);
    return STATUS_OK;
}

void count_text_for_preset(Options *o, const Reporter *reporter)
{
    Config config;
    DataCount count;
    if (o->card && o->model && o->origin.data != UNSET && !has_run_length(o) && !o->steps && !o->inference &&
        !o->from_scratch && !o->adapter && !is_file(o->model) && !is_folder(o->model) &&
        read_language_preset(o->model, &config) && count_data(o, &count) == STATUS_OK && count.is_text)
        replace_data(o, count, reporter);
}
