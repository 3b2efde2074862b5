#include "tools/train/result/output.h"

#include <stdlib.h>
#include <unistd.h>

#include "models/source/adapter_base.h"
#include "tools/train/checkpoint/shelf.h"
#include "tools/train/result/profile_trace.h"
#include "tools/train/result/inputs.h"
#include "tools/train/result/model_card.h"
#include "tools/train/result/owned.h"
#include "models/source/publishable.h"
#include "tools/train/result/replace.h"
#include "tools/train/result/report.h"
#include "tools/train/result/seals.h"
#include "tools/train/result/summary.h"
#include "tools/train/result/warnings.h"

static const char *out_folder(const Job *job)
{
    return job->options.out;
}

Path output_draft(const Job *job, const char *name)
{
    return path_format("%s/" DRAFT_FOLDER "/%s", out_folder(job), name);
}

WeightSet trained_set(const Job *job)
{
    return job->compiled->model.recipe.lora ? WEIGHTS_OF_ADAPTER : WEIGHTS_OF_BASE;
}

const char *trained_file(const Job *job)
{
    return trained_set(job) == WEIGHTS_OF_ADAPTER ? ADAPTER_WEIGHTS : MODEL_WEIGHTS;
}

static Status lock_folder(const Job *job, Output *output)
{
    TRY(folder_lock(out_folder(job), &output->lock));
    return replace_settle(job);
}

/* It is read now, because the tokenizer is let go before the weights are loaded. A fault in the model's own
 * template or tokenizer is left for the data to meet, which may need neither. */
static Status read_chat(Job *job, SavedChat *saved)
{
    ChatTemplate *chat = NULL;
    Tokenizer *tokenizer = NULL;
    Status status = config_classifies(&job->source.config)
                        ? STATUS_OK
                        : result_chat_open(&job->source, &job->options, &chat);
    const char *folder = NULL;
    if (status == STATUS_OK && config_task(&job->source.config) != TASK_IMAGE_CLASSES)
        status = source_tokenizer_folder(&job->source, &folder);
    if (status == STATUS_OK && (chat || folder))
        status = job_tokenizer(job, &tokenizer);
    *saved = saved_chat_of(chat, tokenizer);
    chat_template_close(chat);
    return job->options.chat_template ? status : STATUS_OK;
}

static bool may_replace(const void *job, const char *name)
{
    if (text_ends_with(name, CARD_FILE))
        return text_equal(name, sealed_name(out_folder(job), CARD_FILE, "").text);
    return is_result_file(name) || shelf_has_name(name) || text_equal(name, DRAFT_FOLDER) ||
           text_equal(name, MOVING_FOLDER);
}

Status output_open(Job *job, Output *output)
{
    const char *out = out_folder(job);
    if (trained_set(job) == WEIGHTS_OF_ADAPTER && same_file(out, job->source.base.folder.text))
        return FAIL("%s holds the base model, which the adapter needs; choose another --out", out);
    TRY(folder_check_writable(out));
    TRY(inputs_check_spared(&job->options, &job->source, (Clearing){out, may_replace, job}));
    TRY(lock_folder(job, output));
    return read_chat(job, &output->chat);
}

Status output_make(const Job *job, Output *output)
{
    if (output->lock >= 0)
        return STATUS_OK;
    TRY(folder_make(out_folder(job)));
    return lock_folder(job, output);
}

static Status remove_from_draft(const void *job, const char *name)
{
    return path_remove(output_draft(job, name).text);
}

Status output_clear_draft(const Job *job)
{
    return folder_each(output_draft(job, "").text, remove_from_draft, job);
}

/* In place, where it can be followed, unless that would spoil an earlier result before this one exists. */
static Status open_log(const Job *job, const char *resumed, Output *output)
{
    Path path = is_file(path_join(out_folder(job), SUMMARY_FILE).text)
                    ? output_draft(job, METRICS_FILE)
                    : path_join(out_folder(job), METRICS_FILE);
    Path earlier = path_join(resumed ? resumed : "", METRICS_FILE);
    return run_log_open(path.text, resumed && is_file(earlier.text) ? earlier.text : NULL, job->reporter,
                        &output->log);
}

static Status write_small_files(const Job *job, const Output *output, const char *folder)
{
    const Model *model = &job->compiled->model;
    return model_files_write(&(ModelFiles){&job->source, folder, model->recipe.dtype, output->chat,
                                           job->uses_bytes, .adapted = model->recipe.lora ? model : NULL,
                                           .random_base = job->options.from_scratch});
}

static Status add_name(const void *list, const char *name)
{
    path_list_add(*(PathList *const *)list, name);
    return STATUS_OK;
}

