/* A message's content, which may be a list of parts: texts, reasoning and tool calls. */
#pragma once

#include "data/dataset/chat_marks.h"

typedef struct {
    SpanBuffer text, reasoning;
    json_t *calls;         /* as the parts spell them */
    json_t *gaps;          /* the [start, end) pairs of `text` that are not to be trained */
    bool has_trained_part; /* one is marked for training */
} Content;

/* `given` may be null. `content` is to be freed whatever the result. A failure leaves it to the caller to
 * name the message. `verdict` is the message's, which holds for the parts that have none. */
Status content_read(json_t *given, const char *role, Verdict verdict, Content *content);
void content_free(Content *content);
