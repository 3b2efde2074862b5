/* A result's tokenizer and chat templates, written so that transformers reads text as heft did. */
#pragma once

#include "data/chat/chat.h"
#include "models/source/source.h"

/* What a result must know of its chat template and its tokenizer, which are closed by the time it is written.
 */
typedef struct {
    char *source;            /* of the template, or null */
    int32_t end_token, eos;  /* or NO_TOKEN */
    bool has_tokenizer;      /* that heft can read; the rest is of that */
    Name bos_text, eos_text; /* of the token that it puts first, and of its EOS; or empty */
    unsigned customary;      /* a bit for each of its classes' default tokens that it has */
} SavedChat;

/* `chat` and `tokenizer` may be null. Free the result's `source`. */
SavedChat saved_chat_of(const ChatTemplate *chat, Tokenizer *tokenizer);

Status tokenizer_files_write(const Source *source, const SavedChat *chat, bool uses_bytes,
                             const char *folder);