/* The small files are written now, so that a fault in them costs no training. */
Status output_prepare(const Job *job, const char *resumed, Output *output)
{
    Path draft = output_draft(job, "");
    TRY(folder_make(draft.text));
    TRY(write_small_files(job, output, draft.text));
    TRY(folder_each(draft.text, add_name, &(PathList *){&output->small_files}));
    TRY(replace_check_draft(job));
    return open_log(job, resumed, output);
}

void output_close(Output *output)
{
    run_log_close(&output->log);
    if (output->lock > 0)
        close(output->lock);
    free(output->chat.source);
    path_list_free(&output->small_files);
}

Status output_check_place(const Job *job, const Output *output)
{
    if (!descriptor_is_of(output->lock, out_folder(job)))
        return FAIL("%s was moved or deleted during the run", out_folder(job));
    return is_folder(output_draft(job, "").text)
               ? STATUS_OK
               : FAIL("%s was deleted during the run", output_draft(job, "").text);
}

Path output_place_now(const Job *job, const Output *output)
{
    const char *out = out_folder(job);
    if (descriptor_is_of(output->lock, out))
        return path_format("%s", out);
    Path link = descriptor_path(output->lock), moved = path_resolved(link.text);
    return !text_equal(moved.text, link.text) ? moved : path_format("%s", path_exists(out) ? "" : out);
}

static Status save_weights(const Job *job, const char *folder)
{
    Path path = path_join(folder, trained_file(job));
    json_t *metadata =
        trained_set(job) == WEIGHTS_OF_ADAPTER ? adapter_base_metadata(&job->source, out_folder(job)) : NULL;
    Status status =
        weights_save(&job->compiled->model, trained_set(job), job->executor, metadata, path.text);
    json_decref(metadata);
    if (status != STATUS_OK)
        unlink(path.text);
    return status;
}

Status output_save(const Job *job)
{
    return save_weights(job, output_draft(job, "").text);
}

static Status copy_small_files(const Job *job, const Output *output, const char *folder)
{
    TRY(output_check_place(job, output));
    for (int64_t i = 0; i < output->small_files.count; i++) {
        const char *name = output->small_files.items[i];
        TRY(path_copy(output_draft(job, name).text, path_join(folder, name).text));
    }
    return STATUS_OK;
}

/* The draft's small files outlast the model's own, and those outlast a deleted --out. */
Status output_save_copy(const Job *job, Output *output, const char *folder)
{
    TRY(save_weights(job, folder));
    if (copy_small_files(job, output, folder) != STATUS_OK)
        TRY(write_small_files(job, output, folder));
    run_log_save(&output->log, path_join(folder, METRICS_FILE).text);
    return STATUS_OK;
}

static Status write_card(const Job *job)
{
    bool adapter = trained_set(job) == WEIGHTS_OF_ADAPTER;
    Path about = path_format("%s, trained by heft with `--method %s`. " SUMMARY_FILE " has all of the run's "
                             "options, and " REPORT_FILE " its losses and memory.",
                             adapter ? "A LoRA adapter in PEFT's format" : "A model in transformers' format",
                             job->options.method.text);
    Path title = path_resolved_name(out_folder(job));
    Card card = {&job->source,
                 &job->options,
                 COMMAND_TRAIN,
                 title.text,
                 adapter ? "peft" : "transformers",
                 adapter ? "adapter" : "finetune",
                 about.text,
                 .subject = ""};
    Path name = sealed_name(out_folder(job), CARD_FILE, card.subject);
    return card_write(&card, output_draft(job, name.text).text);
}

static void go_on_without(const Job *job, Status status)
{
    if (status != STATUS_OK)
        report_warning(job->reporter, "%s; the result is saved without it", status_message());
}

static Path draft_under_spare_name(const Job *job, const char *usual)
{
    return output_draft(job, owned_name(out_folder(job), usual).text);
}

Status output_finish(const Job *job, Output *output, json_t *summary)
{
    Path unsynced = output_draft(job, "." SUMMARY_FILE), draft = output_draft(job, "");
    const char *log = output->log.path.text;
    run_log_save(&output->log, log);
    go_on_without(job, job_report_training(job, summary, log, draft_under_spare_name(job, REPORT_FILE).text));
    trace_write(job->profile, draft_under_spare_name(job, TRACE_FILE).text, job->reporter);
    go_on_without(job, write_card(job));
    json_object_set_new(summary, "warnings", warnings_json(job->reporter));
    json_object_set_new(summary, "files", owned_list(draft.text));
    summary_update_peak(job, summary);
    json_t *published = publishable_json(summary);
    Status status = json_write_file(unsynced.text, published);
    json_decref(published);
    TRY(status);
    TRY(folder_sync(draft.text));
    return path_move(unsynced.text, output_draft(job, SUMMARY_FILE).text);
}
