/* A result's tokenizer and chat templates, written so that transformers reads text as heft did. */
#pragma once

#include "data/chat/chat.h"
#include "models/source/source.h"

/* What a result must know of its tokenizer and its chat template, which are closed before it is written. */
typedef struct {
    char *template;          /* its source, or null */
    int32_t end_token, eos;  /* or NO_TOKEN */
    bool has_tokenizer;      /* that heft can read */
    Name bos_text, eos_text; /* of the token that it puts first, and of its EOS; or empty */
    uint64_t customary;      /* a bit for each tokenizer_default_at() that suits the tokenizer */

    Path given;      /* where the template is from, unless it is the tokenizer's own */
    bool uses_bytes; /* the model had no tokenizer, so the result gets one for plain bytes */
} SavedText;

/* `chat` and `tokenizer` may be null. Free the result's `template`. */
SavedText saved_text_of(const ChatTemplate *chat, const Path *given, Tokenizer *tokenizer);

Status tokenizer_files_write(const Source *source, const SavedText *saved, const char *folder);
