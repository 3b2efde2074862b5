#include "engine/communicator.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/util.h"

#define STAGING_BYTES MIB

/* Runs one collective in the staging memory, and reads its first `bytes` back. */
static Status run_staged(Communicator *communicator, Collective collective, double seconds, void *host,
                         int64_t bytes)
{
    communicator->table->wait(communicator, communicator->table->start(communicator, &collective, 1));
    TRY(communicator->table->synchronize(communicator, seconds));
    return communicator->device->table->download(communicator->device, host, communicator->staging, bytes);
}

/* What a rank holds at an element before a proof. Sums of these are exact in fp32. */
static float known_value(int rank, int64_t element)
{
    return (float)((rank + 1) % 251 + element % 127);
}

static float known_answer(CollectiveKind kind, Ranks ranks, int64_t share, int64_t element)
{
    int holder = (int)(element / share);
    if (kind == COLLECTIVE_BROADCAST || kind == COLLECTIVE_ALL_GATHER)
        return known_value(kind == COLLECTIVE_BROADCAST ? 0 : holder, element);
    if (kind == COLLECTIVE_REDUCE_SCATTER && holder != ranks.own)
        return known_value(ranks.own, element);
    float sum = 0;
    for (int rank = 0; rank < ranks.count; rank++)
        sum += known_value(rank, element);
    return sum;
}

static Status prove(Communicator *communicator, CollectiveKind kind, double seconds, float *values)
{
    static const char *const names[] = {"all-reduce", "reduce-scatter", "all-gather", "broadcast"};
    Ranks ranks = communicator->ranks;
    int64_t size = sizeof(float), share = STAGING_BYTES / size / ranks.count, total = share * ranks.count;
    float *whole = communicator->staging, *own = whole + ranks.own * share;
    const Collective collectives[] = {
        {COLLECTIVE_ALL_REDUCE, DTYPE_F32, total, whole, whole},
        {COLLECTIVE_REDUCE_SCATTER, DTYPE_F32, share, whole, own},
        {COLLECTIVE_ALL_GATHER, DTYPE_BYTE, share * size, own, whole},
        {COLLECTIVE_BROADCAST, DTYPE_BYTE, total * size, whole, whole},
    };
    for (int64_t i = 0; i < total; i++)
        values[i] = known_value(ranks.own, i);
    communicator->device->table->upload(communicator->device, whole, values, total * size);
    if (run_staged(communicator, collectives[kind], seconds, values, total * size) != STATUS_OK)
        return FAIL("a trial %s between the ranks failed: %s", names[kind], status_message());
    for (int64_t i = 0; i < total; i++)
        if (values[i] != known_answer(kind, ranks, share, i))
            return FAIL("a trial %s between the ranks gave %g where %g is right", names[kind],
                        (double)values[i], (double)known_answer(kind, ranks, share, i));
    return STATUS_OK;
}

Status communicator_prepare(Communicator *communicator, double seconds)
{
    TRY(communicator->device->table->allocate(communicator->device, STAGING_BYTES, &communicator->staging));
    float *values = host_resize(NULL, STAGING_BYTES, 1);
    Status status = STATUS_OK;
    for (CollectiveKind each = 0; status == STATUS_OK && each <= COLLECTIVE_BROADCAST; each++)
        status = prove(communicator, each, seconds, values);
    free(values);
    return status;
}

void communicator_close(Communicator *communicator)
{
    if (!communicator)
        return;
    Device *device = communicator->device;
    void *staging = communicator->staging;
    communicator->table->close(communicator); /* first, since a collective that failed may still be writing */
    if (staging)
        device->table->release(device, staging, STAGING_BYTES);
}

Status communicator_broadcast(Communicator *communicator, int root, void *host, int64_t bytes)
{
    for (int64_t at = 0; communicator && at < bytes; at += STAGING_BYTES) {
        int64_t size = MIN(STAGING_BYTES, bytes - at);
        if (communicator->ranks.own == root)
            communicator->device->table->upload(communicator->device, communicator->staging,
                                                (char *)host + at, size);
        Collective collective = {COLLECTIVE_BROADCAST,  DTYPE_BYTE, size, communicator->staging,
                                 communicator->staging, root};
        TRY(run_staged(communicator, collective, INFINITY, (char *)host + at, size));
    }
    return STATUS_OK;
}

Status communicator_gather(Communicator *communicator, const void *own, int64_t bytes, void *all)
{
    Ranks ranks = communicator ? communicator->ranks : ONE_RANK;
    memmove((char *)all + ranks.own * bytes, own, bytes);
    if (!communicator || bytes == 0)
        return STATUS_OK;
    if (ranks.count * bytes > STAGING_BYTES) {
        for (int rank = 0; rank < ranks.count; rank++)
            TRY(communicator_broadcast(communicator, rank, (char *)all + rank * bytes, bytes));
        return STATUS_OK;
    }
    char *part = (char *)communicator->staging + ranks.own * bytes;
    communicator->device->table->upload(communicator->device, part, (char *)all + ranks.own * bytes, bytes);
    Collective collective = {COLLECTIVE_ALL_GATHER, DTYPE_BYTE, bytes, part, communicator->staging};
    return run_staged(communicator, collective, INFINITY, all, ranks.count * bytes);
}
