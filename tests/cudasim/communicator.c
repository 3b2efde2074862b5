/* Uses the CUDA plug-in's communicator from a process for each rank, as test_communicator.py asks.
 *
 *     cudasim_communicator RANKS SECONDS [absent|killed]
 *
 * The last word is what goes wrong with the last rank. Each rank prints how it fared. */
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "engine/base/util.h"
#include "kernels/cuda/loader.h"

enum { VALUES = 300, STARTS = 300 /* more than the plug-in has events for */ };

typedef struct {
    const CudaPlugin *plugin;
    CommunicatorId id;
    Ranks ranks;
    double seconds;
    const char *mishap;
} Script;

static bool suffers(const Script *s, const char *mishap)
{
    return s->ranks.own == s->ranks.count - 1 && strcmp(s->mishap, mishap) == 0;
}

static Status expect(Communicator *communicator, const float *memory, int count, float wanted)
{
    float found[VALUES];
    TRY(communicator->device->table->download(communicator->device, found, memory,
                                              count * (int64_t)sizeof(float)));
    for (int i = 0; i < count; i++)
        if (found[i] != wanted)
            return FAIL("element %d is %g, not %g", i, (double)found[i], (double)wanted);
    return STATUS_OK;
}

/* Only start() orders the collectives behind the upload, and only wait() orders the download behind them. */
static Status collective_in_stream_order(Communicator *communicator, double seconds)
{
    float values[VALUES], *memory = communicator->staging;
    int ranks = communicator->ranks.count, sum = ranks * (ranks + 1) / 2;
    for (int i = 0; i < VALUES; i++)
        values[i] = (float)(communicator->ranks.own + 1);
    communicator->device->table->upload(communicator->device, memory, values, sizeof values);
    int64_t started[STARTS];
    for (int i = 0; i < STARTS; i++) {
        Collective one = {COLLECTIVE_ALL_REDUCE, DTYPE_F32, 1, memory + i, memory + i};
        started[i] = communicator->table->start(communicator, &one, 1);
    }
    communicator->table->wait(communicator, started[1]);
    TRY(expect(communicator, memory, 2, (float)sum));
    communicator->table->wait(communicator, communicator->table->start(communicator, NULL, 0));
    TRY(expect(communicator, memory, VALUES, (float)sum));
    return communicator->table->synchronize(communicator, seconds);
}

/* Each dtype's code for 1 is summed, in one group. */
static Status sum_halves(Communicator *communicator, double seconds)
{
    uint16_t codes[2] = {0x3f80, 0x3c00}, *memory = communicator->staging;
    const Collective collectives[] = {
        {COLLECTIVE_ALL_REDUCE, DTYPE_BF16, 1, memory, memory},
        {COLLECTIVE_ALL_REDUCE, DTYPE_F16, 1, memory + 1, memory + 1},
    };
    communicator->device->table->upload(communicator->device, memory, codes, sizeof codes);
    communicator->table->wait(communicator,
                              communicator->table->start(communicator, collectives, COUNT_OF(collectives)));
    TRY(communicator->table->synchronize(communicator, seconds));
    TRY(communicator->device->table->download(communicator->device, codes, memory, sizeof codes));
    float ranks = (float)communicator->ranks.count;
    return bf16_to_float(codes[0]) == ranks && f16_to_float(codes[1]) == ranks
               ? STATUS_OK
               : FAIL("a 16-bit sum is wrong");
}

static Status use_communicator(const Script *s, Communicator *communicator)
{
    if (suffers(s, "killed"))
        raise(SIGKILL);
    TRY(communicator_prepare(communicator, s->seconds));
    TRY(collective_in_stream_order(communicator, s->seconds));
    return sum_halves(communicator, s->seconds);
}

static Status run_rank(const Script *s)
{
    if (suffers(s, "absent"))
        return FAIL("absent");
    int gpus;
    Device *gpu;
    Communicator *communicator = NULL;
    TRY(s->plugin->count_gpus(&gpus));
    TRY(s->plugin->open_gpu(s->ranks.own % gpus, &gpu));
    double to_open = strcmp(s->mishap, "absent") == 0 ? s->seconds : INFINITY;
    Status status = s->plugin->open_communicator(gpu, s->ranks, &s->id, to_open, &communicator);
    if (status == STATUS_OK)
        status = use_communicator(s, communicator);
    if (status == STATUS_OK)
        status_describe("%s works on %s", communicator->description, gpu->description);
    communicator_close(communicator);
    gpu->table->close(gpu);
    return status;
}

int main(int argc, char **argv)
{
    if (argc < 3) {
        fputs("Usage: cudasim_communicator RANKS SECONDS [absent|killed]\n", stderr);
        return EXIT_FAILURE;
    }
    Script s = {.ranks = {0, (int)strtol(argv[1], NULL, 10)}, strtod(argv[2], NULL), argc > 3 ? argv[3] : ""};
    Status status = cuda_plugin_open(&s.plugin);
    if (status == STATUS_OK)
        status = s.plugin->make_communicator_id(&s.id);
    for (int rank = 1; status == STATUS_OK && rank < s.ranks.count && s.ranks.own == 0; rank++)
        s.ranks.own = fork() == 0 ? rank : 0;
    if (status == STATUS_OK)
        status = run_rank(&s);
    printf("%d: %s\n", s.ranks.own, status_message());
    fflush(stdout);
    while (wait(NULL) > 0)
        continue;
    return status;
}
