/* Commands for a user to paste. */
#pragma once

#include "data/span.h"

/* Appends a word as bash and zsh read it back, with no control character and in valid UTF-8. */
void append_shell_word(SpanBuffer *out, const char *word);

bool has_control(const char *text); /* any of C0 or C1, in UTF-8 */
