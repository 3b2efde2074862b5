/* RoPE's settings, and the frequencies that follow from them. */
#pragma once

#include "models/io/gguf.h"

typedef struct {
    /* ROPE_YARN has the paper's ramp; ROPE_OTHER is the type "llama3", or YaRN with another ramp. */
    enum { ROPE_UNSCALED, ROPE_LINEAR, ROPE_YARN, ROPE_OTHER } scaling;
    int32_t size;     /* of the part of a head that it rotates */
    int32_t original; /* the context before scaling */
    float theta, factor;
    float magnitude; /* of the rotated queries and keys; the attention's scale must apply it */
    float frequencies[MAX_HEAD_SIZE / 2];
} Rope;

/* `theta` is the family's default. */
void read_rope(Fields fields, int32_t head_size, int32_t max_positions, double theta, Rope *rope);

bool rope_computes_alike(const Rope *a, const Rope *b);

/* `magnitude` is the one that llama.cpp must apply. */
void rope_to_gguf(const Rope *rope, float magnitude, GgufModel *gguf);
