/* The tokenizer and the chat template. Each is read when it is first asked for, and let go before the weights
 * are loaded, since reading a tokenizer takes much more memory than it keeps. */
#pragma once

#include "data/chat/chat.h"
#include "tools/train/stages/machine.h"

typedef struct {
    const Settings *settings;
    const Machine *machine; /* its device may be null */
    ChatDate date;

    Tokenizer *tokenizer; /* null until it is asked for */
    bool uses_bytes;      /* the model has none, so text is read as plain bytes */
    TokenizerBytes bytes; /* of the one that was read */
    ChatTemplate *chat;
    bool sought_chat; /* so a null one means that there is none */
} TextTools;

/* Rank 0 chooses the date for all. It borrows both arguments. */
Status text_tools_open(const Settings *settings, const Machine *machine, TextTools *text);
void text_tools_release(TextTools *text); /* they can be asked for again */

Status text_tokenizer(TextTools *text, Tokenizer **tokenizer);
Status text_chat_template(TextTools *text, const ChatTemplate **chat); /* null where there is none */

/* From the size of the folder's tokenizer.json, with no parsing. They are 0 where it has none. */
TokenizerBytes tokenizer_bytes(const char *folder);
