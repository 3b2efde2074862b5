#include "tools/launch/launch.h"

#include <assert.h>
#include <math.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#include "engine/base/util.h"
#include "kernels/cpu/device.h"
#include "kernels/mpi/loader.h"
#include "kernels/devices/find.h"
#include "tools/launch/launcher.h"
#include "tools/launch/supervisor.h"

static struct {
    Seat seat;
    Supervised supervised;
    const MpiPlugin *mpi; /* once it has joined the others */
    bool stranded;        /* it has failed, and they have not */
    Ending *endings;      /* theirs, which MPI may write until it ends */
} launch = {{PART_ALONE, {0, 1}, {0, 1}}};

Seat launch_seat(void)
{
    return launch.seat;
}

bool launch_leads(void)
{
    return launch.seat.world.own == 0;
}

static int share_of_threads(int sharers)
{
    return getenv("OMP_NUM_THREADS") ? 0 : MAX(cpu_default_threads() / sharers, 1);
}

typedef struct {
    char version[32]; /* every version must keep this struct as it is, to be told from the others */
    char host[224];
    cpu_set_t processors;
} Introduction;

static Status compare_introductions(const Introduction *all)
{
    const Introduction *own = &all[launch.seat.world.own];
    int sharers = 0;
    for (int rank = 0; rank < launch.seat.world.count; rank++) {
        if (!text_equal(all[rank].version, all[0].version))
            return FAIL("rank %d, on %s, is heft %s, and rank 0 is heft %s; install the same on every host",
                        rank, all[rank].host, all[rank].version, all[0].version);
        cpu_set_t common;
        CPU_AND(&common, &all[rank].processors, &own->processors);
        sharers += text_equal(all[rank].host, own->host) && CPU_COUNT(&common) > 0;
    }
    launch.seat.threads = share_of_threads(MAX(sharers, 1));
    return STATUS_OK;
}

static Status introduce(void)
{
    Introduction *all = host_zeroed(launch.seat.world.count, sizeof *all), *own = &all[launch.seat.world.own];
    *own = (Introduction){HEFT_VERSION};
    gethostname(own->host, sizeof own->host - 1);
    sched_getaffinity(0, sizeof own->processors, &own->processors);
    Status status = launch.mpi->gather(all, sizeof *all);
    if (status == STATUS_OK)
        status = compare_introductions(all);
    free(all);
    return status;
}

Status launch_join(void)
{
    Launcher launcher;
    if (!launcher_find(&launcher))
        return STATUS_OK;
    Seat *seat = &launch.seat;
    *seat = (Seat){PART_TASK, launcher.tasks, ONE_RANK};
    const MpiPlugin *mpi;
    Ranks world, host;
    if (mpi_plugin_open(&mpi) != STATUS_OK || mpi->join(&world, &host) != STATUS_OK)
        return FAIL("%s shows that this is one of several tasks, which need MPI to work together: %s",
                    launcher.variable, status_message());
    if (world.count < launcher.tasks.count) {
        mpi->leave();
        return FAIL(
            "the launcher started %d tasks (%s), but MPI joined only %d, so each would run on its own. "
            "Use srun --mpi=pmix, or the mpirun of the MPI that heft was built with",
            launcher.tasks.count, launcher.variable, world.count);
    }
    launch.mpi = mpi;
    *seat = (Seat){PART_TASK, world, host};
    return introduce();
}

static Status make_id(int ranks, PeersId *id)
{
    FoundGpus cards;
    Status status = gpus_find(&cards);
    if (status == STATUS_OK && cards.count < ranks)
        status = FAIL("this machine has only %d%s (see heft devices)", cards.count,
                      getenv("CUDA_VISIBLE_DEVICES") ? " that CUDA_VISIBLE_DEVICES shows" : "");
    if (status == STATUS_OK)
        status = cards.plugin->make_peers_id(id);
    if (status != STATUS_OK)
        status_describe("--gpus %d: %s", ranks, status_message());
    return status;
}

static Status check_gpus(const Options *o, int gpus)
{
    if (launch.seat.part == PART_TASK && gpus != launch.seat.host.count)
        return FAIL_USAGE("--gpus is %d, and the launcher put %d rank%s on this host; leave --gpus out, and "
                          "start one task for each GPU",
                          gpus, launch.seat.host.count, launch.seat.host.count == 1 ? "" : "s");
    if (launch.seat.part == PART_TASK)
        return STATUS_OK;
    if (o->device.kind == DEVICE_CPU)
        return FAIL_USAGE(
            "--gpus is for GPUs, and --device is cpu; for ranks on the CPU, leave --gpus out and "
            "use mpirun -n %d heft ...",
            gpus);
    if (o->device.kind == DEVICE_NUMBERED_GPU && gpus > 1)
        return FAIL_USAGE(
            "--device %s is one card, and --gpus is %d; leave --device out, and choose the cards "
            "with CUDA_VISIBLE_DEVICES",
            o->device.text, gpus);
    return STATUS_OK;
}

