/* A chat template reduced to the texts that it puts round messages, for Ollama, whose templates are Go's and
 * not Jinja. They are found by rendering small conversations, and checked on longer ones. */
#pragma once

#include "data/chat/chat.h"
#include "engine/base/reporter.h"

/*   opening QUESTION to_answer ANSWER to_question QUESTION asking
 *
 * With a system message, `system_opening SYSTEM system_closing` takes the place of `opening`; or, if it
 * comes late, `late_opening SYSTEM system_closing` that of the last `to_question`. Null where not found. */
typedef struct {
    char *opening, *to_answer, *to_question, *asking;
    char *system_opening, *system_closing, *late_opening;
    bool has_end_token;
} ChatPieces;

/* `pieces` starts zeroed. What they cannot express is noted; `to_question` is null if that is all of it. */
void chat_pieces_find(const ChatTemplate *chat, Tokenizer *tokenizer, const Reporter *reporter,
                      ChatPieces *pieces);
void chat_pieces_free(ChatPieces *pieces);
