/* A sum is an all-to-all, after which each rank adds up its own lane: in fp32, in the ranks' order, rounding
 * once. MPI's reductions have no 16-bit floats, and their order depends on the algorithm that it picks. */
#include "kernels/mpi/plugin/pieces.h"

#include <stdalign.h>
#include <string.h>

#include "engine/base/util.h"

#define PIECE_BYTES MIB
#define LANE_ALIGNMENT 64
#define SUM_BLOCK 1024

/* A piece is [ranks][lane] bytes, but for a broadcast. */
static alignas(LANE_ALIGNMENT) char piece[PIECE_BYTES], addends[PIECE_BYTES];

/* A place in the collectives that are like `like`, whose counts are taken as lying end to end. */
typedef struct {
    const Collective *like, *at, *end;
    int64_t offset; /* in bytes */
} Place;

/* The bytes of a piece that belong to one collective. */
typedef struct {
    const char *from;
    char *to;
    int64_t bytes, stride; /* from one rank's part of the collective to the next's */
} Stretch;

static bool is_alike(const Collective *a, const Collective *b)
{
    return a->kind == b->kind && a->dtype == b->dtype &&
           (a->kind != COLLECTIVE_BROADCAST || a->root == b->root);
}

static Stretch next_stretch(Place *place, int64_t max_bytes)
{
    const Collective *collective = place->at;
    int64_t offset = place->offset, whole = dtype_bytes(collective->dtype, collective->count);
    int64_t bytes = MIN(max_bytes, whole - offset);
    place->offset += bytes;
    if (place->offset == whole) {
        place->offset = 0;
        do
            place->at++;
        while (place->at < place->end && !is_alike(place->at, place->like));
    }
    return (Stretch){(const char *)collective->from + offset, (char *)collective->to + offset, bytes, whole};
}

/* Moves on by at most `max_bytes`, and returns how far. */
static int64_t advance(Place *place, int64_t max_bytes)
{
    int64_t bytes = 0;
    while (bytes < max_bytes && place->at < place->end)
        bytes += next_stretch(place, max_bytes - bytes).bytes;
    return bytes;
}

/* `part` is a rank where the collectives have one part for each, and else 0. */
static void pack(char *packed, Place place, int64_t bytes, int part)
{
    for (int64_t done = 0; done < bytes;) {
        Stretch stretch = next_stretch(&place, bytes - done);
        memcpy(packed + done, stretch.from + part * stretch.stride, stretch.bytes);
        done += stretch.bytes;
    }
}

static void unpack(const char *packed, Place place, int64_t bytes, int part)
{
    for (int64_t done = 0; done < bytes;) {
        Stretch stretch = next_stretch(&place, bytes - done);
        memcpy(stretch.to + part * stretch.stride, packed + done, stretch.bytes);
        done += stretch.bytes;
    }
}

static void add_lanes(char *sum, Dtype dtype, int64_t lane, int ranks)
{
    int64_t size = dtype_bytes(dtype, 1);
    for (int64_t at = 0; at < lane; at += SUM_BLOCK * size) {
        int64_t count = MIN(SUM_BLOCK, (lane - at) / size);
        float totals[SUM_BLOCK], values[SUM_BLOCK];
        dtype_to_floats(totals, addends + at, dtype, count);
        for (int rank = 1; rank < ranks; rank++) {
            dtype_to_floats(values, addends + rank * lane + at, dtype, count);
            for (int64_t i = 0; i < count; i++)
                totals[i] += values[i];
        }
        dtype_from_floats(sum + at, dtype, totals, count);
    }
}

/* This rank's lane of the piece becomes the sum of that lane on all ranks. */
static bool sum_own_lane(Courier *courier, Dtype dtype, int64_t lane)
{
    int error = MPI_Ialltoall(piece, (int)lane, MPI_BYTE, addends, (int)lane, MPI_BYTE, MPI_COMM_WORLD,
                              &courier->request);
    if (!courier->complete(courier, error))
        return false;
    add_lanes(piece + courier->ranks.own * lane, dtype, lane, courier->ranks.count);
    return true;
}

/* Each lane of the piece becomes what its own rank has there. */
static bool share_lanes(Courier *courier, int64_t lane)
{
    int error = MPI_Iallgather(MPI_IN_PLACE, 0, MPI_BYTE, piece, (int)lane, MPI_BYTE, MPI_COMM_WORLD,
                               &courier->request);
    return courier->complete(courier, error);
}

static bool all_reduce(Courier *courier, Place place, int64_t bytes)
{
    int64_t lane = round_up(divide_up(bytes, courier->ranks.count), LANE_ALIGNMENT);
    pack(piece, place, bytes, 0);
    memset(piece + bytes, 0, courier->ranks.count * lane - bytes);
    if (!sum_own_lane(courier, place.like->dtype, lane) || !share_lanes(courier, lane))
        return false;
    unpack(piece, place, bytes, 0);
    return true;
}

static bool reduce_scatter(Courier *courier, Place place, int64_t lane)
{
    for (int rank = 0; rank < courier->ranks.count; rank++)
        pack(piece + rank * lane, place, lane, rank);
    if (!sum_own_lane(courier, place.like->dtype, lane))
        return false;
    unpack(piece + courier->ranks.own * lane, place, lane, 0);
    return true;
}

static bool all_gather(Courier *courier, Place place, int64_t lane)
{
    pack(piece + courier->ranks.own * lane, place, lane, 0);
    if (!share_lanes(courier, lane))
        return false;
    for (int rank = 0; rank < courier->ranks.count; rank++)
        unpack(piece + rank * lane, place, lane, rank);
    return true;
}

static bool broadcast(Courier *courier, Place place, int64_t bytes)
{
    if (courier->ranks.own == place.like->root)
        pack(piece, place, bytes, 0);
    int error = MPI_Ibcast(piece, (int)bytes, MPI_BYTE, place.like->root, MPI_COMM_WORLD, &courier->request);
    if (!courier->complete(courier, error))
        return false;
    unpack(piece, place, bytes, 0);
    return true;
}

static const struct {
    bool (*carry)(Courier *courier, Place place, int64_t bytes);
    bool has_parts; /* so its count is of one lane */
} COLLECTIVES[] = {
    [COLLECTIVE_ALL_REDUCE] = {all_reduce, false},
    [COLLECTIVE_REDUCE_SCATTER] = {reduce_scatter, true},
    [COLLECTIVE_ALL_GATHER] = {all_gather, true},
    [COLLECTIVE_BROADCAST] = {broadcast, false},
};

static bool carry_alike(Courier *courier, Place place)
{
    CollectiveKind kind = place.like->kind;
    int64_t lane = PIECE_BYTES / courier->ranks.count / LANE_ALIGNMENT * LANE_ALIGNMENT;
    int64_t max_bytes = COLLECTIVES[kind].has_parts ? lane : lane * courier->ranks.count;
    while (place.at < place.end) {
        Place first = place;
        int64_t bytes = advance(&place, max_bytes);
        if (!COLLECTIVES[kind].carry(courier, first, bytes))
            return false;
    }
    return true;
}

bool carry_collectives(Courier *courier, const Collective *collectives, int count)
{
    for (const Collective *each = collectives; each < collectives + count; each++) {
        const Collective *like = collectives;
        while (!is_alike(like, each))
            like++;
        if (like == each && !carry_alike(courier, (Place){like, like, collectives + count}))
            return false;
    }
    return true;
}
