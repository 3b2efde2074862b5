/* A language model's records as questions for it to answer. They are told apart and read as for training. */
#pragma once

#include "data/examples/encoder.h"

/* It has one of the three forms, and lasts only for the call that receives it. */
struct Question {
    Conversation chat;     /* its last message may be the answer */
    Span text, completion; /* the second may be empty */
    Example tokens;        /* its last run of trained tokens is the answer, unless that is all of them */

    bool is_scored; /* false where the record marks its answer as a bad one */
    const Location *at;
};

/* {"prompt": ...} for each line that is not blank. */
extern const RecordFormat PROMPT_LINES_FORMAT;

/* In place of encode_record(). It also takes a prompt alone, and a preference pair for its chosen answer. */
Status encode_question(Encoder *encoder, json_t *record);

/* Where each kind of record ends, in place of making an example. */
Status ask(Encoder *encoder, Question question);
