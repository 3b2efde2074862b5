/* The records of --data as prompts, with the references that their answers are scored by. */
#pragma once

#include "data/temp_file.h"
#include "tools/train/generate.h"

/* Starts zeroed. The prompts wait in a temporary file, so their count costs no memory. */
typedef struct {
    StringList files; /* that they came from */
    int64_t count;
    int64_t longest_prompt, longest_reference; /* in tokens */
    bool has_chats;

    TempFile *stored;
    int64_t read_bytes;
} Questions;

/* Reads and checks every record. Close `questions` whatever this returns. */
Status questions_read(const Generation *generation, Questions *questions);
void questions_close(Questions *questions);

/* Gives `reply` the next prompt, and `line` a new object with its "prompt" and any "reference". */
Status questions_next(Questions *questions, Reply *reply, json_t **line);

/* Whether an ended reply is the reference, apart from reasoning and from white space at either end. */
bool reply_matches(const Generation *generation, const Reply *reply, Span reference);
