/* A job's tokenizer and chat template, which it holds only while it needs them. */
#include "tools/train/setup.h"
#include "data/size_text.h"

/* It is read before there is a plan to refuse. */
static Status check_room_for_tokenizer(Job *job, const char *folder)
{
    if (!job->device || !job->device->target.shares_host_memory)
        return STATUS_OK;
    job->workload.tokenizer = tokenizer_needs(folder);
    int64_t needed = job->device->target.overhead + job->workload.tokenizer.reading;
    if (needed <= job->budget)
        return STATUS_OK;
    return FAIL_NO_FIT("this run does not fit: reading the tokenizer of %s needs %s, and the budget is %s; "
                       "allow more memory",
                       job->source.name.text, size_text(needed).text, size_text(job->budget).text);
}

static Status open_tokenizer(Job *job)
{
    const Source *source = &job->source;
    const char *folder, *name = source->name.text;
    TRY(source_tokenizer_folder(source, &folder));
    if (folder) {
        TRY(check_room_for_tokenizer(job, folder));
        return tokenizer_open(folder, &job->tokenizer);
    }
    if (!job->random_weights) {
        TRY(source_check_has_files(source));
        return FAIL(
            "%s: it has no tokenizer.json, which text needs; add the model's own, or give data as input_ids",
            name);
    }
    if (source->config.vocabulary < BYTE_TOKENIZER_SIZE)
        return FAIL("%s: with no tokenizer, text is read as bytes, which needs a \"vocab_size\" of %d or "
                    "more; raise it, or give data as input_ids",
                    name, BYTE_TOKENIZER_SIZE);
    report_note(job->reporter, "%s has no tokenizer, so text is read as plain bytes", name);
    job->tokenizer = tokenizer_for_bytes();
    job->uses_bytes = true;
    return STATUS_OK;
}

Status job_tokenizer(Job *job, Tokenizer **tokenizer)
{
    if (!job->tokenizer)
        TRY(open_tokenizer(job));
    *tokenizer = job->tokenizer;
    return STATUS_OK;
}

Status job_chat_template(Job *job, const ChatTemplate **chat)
{
    if (!job->sought_chat) {
        ChatSettings settings = {.date = job->chat_date.text};
        TRY(source_chat_template(&job->source, job->options.chat_template, &settings.file));
        TRY(source_tokenizer_folder(&job->source, &settings.folder));
        TRY(chat_template_open(&settings, &job->chat));
        job->sought_chat = true;
    }
    *chat = job->chat;
    return STATUS_OK;
}

void job_release_text_tools(Job *job)
{
    chat_template_close(job->chat);
    tokenizer_close(job->tokenizer);
    job->chat = NULL;
    job->sought_chat = false;
    job->tokenizer = NULL;
}
