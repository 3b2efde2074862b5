/* A result's README.md, and how heft tells the texts that it wrote from a user's own. */
#pragma once

#include "data/span.h"
#include "tools/job/options/options.h"
#include "tools/job/source.h"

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

/* Writes `text` with a last line, between `opening` and `closing`, that holds a checksum of it and of its
 * `subject`: the name of the file that it describes, or "" for its whole folder. */
Status sealed_write(const char *path, SpanBuffer *text, const char *subject, const char *opening,
                    const char *closing);

/* Whether the file is as sealed_write() left it for this subject. */
bool is_sealed(const char *path, const char *subject);

/* `usual`, unless the folder has another text of that name: then it gets a prefix. */
Path sealed_name(const char *folder, const char *usual, const char *subject);

/* Appends a word as bash and zsh read it back, with no control character and in valid UTF-8. */
void append_shell_word(SpanBuffer *out, const char *word);
