/* From the answers' bytes to the trained tokens. */
#pragma once

#include "data/chat/frame.h"

/* Appends the ids of `text`, and a label for each. `messages` say what is trained, as for chat_encode(). */
Status chat_labels_encode(Tokenizer *tokenizer, const ChatText *text, const AnswerFrame *frame,
                          const json_t *messages, TokenIds *ids, TokenIds *labels);
