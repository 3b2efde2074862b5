/* What BERT's normalizer does to each character. Each function appends the result to `out`. */
#pragma once

#include "data/span.h"

typedef void CharacterRule(SpanBuffer *out, int32_t character);

void bert_clean(SpanBuffer *out, int32_t character); /* drops controls, and makes white space a space */
void bert_space_ideograph(SpanBuffer *out, int32_t character);
void bert_drop_accent(SpanBuffer *out, int32_t character); /* of decomposed text */
void bert_lower(SpanBuffer *out, int32_t character);
