/* What `heft generate` shares between one answer and a chat. */
#pragma once

#include "tools/cli/cli.h"
#include "tools/train/generate.h"

void print_piece(void *stream, const char *piece); /* a Listener's `on_text`, for a FILE */
json_t *generation_json(const Generation *generation);

/* chat.c: answers each message on standard input. */
Status hold_chat(Job *job);
