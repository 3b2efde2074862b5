/* Which bytes of a rendering the model writes. docs/data.md gives the rules. */
#pragma once

#include "data/chat/frame.h"

/* Replaces `text` by the rendering's, with its answers, and tells whether any has an end token. Fails if the
 * template has left out an empty answer. */
Status answers_find(Machine *m, const Rendering *rendering, const Tokenizer *tokenizer,
                    const AnswerFrame *frame, ChatText *text, bool *any_ended);

/* From the first to the last byte of a message's answers. It is empty, at 0, where there is none. */
Answer answer_of(const ChatText *text, int32_t message);

/* The answer, and as much before it as a header can be. */
Span answer_with_header(const ChatText *text, const AnswerFrame *frame, Answer answer);
