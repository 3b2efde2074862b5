/* Examples from conversations, through the model's chat template, trained on the assistant's turns. */
#pragma once

#include "data/examples/kinds.h"

/* A record's values, as they came. Any may be null, and a list may be spelled in a string. */
typedef struct {
    json_t *system;   /* a text */
    json_t *history;  /* Alpaca's list of [question, answer] */
    json_t *prompt;   /* messages that are not trained, or a user's text */
    json_t *inputs;   /* a list of texts that follow the user's, each after an empty line */
    json_t *answer;   /* messages, or the assistant's text */
    json_t *messages; /* in place of the above, but for an answer that they end without */
    json_t *mask;     /* a flag for each of `messages` */
    json_t *tools, *extras;
} ChatRecord;

Status add_chat(Encoder *encoder, const ChatRecord *record); /* fails for a model that has no template */

/* For a record whose prompt and answer are texts. With no template, they are prompt and completion. */
Status add_instruction(Encoder *encoder, const ChatRecord *record);

/* Notes that prompts and completions bypass the model's template, if it has one. `renaming` is what
 * the user should name their keys instead. */
void note_unused_template(Encoder *encoder, const char *renaming);

/* From here on, a failure leaves it to the caller to name the record. */

/* ---- chat_messages.c: from OpenAI's and ShareGPT's spellings to the one that templates expect ---- */

bool is_message(json_t *value); /* an object that says who speaks, and what */

/* Appends each message of `given`, which is a list or spells one. The encoder's template must be loaded. */
Status append_messages(Encoder *encoder, json_t *given, json_t *messages);

/* ---- chat_marks.c: which turns, and which parts of them, are trained ---- */

typedef enum { VERDICT_NONE, VERDICT_TRAIN, VERDICT_SKIP } Verdict;

Verdict verdict_of(const json_t *value); /* of 0, 1, true or false, perhaps in a string */
bool is_mark_key(const char *key);

/* What a message or a part of its content says, in any spelling. `is_answer` is false for a turn that is not
 * the assistant's, where a weight of 1 is just the default that some files give every turn. */
Status read_verdict(json_t *object, bool is_answer, Verdict *verdict);

/* Appends to `gaps` the byte ranges of `content` that Axolotl's "train_detail" leaves untrained, if the
 * message has one. */
Status read_train_detail(json_t *message, Span content, json_t *gaps, bool *is_given);

/* Sets each message's mark from a list with one flag for each. */
Status apply_turn_mask(const json_t *mask, json_t *messages);

/* ---- chat_tools.c ---- */

/* These give a new array of {"type": "function", "function": {...}}, or null where there is none. `given` is
 * a list or one object, or spells either. A call's "arguments" become an object. */
Status normalise_tools(json_t *given, json_t **tools);
Status normalise_tool_calls(json_t *given, json_t **calls);

/* Arrow gives each call the arguments of all the others, as nulls, and pandas then writes 5 as 5.0. If the
 * record's lists show that they were padded, this undoes both, and tells whether anything changed. JSON that
 * is spelled in a string is exact, and stays. */
bool remove_arrow_padding(json_t *messages, json_t *tools);
