/* From logits to the next token. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    double temperature; /* 0 takes the likeliest token */
    int32_t top_k;      /* 0 is all */
    double top_p;
} Sampling;

bool logits_are_finite(const float *logits, int32_t count);

/* As transformers does: the temperature, then top-k, then top-p. `uniform` is a random number in [0, 1). */
int32_t sample_token(const float *logits, int32_t count, Sampling sampling, double uniform);
