/* A result's README.md, with commands that a user can paste. */
#pragma once

#include "models/source/source.h"
#include "tools/train/options/options.h"
#include "tools/train/result/out_folder.h"

typedef struct {
    const Source *source;
    const Options *options;
    const char *command; /* that makes such a result from the options: "train" or "export" */
    const char *title;
    const char *library, *relation; /* as the Hub names them; the relation to the base may be null */
    const char *about;              /* Markdown */
    const char *use;                /* a command that runs the result, or null */
} ModelCard;

/* Writes it to the draft, under a name that no README of the user's has. */
Status model_card_write(const ModelCard *card, const OutFolder *out);

/* Appends a word as bash and zsh read it back, with no control character and in valid UTF-8. */
void append_shell_word(SpanBuffer *out, const char *word);

bool has_control(const char *text); /* any of C0 or C1, in UTF-8 */
