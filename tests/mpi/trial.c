#include "tests/mpi/trial.h"

#include <stdlib.h>
#include <string.h>

#include "engine/base/random.h"
#include "tests/support/support.h"

#define GUARD_BYTES 68 /* so nothing is aligned beyond its elements */
#define GUARD 0xa5

/* Elements `first` to `first + count` of what a rank puts in. They vary in size, so their sums round. */
static void draw(void *out, Dtype dtype, uint64_t seed, int rank, int64_t first, int64_t count)
{
    uint64_t key = random_fold(seed, rank);
    if (dtype == DTYPE_BYTE) {
        for (int64_t i = 0; i < count; i++)
            ((uint8_t *)out)[i] = (uint8_t)random_bits(key, (uint32_t)(first + i));
        return;
    }
    float *values = host_resize(NULL, count, sizeof *values);
    for (int64_t i = 0; i < count; i++)
        values[i] = (random_uniform(key, (uint32_t)(first + i)) - 0.5f) * 3.7f;
    dtype_from_floats(out, dtype, values, count);
    free(values);
}

/* In fp32, in the ranks' order, and rounded once. */
static void expect_sum(void *out, TrialSpec spec, uint64_t seed, int ranks, int64_t first)
{
    float *sums = host_zeroed(2 * spec.count, sizeof *sums), *values = sums + spec.count;
    for (int rank = 0; rank < ranks; rank++) {
        draw(out, spec.dtype, seed, rank, first, spec.count);
        dtype_to_floats(values, out, spec.dtype, spec.count);
        for (int64_t i = 0; i < spec.count; i++)
            sums[i] += values[i];
    }
    dtype_from_floats(out, spec.dtype, sums, spec.count);
    free(sums);
}

static void expect(char *to, TrialSpec spec, uint64_t seed, Ranks ranks)
{
    if (spec.kind == COLLECTIVE_BROADCAST)
        draw(to, spec.dtype, seed, spec.root, 0, spec.count);
    else if (spec.kind == COLLECTIVE_ALL_GATHER)
        for (int rank = 0; rank < ranks.count; rank++)
            draw(to + rank * spec.count, spec.dtype, seed, rank, 0, spec.count);
    else
        expect_sum(to, spec, seed, ranks.count,
                   spec.kind == COLLECTIVE_REDUCE_SCATTER ? ranks.own * spec.count : 0);
}

Trial trial_create(TrialSpec spec, Ranks ranks)
{
    static uint64_t seed;
    seed++;
    int from_parts = spec.kind == COLLECTIVE_REDUCE_SCATTER ? ranks.count : 1;
    int to_parts = spec.kind == COLLECTIVE_ALL_GATHER ? ranks.count : 1;
    int64_t part = dtype_bytes(spec.dtype, spec.count);
    int64_t from = GUARD_BYTES, to = from + from_parts * part + GUARD_BYTES;
    if (spec.in_place) {
        from = GUARD_BYTES + (to_parts > 1 ? ranks.own * part : 0);
        to = GUARD_BYTES + (from_parts > 1 ? ranks.own * part : 0);
    }
    Trial trial = {.bytes = MAX(from + from_parts * part, to + to_parts * part) + GUARD_BYTES};
    trial.memory = memset(host_resize(NULL, trial.bytes, 1), GUARD, trial.bytes);
    draw(trial.memory + from, spec.dtype, seed, ranks.own, 0, from_parts * spec.count);
    trial.expected = memcpy(host_resize(NULL, trial.bytes, 1), trial.memory, trial.bytes);
    expect(trial.expected + to, spec, seed, ranks);
    trial.collective =
        (Collective){spec.kind, spec.dtype, spec.count, trial.memory + from, trial.memory + to, spec.root};
    return trial;
}

void trial_finish(Trial *trial)
{
    const Collective *collective = &trial->collective;
    if (memcmp(trial->memory, trial->expected, trial->bytes) != 0)
        fail_msg("collective %d of %ld %s left the wrong bytes", collective->kind, (long)collective->count,
                 dtype_name(collective->dtype));
    free(trial->memory);
    free(trial->expected);
}
