/* The small files that make a result a transformers or a PEFT folder. */
#pragma once

#include "data/chat/chat.h"
#include "models/model.h"
#include "tools/job/options/options.h"
#include "tools/job/source.h"

/* What a result must know of its chat template. */
typedef struct {
    char *source;      /* of --chat-template; null where the tokenizer's files have the template */
    int32_t end_token; /* or NO_TOKEN */
} SavedChat;

/* Opens --chat-template, or else the model's own; null where there is none. */
Status result_chat_open(const Source *source, const Options *options, ChatTemplate **chat);

/* `chat` may be null. Free the result's `source`. */
SavedChat saved_chat_of(const Options *options, const ChatTemplate *chat, Tokenizer *tokenizer);

typedef struct {
    const Source *source;
    const char *folder; /* to write in */
    Dtype dtype;
    SavedChat chat;
    bool uses_bytes, unties_head;
    const Model *adapted; /* of a result that is an adapter; else null */
    bool random_base;     /* that adapter has no base to name */
} ModelFiles;

/* Writes the configurations, and the tokenizer or the images' settings. */
Status model_files_write(const ModelFiles *files);
