/* What a record says about which of its turns, and which parts of them, are trained. A failure leaves it to
 * the caller to name the record. */
#pragma once

#include <jansson.h>

#include "data/span.h"
#include "engine/base/status.h"

typedef enum { VERDICT_NONE, VERDICT_TRAIN, VERDICT_SKIP } Verdict;

/* 0, 1, true or false, perhaps in a string. Anything else gives VERDICT_NONE. */
Verdict verdict_of(const json_t *value);

bool is_mark_key(const char *key);

/* What a message or a part of its content says, in any spelling. `is_answer` is false for a turn that is not
 * the assistant's, where a weight of 1 is just the default that some files give every turn. */
Status read_verdict(json_t *object, bool is_answer, Verdict *verdict);

/* Appends to `gaps` the byte ranges of `content` that Axolotl's "train_detail" leaves untrained, if the
 * message has one. */
Status read_train_detail(json_t *message, Span content, json_t *gaps, bool *is_given);

/* Sets each message's mark from a list with one flag for each. */
Status apply_turn_mask(const json_t *mask, json_t *messages);
