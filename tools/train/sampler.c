#include "tools/train/sampler.h"

#include <math.h>
#include <stdlib.h>

#include "engine/base/util.h"

#define NEGLIGIBLE 1e-12 /* of the likeliest token's weight: too little to be drawn, so not worth sorting */

typedef struct {
    double weight;
    int32_t token;
} Candidate;

static int likeliest_first(const void *left, const void *right)
{
    const Candidate *a = left, *b = right;
    return a->weight != b->weight ? (a->weight < b->weight ? 1 : -1) : a->token - b->token;
}

/* The fewest leading candidates, and at least one, whose weights sum to more than `share` of them all. */
static int32_t leading(const Candidate *candidates, int32_t count, double share)
{
    double total = 0, sum = 0;
    for (int32_t i = 0; i < count; i++)
        total += candidates[i].weight;
    int32_t taken = 0;
    do
        sum += candidates[taken++].weight;
    while (taken < count && sum <= share * total);
    return taken;
}

int32_t sample_token(const float *logits, int32_t count, Sampling sampling, double uniform)
{
    int32_t best = 0;
    float highest = logits[0];
    for (int32_t i = 1; i < count; i++)
        if (logits[i] > highest)
            highest = logits[best = i];
    if (sampling.temperature == 0 || !isfinite(logits[best]))
        return best;

    Candidate *candidates = host_zeroed(count, sizeof *candidates);
    int32_t kept = 0;
    for (int32_t i = 0; i < count; i++) {
        double weight = exp(((double)logits[i] - logits[best]) / sampling.temperature);
        if (weight > NEGLIGIBLE)
            candidates[kept++] = (Candidate){weight, i};
    }
    if (sampling.top_k > 0 || sampling.top_p < 1)
        qsort(candidates, kept, sizeof *candidates, likeliest_first);
    if (sampling.top_k > 0)
        kept = MIN(kept, sampling.top_k);
    kept = leading(candidates, kept, sampling.top_p);
    int32_t token = candidates[leading(candidates, kept, uniform) - 1].token;
    free(candidates);
    return token;
}
