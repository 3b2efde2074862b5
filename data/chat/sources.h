/* Where transformers keeps chat templates, and the special tokens that they may name. */
#pragma once

#include "data/chat/chat.h"
#include "data/files.h"

typedef struct {
    Path name;  /* for messages */
    char *text; /* null where there is none; else with a zero after it */
    size_t size;
} TemplateSource;

typedef struct {
    TemplateSource usual, tool_use;
    /* By variable, such as "bos_token": a string, or null where the files say there is none. */
    json_t *tokens;
} ChatSources;

/* `sources` starts zeroed, and is to be freed whatever the result. */
Status chat_sources_read(const ChatSettings *settings, ChatSources *sources);
void chat_sources_free(ChatSources *sources);
