/* The "decoder": turns the texts of tokens back into the text that they stand for. */
#pragma once

#include "data/json.h"
#include "data/span.h"

typedef struct DecoderStep DecoderStep;
typedef ARRAY(DecoderStep) Decoder;

Status decoder_read(Decoder *decoder, const json_t *part);
void decoder_free(Decoder *decoder);

/* A new string of valid UTF-8, with U+FFFD for broken sequences and for zero bytes. */
char *decoder_run(const Decoder *decoder, const Span *tokens, int64_t count);
