/* Templates drop what they do not know, in silence. */
#pragma once

#include "data/chat/frame.h"

#define EVERY_MESSAGE (-1) /* and the tools */

/* Fails on the first content, tool call or tool of which the rendering has no trace, from message `first` on.
 */
Status omissions_refuse(const Machine *m, const Rendering *rendering, int32_t first);

/* The first trained answer from message `first` on that lacks some of its content or reasoning, or -1. */
int32_t omissions_cut_answer(const Rendering *rendering, const ChatText *text, const AnswerFrame *frame,
                             int32_t first);

/* Whether some message is printed only after an answer that should have seen it. */
bool omissions_any_late(const Rendering *rendering, const ChatText *text);
