/* Examples from conversations, through the model's chat template, trained on the assistant's turns. */
#pragma once

#include <jansson.h>

#include "data/dataset/intake.h"

/* A record's values, as they came. Any may be null, and a list may be spelt in a string. */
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

/* Fails for a model that has no template. */
Status add_chat(Intake *intake, const ChatRecord *record);

/* For a record whose prompt and answer are texts. With no template, they are prompt and completion. */
Status add_instruction(Intake *intake, const ChatRecord *record);

/* Notes that prompts and completions go past the model's template, if it has one. */
void remark_on_unused_template(Intake *intake);
