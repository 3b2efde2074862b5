/* A chat's history, kept within the planned context. */
#pragma once

#include "tools/train/generate.h"

/* Starts zeroed. */
typedef struct {
    Generation generation; /* of the last answer */
    json_t *messages;
    int64_t dropped; /* the exchanges that the last question pushed out */
} Dialogue;

/* Plans the job for --context. Free the dialogue whatever this returns. */
Status dialogue_plan(Job *job, Dialogue *dialogue);
void dialogue_free(Dialogue *dialogue);

/* Forgets all but --system. */
void dialogue_clear(const Job *job, Dialogue *dialogue);

/* Adds the user's turn, and drops the oldest exchanges if the answer needs their room. A question that is
 * refused leaves the history as it was. */
Status dialogue_ask(Job *job, Dialogue *dialogue, Span question);

/* Adds the model's turn, as far as it got. If that is nowhere, the question goes too. */
Status dialogue_answer(Job *job, Dialogue *dialogue, const Listener *listener);
