/* A result's README.md. */
#pragma once

#include "models/source/source.h"
#include "tools/train/options/options.h"

#define CARD_FILE "README.md"

typedef struct {
    const Source *source;
    const Options *options;
    Command command; /* train or export */
    const char *title;
    const char *library, *relation; /* as the Hub names them; the relation to the base may be null */
    const char *about;              /* Markdown */
    const char *use;                /* a command that runs the result, or null */
    const char *subject;            /* as for sealed_write() */
} Card;

Status card_write(const Card *card, const char *path);
