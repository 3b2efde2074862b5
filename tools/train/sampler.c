#include "tools/train/sampler.h"

#include <math.h>
#include <stdlib.h>

#include "engine/base/util.h"
#include "engine/base/vectorised.h"

#define NEGLIGIBLE 1e-12 /* of the likeliest token's weight: too little to be drawn */
#define BAND 16          /* the ratio of the weights that are sorted together */
#define RUN 256

typedef struct {
    double weight;
    int32_t token;
} Candidate;

static int likeliest_first(const void *left, const void *right)
{
    const Candidate *a = left, *b = right;
    return a->weight != b->weight ? (a->weight < b->weight ? 1 : -1) : a->token - b->token;
}

/* Only a finite number times 0 is 0. */
VECTORISED static float sum_times_zero(const float *logits, int32_t count)
{
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int32_t i = 0; i < count; i++)
        sum += logits[i] * 0;
    return sum;
}

bool logits_are_finite(const float *logits, int32_t count)
{
    return sum_times_zero(logits, count) == 0;
}

/* The first of the highest. Most runs of logits have nothing higher than those before them. */
VECTORISED static int32_t likeliest(const float *logits, int32_t count)
{
    int32_t best = 0;
    for (int32_t first = 0; first < count; first += RUN) {
        int32_t end = MIN(first + RUN, count), higher = 0;
        float highest = logits[best];
#pragma omp simd reduction(+ : higher)
        for (int32_t i = first; i < end; i++)
            higher += logits[i] > highest;
        for (int32_t i = first; higher && i < end; i++)
            best = logits[i] > logits[best] ? i : best;
    }
    return best;
}

static double total_weight(const Candidate *candidates, int32_t count)
{
    double total = 0;
    for (int32_t i = 0; i < count; i++)
        total += candidates[i].weight;
    return total;
}

/* The fewest leading candidates, and at least one, whose weights sum to more than `weight`. */
static int32_t leading(const Candidate *candidates, int32_t count, double weight)
{
    double sum = 0;
    int32_t taken = 0;
    do
        sum += candidates[taken++].weight;
    while (taken < count && sum <= weight);
    return taken;
}

/* Sorting all would take longer than the model's step. This sorts the likeliest to the front, a band of
 * weights at a time, until they are `enough` or weigh more than `weight`, and returns their count. */
static int32_t sort_front(Candidate *candidates, int32_t count, int32_t enough, double weight)
{
    int32_t sorted = 0;
    double least = 1;
    while (sorted < MIN(count, enough) && total_weight(candidates, sorted) <= weight) {
        int32_t end = sorted;
        least /= BAND;
        for (int32_t i = sorted; i < count; i++) {
            Candidate candidate = candidates[i];
            if (candidate.weight >= least) {
                candidates[i] = candidates[end];
                candidates[end++] = candidate;
            }
        }
        qsort(candidates + sorted, end - sorted, sizeof *candidates, likeliest_first);
        sorted = end;
    }
    return sorted;
}

int32_t sample_token(const float *logits, int32_t count, Sampling sampling, double uniform)
{
    int32_t best = likeliest(logits, count);
    if (sampling.temperature == 0 || !isfinite(logits[best]))
        return best;

    Candidate *candidates = host_resize(NULL, count, sizeof *candidates);
    int32_t kept = 0;
    for (int32_t i = 0; i < count; i++) {
        double exponent = ((double)logits[i] - logits[best]) / sampling.temperature;
        if (exponent > log(NEGLIGIBLE))
            candidates[kept++] = (Candidate){exp(exponent), i};
    }
    if (sampling.top_k > 0) {
        sort_front(candidates, kept, sampling.top_k, INFINITY);
        kept = MIN(kept, sampling.top_k);
    }
    if (sampling.top_p < 1) {
        double weight = sampling.top_p * total_weight(candidates, kept);
        kept = leading(candidates, sort_front(candidates, kept, kept, weight), weight);
    }
    int32_t token = candidates[leading(candidates, kept, uniform * total_weight(candidates, kept)) - 1].token;
    free(candidates);
    return token;
}
