#include "tools/train/stages/text_tools.h"

#include <stdlib.h>

#include "data/json.h"
#include "data/size_text.h"

/* Fitted to the operating system's figures for five real tokenizers, of 30,000 to 150,000 tokens. */
enum {
    BYTES_PER_VALUE = 80, /* in Jansson's tree */
    BYTES_PER_CONTAINER = 60,
    KEPT_BYTES_PER_VALUE = 16,
};

TokenizerBytes tokenizer_bytes(const char *folder)
{
    Path path = path_join(folder, "tokenizer.json");
    char *text;
    size_t length;
    if (!folder[0] || !is_file(path.text) ||
        file_read(path.text, JSON_FILE_LIMIT, &text, &length) != STATUS_OK)
        return (TokenizerBytes){0};
    JsonSize size = {0};
    Status status = json_size_add(path.text, text, length, JSON_VOCABULARY_VALUE_LIMIT, &size);
    free(text);
    if (status != STATUS_OK) /* its reader will refuse it as quickly */
        return (TokenizerBytes){0};
    return (TokenizerBytes){size.bytes + BYTES_PER_VALUE * size.values +
                                BYTES_PER_CONTAINER * size.containers,
                            KEPT_BYTES_PER_VALUE * size.values};
}

Status text_tools_open(const Settings *settings, const Machine *machine, TextTools *text)
{
    *text = (TextTools){settings, machine};
    TRY(chat_date_parse(settings->options.chat_date, &text->date));
    return communicator_broadcast(machine->communicator, 0, &text->date, sizeof text->date);
}

void text_tools_release(TextTools *text)
{
    chat_template_close(text->chat);
    tokenizer_close(text->tokenizer);
    text->chat = NULL;
    text->sought_chat = false;
    text->tokenizer = NULL;
}

/* It is read before there is a plan to refuse. */
static Status check_budget(TextTools *text, const char *folder)
{
    const Machine *machine = text->machine;
    if (!machine->device || !machine->device->target.shares_host_memory)
        return STATUS_OK;
    text->bytes = tokenizer_bytes(folder);
    int64_t needed = machine->device->target.overhead + text->bytes.reading;
    if (needed <= machine->budget.bytes)
        return STATUS_OK;
    return FAIL_NO_FIT("this run does not fit: reading the tokenizer of %s needs %s, and the budget is %s; "
                       "allow more memory",
                       text->settings->source.name.text, size_text(needed).text,
                       size_text(machine->budget.bytes).text);
}

static Status open_tokenizer(TextTools *text)
{
    const Source *source = &text->settings->source;
    const char *folder, *name = source->name.text;
    TRY(source_tokenizer_folder(source, &folder));
    if (folder) {
        TRY(check_budget(text, folder));
        return tokenizer_open(folder, &text->tokenizer);
    }
    if (!text->settings->random_weights) {
        TRY(source_check_has_files(source));
        return FAIL("%s: it has no tokenizer.json, which text needs; add the model's own%s", name,
                    text->settings->goal.mode == MODE_GENERATE ? "" : ", or give data as input_ids");
    }
    if (source->config.vocabulary < BYTE_TOKENIZER_SIZE)
        return FAIL("%s: with no tokenizer, text is read as bytes, which needs a \"vocab_size\" of %d or "
                    "more; raise it, or give data as input_ids",
                    name, BYTE_TOKENIZER_SIZE);
    report_note(text->settings->reporter, "%s has no tokenizer, so text is read as plain bytes", name);
    text->tokenizer = tokenizer_for_bytes();
    text->uses_bytes = true;
    return STATUS_OK;
}

Status text_tokenizer(TextTools *text, Tokenizer **tokenizer)
{
    if (!text->tokenizer)
        TRY(open_tokenizer(text));
    *tokenizer = text->tokenizer;
    return STATUS_OK;
}

Status text_chat_template(TextTools *text, const ChatTemplate **chat)
{
    const Settings *s = text->settings;
    if (!text->sought_chat)
        TRY(source_open_chat_template(&s->source, s->options.chat_template, text->date.text, &text->chat,
                                      &text->chat_given));
    text->sought_chat = true;
    *chat = text->chat;
    return STATUS_OK;
}
