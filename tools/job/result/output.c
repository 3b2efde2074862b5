#include "tools/job/result/output.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tools/job/checkpoint/shelf.h"
#include "tools/job/profile/trace.h"
#include "tools/job/result/inputs.h"
#include "tools/job/result/model_card.h"
#include "tools/job/result/seals.h"
#include "tools/report/report.h"

#define DRAFT_FOLDER ".unfinished"
#define MOVING_FOLDER ".moving" /* a whole draft, once its files have begun to move up */

static const char *out_folder(const Job *job)
{
    return job->options.out.text;
}

Path output_draft(const Job *job, const char *name)
{
    return path_format("%s/" DRAFT_FOLDER "/%s", out_folder(job), name);
}

WeightSet trained_set(const Job *job)
{
    return job->blueprint->model.recipe.lora ? WEIGHTS_OF_ADAPTER : WEIGHTS_OF_BASE;
}

const char *trained_file(const Job *job)
{
    return trained_set(job) == WEIGHTS_OF_ADAPTER ? ADAPTER_WEIGHTS : MODEL_WEIGHTS;
}

static Status remove_if_stale(const void *job, const char *name)
{
    bool replaced = text_equal(name, METRICS_FILE) || is_file(output_draft(job, name).text);
    bool stale = text_equal(name, SUMMARY_FILE) || (is_result_file(name) && !replaced);
    return stale ? path_remove(path_join(out_folder(job), name).text) : STATUS_OK;
}

static Status move_up(const Job *job, const char *name)
{
    Path from = path_format("%s/" MOVING_FOLDER "/%s", out_folder(job), name);
    if (is_file(from.text) && path_move(from.text, path_join(out_folder(job), name).text) != STATUS_OK)
        return FAIL("%s; the result is whole, so move it yourself", status_message());
    return STATUS_OK;
}

static Status move_up_unless_summary(const void *job, const char *name)
{
    bool moves = is_result_file(name) || text_ends_with(name, CARD_FILE);
    return moves && !text_equal(name, SUMMARY_FILE) ? move_up(job, name) : STATUS_OK;
}

/* Puts a whole draft, which is one with a summary, in place of any earlier result. Stopped at any point, it
 * can be run again. The old summary goes first and the new one comes last, so one always marks a whole
 * result. */
static Status settle(const Job *job)
{
    Path moving = path_join(out_folder(job), MOVING_FOLDER);
    if (is_file(output_draft(job, SUMMARY_FILE).text)) {
        TRY(remove_if_stale(job, SUMMARY_FILE));
        TRY(folder_each(out_folder(job), remove_if_stale, job));
        TRY(path_move(output_draft(job, "").text, moving.text));
    }
    if (!is_folder(moving.text))
        return STATUS_OK;
    TRY(folder_each(moving.text, move_up_unless_summary, job));
    TRY(move_up(job, SUMMARY_FILE));
    TRY(path_sync(out_folder(job)));
    return path_remove(moving.text);
}

static Status lock_folder(const Job *job, Output *output)
{
    TRY(folder_lock(out_folder(job), &output->lock));
    return settle(job);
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
    if (status == STATUS_OK && chat)
        status = job_tokenizer(job, &tokenizer);
    *saved = saved_chat_of(&job->options, status == STATUS_OK ? chat : NULL, tokenizer);
    chat_template_close(chat);
    return job->options.chat_template.text ? status : STATUS_OK;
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

static Status refuse_existing(const void *job, const char *name)
{
    bool log_of_failed_run = text_equal(name, METRICS_FILE) && is_folder(output_draft(job, "").text);
    bool of_other_command = text_equal(name, REPORT_FILE) || text_equal(name, TRACE_FILE);
    if (!is_result_file(name) || log_of_failed_run || of_other_command)
        return STATUS_OK;
    return FAIL("%s already holds a result (%s); choose another --out, or add --overwrite to replace it",
                out_folder(job), name);
}

Status output_refuse_result(const Job *job)
{
    return folder_each(out_folder(job), refuse_existing, job);
}

static Status remove_from_draft(const void *job, const char *name)
{
    return path_remove(output_draft(job, name).text);
}

Status output_clear_draft(const Job *job)
{
    return folder_each(output_draft(job, "").text, remove_from_draft, job);
}

int64_t output_free_bytes(const Job *job)
{
    return folder_free_bytes(out_folder(job));
}

/* In place, where it can be followed, unless that would spoil an earlier result before this one exists. */
static Status open_log(const Job *job, const char *resumed, Output *output)
{
    output->log_path = is_file(path_join(out_folder(job), SUMMARY_FILE).text)
                           ? output_draft(job, METRICS_FILE)
                           : path_join(out_folder(job), METRICS_FILE);
    unlink(output->log_path.text); /* it may be a link to another file */
    if (resumed)
        TRY(file_copy(path_join(resumed, METRICS_FILE).text, output->log_path.text));
    output->log = fopen(output->log_path.text, resumed ? "ae" : "we");
    return output->log ? STATUS_OK : FAIL("%s: cannot write it: %s", output->log_path.text, strerror(errno));
}

/* The small files are written now, so that a fault in them costs no training. */
Status output_prepare(const Job *job, const char *resumed, Output *output)
{
    const Model *model = &job->blueprint->model;
    Path draft = output_draft(job, "");
    TRY(folder_make(draft.text));
    TRY(model_files_write(&(ModelFiles){&job->source, draft.text, model->recipe.dtype, output->chat,
                                        job->uses_bytes, .adapted = model->recipe.lora ? model : NULL,
                                        .random_base = job->options.from_scratch.integer}));
    return open_log(job, resumed, output);
}

void output_close(Output *output)
{
    if (output->log)
        fclose(output->log);
    if (output->lock > 0)
        close(output->lock);
    free(output->chat.source);
}

Status output_log(Output *output, json_t *line)
{
    FILE *log = output->log;
    bool written = !log || (json_dumpf(line, log, JSON_REAL_PRECISION(9)) == 0 && fputc('\n', log) != EOF &&
                            fflush(log) == 0);
    json_decref(line);
    return written ? STATUS_OK : FAIL("%s: cannot write it: %s", output->log_path.text, strerror(errno));
}

static Status save_weights(const Job *job, const char *folder)
{
    Path path = path_join(folder, trained_file(job));
    Status status = weights_save(&job->blueprint->model, trained_set(job), job->executor, path.text);
    if (status != STATUS_OK)
        unlink(path.text);
    return status;
}

Status output_save(const Job *job)
{
    return save_weights(job, output_draft(job, "").text);
}

typedef struct {
    const Job *job;
    const char *folder;
} Destination;

static Status copy_small_file(const void *context, const char *name)
{
    const Destination *to = context;
    if (!is_result_file(name) || text_equal(name, METRICS_FILE))
        return STATUS_OK;
    return file_copy(output_draft(to->job, name).text, path_join(to->folder, name).text);
}

Status output_save_copy(const Job *job, const Output *output, const char *folder)
{
    TRY(folder_each(output_draft(job, "").text, copy_small_file, &(Destination){job, folder}));
    TRY(file_copy(output->log_path.text, path_join(folder, METRICS_FILE).text));
    return save_weights(job, folder);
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

Status output_finish(const Job *job, const Output *output, const json_t *summary)
{
    Path unsynced = output_draft(job, SUMMARY_FILE ".new");
    TRY(write_card(job));
    TRY(json_write_file(unsynced.text, summary));
    TRY(folder_sync(output_draft(job, "").text));
    TRY(path_sync(output->log_path.text));
    TRY(path_move(unsynced.text, output_draft(job, SUMMARY_FILE).text));
    return settle(job);
}
