/* The regular expressions of a tokenizer.json are Oniguruma's, in Ruby's dialect; heft runs PCRE2. */
#pragma once

#include "data/span.h"

/* Appends PCRE2's spelling of `regex`. Fails on a construct that the two would read differently. */
Status oniguruma_to_pcre2(Span regex, SpanBuffer *out);
