/* A chat: at a terminal, or with a message on each line of a pipe. */
#pragma once

#include "tools/train/generate.h"

/* Compiles and loads the run of an open generation, and answers each message on standard input. */
Status hold_chat(Generation *generation);

/* These serve a single answer and a file's too. */
void print_piece(void *stream, const char *piece); /* a Listener's `on_text`, for a FILE */
json_t *reply_json(const Reply *reply);
