/* Templates are written for inference. Many drop the reasoning of finished turns, and some print the system
 * message only while the last question is open. Such a conversation is put together answer by answer. */
#pragma once

#include "data/chat/frame.h"

typedef struct {
    Machine *m;
    const json_t *tokens;
    const Tokenizer *tokenizer;
    const AnswerFrame *frame;
} Renderer;

/* `text` holds the text and the answers of `whole`, the machine's latest rendering. If that loses anything,
 * it is replaced by one in which each trained answer follows its own prompt, and is written as the template
 * writes the latest turn. Fails if a message, a tool or a call is in no rendering. */
Status stitch_if_lossy(const Renderer *renderer, const Rendering *whole, ChatText *text, ChatLoss *loss);
