/* bitsandbytes' dynamic 8-bit codes, for AdamW's moments and NF4's scales. A code stands for a fraction of
 * its block's absolute maximum; the codes crowd towards zero, and reach down seven decades. */
#pragma once

#include <math.h>
#include <stdbool.h>

#include "engine/base/scalar.h"

/* A magnitude's exponent and top 7 mantissa bits name its bucket, and no bucket holds two midpoints. */
#define CODE_BUCKET_SHIFT 16
#define CODE_FIRST_BUCKET (0x34000000 >> CODE_BUCKET_SHIFT) /* 2^-23, below every positive midpoint */
#define CODE_BUCKETS ((0x3f800000 >> CODE_BUCKET_SHIFT) - CODE_FIRST_BUCKET + 1) /* up to 1 */

/* Plain data, 5 KB of 32-bit words: it can be copied to a device as it is. */
typedef struct {
    float values[256];    /* ascending */
    float midpoints[256]; /* between each value and the next */
    /* The code of each bucket's start, four to a word, since vector gathers fetch nothing narrower. */
    uint32_t starts[(CODE_BUCKETS + 3) / 4];
    int32_t zero; /* the code of 0: 127 if signed, else 0 */
} CodeTable;

SCALAR float code_decode(const CodeTable *table, int32_t code)
{
    return table->values[code];
}

/* The nearest code; the lower of two that tie. Any float gives a code in 0..255, even a NaN. */
SCALAR int32_t code_encode(const CodeTable *table, float fraction)
{
    int32_t bucket = (int32_t)((float_bits(fraction) & 0x7fffffffu) >> CODE_BUCKET_SHIFT) - CODE_FIRST_BUCKET;
    bucket = bucket < 0 ? 0 : bucket;
    bucket = bucket < CODE_BUCKETS ? bucket : CODE_BUCKETS - 1;
    int32_t start = (int32_t)((table->starts[bucket >> 2] >> (8 * (bucket & 3))) & 0xffu);
    int32_t mirrored = 2 * table->zero - 1 - start;
    mirrored = mirrored < 0 ? 0 : mirrored;
    int32_t lower = fraction < 0 ? mirrored : start;
    return lower + (fraction > table->midpoints[lower]);
}

/* Point `index` of those that cut [0.1, 1] into equal parts, rounded as torch.linspace rounds it. */
static inline float code_boundary(int index, int parts)
{
    float step = (1.0f - 0.1f) / (float)parts;
    return index < (parts + 1) / 2 ? fmaf(step, (float)index, 0.1f)
                                   : fmaf(-step, (float)(parts - index), 1.0f);
}

/* Fills a table, on the host. The signed one has no -1. */
static inline void code_table_build(CodeTable *table, bool is_signed)
{
    static const float decades[] = {1e-6f, 1e-5f, 1e-4f, 1e-3f, 1e-2f, 1e-1f, 1.0f};
    memset(table, 0, sizeof *table);
    int code = table->zero = is_signed ? 127 : 0;
    for (int decade = 0; decade < 7; decade++) {
        int parts = (is_signed ? 1 : 2) << decade;
        for (int i = 0; i < parts; i++)
            table->values[++code] =
                decades[decade] * ((code_boundary(i, parts) + code_boundary(i + 1, parts)) / 2);
    }
    table->values[255] = 1;
    for (code = 0; code < table->zero; code++)
        table->values[code] = -table->values[2 * table->zero - code];

    for (code = 0; code < 255; code++)
        table->midpoints[code] = (table->values[code] + table->values[code + 1]) / 2;
    table->midpoints[255] = INFINITY;

    code = table->zero;
    for (uint32_t bucket = 0; bucket < CODE_BUCKETS; bucket++) {
        while (float_from_bits((CODE_FIRST_BUCKET + bucket) << CODE_BUCKET_SHIFT) > table->midpoints[code])
            code++;
        table->starts[bucket / 4] |= (uint32_t)code << (8 * (bucket % 4));
    }
}

/* The host's own copies, built on first use from any thread. */
const CodeTable *codes_signed(void);
const CodeTable *codes_unsigned(void);