Status launch_gpus(const Options *o)
{
    int gpus = (int)o->gpus;
    if (o->origin.gpus == UNSET)
        return STATUS_OK;
    TRY(check_gpus(o, gpus));
    if (gpus == 1 || launch.seat.part != PART_ALONE)
        return STATUS_OK;
    launch.seat.part = PART_SUPERVISED; /* before the fork, for a rank's signal handler */
    Status status = supervise(gpus, make_id, &launch.supervised);
    Ranks ranks = launch.supervised.ranks;
    if (ranks.count == 0)
        launch.seat.part = PART_SUPERVISOR;
    else
        launch.seat = (Seat){PART_SUPERVISED, ranks, ranks, share_of_threads(gpus)};
    return status;
}

Status launch_share(json_t **object)
{
    if (!launch.mpi)
        return STATUS_OK;
    Path *all = host_zeroed(launch.seat.world.count, sizeof *all);
    json_dumpb(*object, all[launch.seat.world.own].text, sizeof all->text - 1, JSON_COMPACT);
    Status status = launch.mpi->gather(all, sizeof *all);
    json_decref(*object);
    *object = json_loads(all[0].text, 0, NULL);
    free(all);
    return status;
}

typedef struct {
    bool is_gpu;
    PeersId id; /* rank 0's counts */
} Offer;

/* The tasks must all be on cards, or all on the CPU. */
static Status agree_on_devices(Offer *own)
{
    Offer *all = host_zeroed(launch.seat.world.count, sizeof *all);
    all[launch.seat.world.own] = *own;
    Status status = launch.mpi->gather(all, sizeof *all);
    for (int rank = 0; status == STATUS_OK && rank < launch.seat.world.count; rank++)
        if (all[rank].is_gpu != all[0].is_gpu)
            status = FAIL("rank %d is on a GPU, and rank %d on the CPU; give them all --device cpu, or "
                          "--device cuda to see why one has no GPU",
                          all[0].is_gpu ? 0 : rank, all[0].is_gpu ? rank : 0);
    own->id = all[0].id;
    free(all);
    return status;
}

Status launch_open_peers(Device *device, bool is_gpu, double seconds, Peers **peers)
{
    FoundGpus cards = {0};
    Offer offer = {is_gpu, launch.supervised.id};
    if (is_gpu)
        TRY(gpus_find(&cards));
    if (launch.mpi && is_gpu && launch_leads())
        TRY(cards.plugin->make_peers_id(&offer.id));
    if (launch.mpi)
        TRY(agree_on_devices(&offer));
    assert(is_gpu || launch.mpi); /* --gpus alone never opens the CPU */
    if (!is_gpu)
        return launch.mpi->open_peers(device, peers);
    Status status = cards.plugin->open_peers(device, launch.seat.world, &offer.id, seconds, peers);
    if (status != STATUS_OK && cards.count < launch.seat.host.count)
        status_describe(
            "%s\nIf this host's %d ranks all see the same card, start one task for each GPU, or give "
            "--device cpu",
            status_message(), launch.seat.host.count);
    return status;
}

static Status conclude_with_tasks(Status status)
{
    Ranks world = launch.seat.world;
    Ending own = ending_of(status), *all = launch.endings = host_zeroed(world.count, sizeof own);
    all[world.own] = own;
    double seconds = is_orderly(status) ? INFINITY : GRACE_SECONDS;
    launch.stranded = launch.mpi->gather_last(all, sizeof own, seconds) != STATUS_OK;
    if (!launch.stranded)
        return endings_judge(all, world.count);
    return is_orderly(status) ? blame_rank(world.own, STATUS_FAILED, status_message())
                              : blame_rank(world.own, status, own.message);
}

Status launch_conclude(Status status, bool *speaks)
{
    Part part = launch.seat.part;
    *speaks = part != PART_SUPERVISED;
    if (part == PART_SUPERVISED)
        supervised_report(&launch.supervised, status);
    if (part != PART_TASK)
        return status;
    if (!launch.mpi)
        return blame_rank(launch.seat.world.own, status, status_message());
    status = conclude_with_tasks(status);
    *speaks = launch.stranded || launch_leads();
    return status;
}

void launch_abandon(Status status)
{
    if (launch.stranded)
        launch.mpi->abandon((int)status);
}

void launch_leave(void)
{
    if (launch.mpi)
        launch.mpi->leave();
    free(launch.endings);
}
