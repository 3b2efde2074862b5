/* Mistakes in the options that show without a model. */
#include <string.h>
#include <time.h>

#include "data/hub/dataset.h"
#include "data/image/image_set.h"
#include "tools/train/options/options.h"

#define DATE_FORMAT "%Y-%m-%d"

static ChatDate date_of(const struct tm *day)
{
    ChatDate date;
    return strftime(date.text, sizeof date.text, DATE_FORMAT, day) ? date : (ChatDate){""};
}

Status chat_date_parse(const char *text, ChatDate *date)
{
    time_t now = time(NULL);
    struct tm today = {0}, day = {0};
    localtime_r(&now, &today);
    *date = date_of(&today);
    if (!text)
        return STATUS_OK;
    bool parsed = strlen(text) + 1 == sizeof date->text && strptime(text, DATE_FORMAT, &day);
    timegm(&day); /* a day such as 30 February comes back as another */
    if (!parsed || !text_equal(date_of(&day).text, text))
        return FAIL_USAGE("--chat-date takes a day as YYYY-MM-DD, such as %s, not \"%s\"", date->text, text);
    *date = date_of(&day);
    return STATUS_OK;
}

static bool holds_out(const Options *o)
{
    if (o->origin.eval_data != UNSET || o->origin.eval_split != UNSET)
        return o->origin.eval_data != UNSET || o->eval_split > 0;
    return o->origin.data != UNSET &&
           (any_names_hub_dataset(&o->data.list) || image_set_has_held_out(o->data.name) ||
            data_files_have_held_out(&o->data.list));
}

/* The defaults of another run, which a --config may hold, ask for nothing. */
const char *needs_validation(const Options *o)
{
    return o->early_stopping > 0                      ? "--early-stopping"
           : o->origin.keep == GIVEN && keeps_best(o) ? "--keep best"
                                                      : NULL;
}

static const char *needs_held_out(const Options *o)
{
    bool evaluates = o->eval_every > 0 || (o->eval_every == EVERY_EPOCH && o->origin.eval_every == GIVEN);
    return evaluates ? "--eval-every" : needs_validation(o);
}

static Status check_prompt(const Options *o)
{
    if (o->raw && !o->prompt && o->origin.data == UNSET)
        return FAIL_USAGE("--raw continues a text; give it with --prompt TEXT, or leave out --raw to chat");
    if (o->raw && (o->system || o->origin.chat_template == GIVEN))
        return FAIL_USAGE("--raw uses no chat template, and so no %s; leave one of the two out",
                          o->system ? "--system" : "--chat-template");
    if (o->prompt && !text_is_utf8(o->prompt))
        return FAIL("--prompt is not valid UTF-8; convert it, with iconv for example");
    if (o->system && !text_is_utf8(o->system))
        return FAIL("--system is not valid UTF-8; convert it, with iconv for example");
    return STATUS_OK;
}

static Status check_hub_options(const Options *o)
{
    if (any_names_hub_dataset(&o->data.list) || any_names_hub_dataset(&o->eval_data.list))
        return STATUS_OK;
    for (const char *const *name = NAMES("subset", "split", "data-revision"); *name; name++)
        if (option_origin(o, option_named(*name)) == GIVEN)
            return FAIL_USAGE("--%s is for a Hub dataset, which --data names as ORG/NAME where no such "
                              "folder exists; for local data, leave it out and give the files that you want",
                              *name);
    return STATUS_OK;
}

Status options_check(const Options *o)
{
    TRY(options_require(o, "model"));
    TRY(check_prompt(o));
    TRY(check_hub_options(o));
    TRY(chat_date_parse(o->chat_date, &(ChatDate){""}));
    if (o->origin.epochs != UNSET && o->origin.steps != UNSET)
        return FAIL_USAGE("--epochs and --steps both set the run's length; give one");
    if (o->origin.eval_data != UNSET && o->eval_split > 0)
        return FAIL_USAGE("--eval-data and --eval-split both give the held-out data; give one");
    if (o->warmup_steps > 0 && o->origin.warmup_ratio != UNSET)
        return FAIL_USAGE("--warmup-steps and --warmup-ratio both set the warm-up; give one");
    const char *needy = needs_held_out(o);
    if (needy && !holds_out(o))
        return FAIL_USAGE("%s needs held-out data; add --eval-data FILE or --eval-split 0.05", needy);
    return STATUS_OK;
}

Status options_check_gpus(const Options *o)
{
    if (o->origin.gpus != UNSET && o->device.kind == DEVICE_CPU)
        return FAIL_USAGE(
            "--gpus is for GPUs, and --device is cpu; for ranks on the CPU, leave --gpus out and "
            "use mpirun -n %lld heft ...",
            (long long)o->gpus);
    if (o->gpus > 1 && o->device.kind == DEVICE_NUMBERED_GPU)
        return FAIL_USAGE(
            "--device %s is one GPU, and --gpus is %lld; leave --device out, and choose the GPUs "
            "with CUDA_VISIBLE_DEVICES",
            OPTION_TEXT(o, "device"), (long long)o->gpus);
    return STATUS_OK;
}
