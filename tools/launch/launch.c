#include "tools/launch/launch.h"

#include <assert.h>
#include <math.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#include "data/files.h"
#include "kernels/cpu/device.h"
#include "kernels/devices/find.h"
#include "kernels/mpi/loader.h"
#include "tools/launch/supervisor.h"

/* The innermost first: under mpirun in a Slurm job, Slurm's step is that of mpirun's daemons. */
static const struct {
    const char *own, *count;
    const char *step; /* must be a number too */
} VARIABLES[] = {
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    {"PMI_RANK", "PMI_SIZE"},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_ID"},
    {"PMIX_RANK"},
    {"PMI_RANK"},
};

/* -1 if it is unset or out of range, as are the ids that Slurm gives to a script and to salloc's shell. */
static int number_in(const char *variable)
{
    const char *text = getenv(variable);
    char *end = NULL;
    long long number = text && *text ? strtoll(text, &end, 10) : -1;
    return number >= 0 && number <= INT32_MAX && !*end ? (int)number : -1;
}

/* `srun -n 4 --pty bash` gives its first task a terminal, and a command that is typed there runs alone,
 * unless it is a launcher. The tasks of an srun that is typed there inherit SLURM_PTY_PORT, but no terminal.
 */
static bool is_typed_in_slurm_shell(void)
{
    if (!getenv("SLURM_PTY_PORT") || number_in("SLURM_PROCID") != 0 || getenv("OMPI_COMM_WORLD_RANK") ||
        getenv("MPI_LOCALRANKID"))
        return false;
    int pid = number_in("SLURM_TASK_PID");
    Path input = path_resolved(path_format("/proc/%d/fd/0", pid).text);
    return pid < 0 || (pid != getpid() && text_starts_with(input.text, "/dev/pts/"));
}

bool launcher_find(Launcher *launcher)
{
    if (is_typed_in_slurm_shell())
        return false;
    for (int i = 0; i < COUNT_OF(VARIABLES); i++) {
        const char *own = VARIABLES[i].own, *count = VARIABLES[i].count, *step = VARIABLES[i].step;
        Ranks tasks = {number_in(own), count ? number_in(count) : 0};
        if (tasks.own < 0 || tasks.count < 0 || (step && number_in(step) < 0))
            continue;
        *launcher = (Launcher){tasks, count ? count : own};
        return tasks.count != 1;
    }
    return false;
}

static struct {
    LaunchRole role;
    Process process;
    Supervised supervised;
    const MpiPlugin *mpi; /* once it has joined the others */
    bool stranded;        /* it has failed, and they have not */
    Ending *endings;      /* theirs, which MPI may write until it ends */
} launch = {ALONE, {{0, 1}, {0, 1}}};

LaunchRole launch_role(void)
{
    return launch.role;
}

bool launch_is_rank_0(void)
{
    return launch.process.world.own == 0;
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
    const Introduction *own = &all[launch.process.world.own];
    int sharers = 0;
    for (int rank = 0; rank < launch.process.world.count; rank++) {
        if (!text_equal(all[rank].version, all[0].version))
            return FAIL("rank %d, on %s, is heft %s, and rank 0 is heft %s; install the same on every host",
                        rank, all[rank].host, all[rank].version, all[0].version);
        cpu_set_t common;
        CPU_AND(&common, &all[rank].processors, &own->processors);
        sharers += text_equal(all[rank].host, own->host) && CPU_COUNT(&common) > 0;
    }
    launch.process.threads = share_of_threads(MAX(sharers, 1));
    return STATUS_OK;
}

static Status introduce(void)
{
    Introduction *all = host_zeroed(launch.process.world.count, sizeof *all),
                 *own = &all[launch.process.world.own];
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
    launch.role = LAUNCHED;
    launch.process.world = launcher.tasks;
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
    launch.process = (Process){world, host};
    return introduce();
}

static Status make_id(int ranks, CommunicatorId *id)
{
    FoundGpus gpus;
    Status status = gpus_find(&gpus);
    if (status == STATUS_OK && gpus.count < ranks)
        status = FAIL("this machine has only %d%s (see heft devices)", gpus.count,
                      getenv("CUDA_VISIBLE_DEVICES") ? " that CUDA_VISIBLE_DEVICES shows" : "");
    if (status == STATUS_OK)
        status = gpus.plugin->make_communicator_id(id);
    if (status != STATUS_OK)
        status_describe("--gpus %d: %s", ranks, status_message());
    return status;
}

Status launch_gpus(const Options *o)
{
    int gpus = (int)o->gpus, tasks = launch.process.host.count;
    if (launch.role == LAUNCHED && gpus > 0 && gpus != tasks)
        return FAIL_USAGE("--gpus is %d, and the launcher put %d rank%s on this host; leave --gpus out, and "
                          "start one task for each GPU",
                          gpus, tasks, tasks == 1 ? "" : "s");
    if (gpus <= 1 || launch.role != ALONE)
        return STATUS_OK;
    TRY(options_check_gpus(o));
    launch.role = SUPERVISED; /* before the fork, for a rank's signal handler */
    Status status = supervise(gpus, make_id, &launch.supervised);
    Ranks ranks = launch.supervised.ranks;
    if (ranks.count == 0)
        launch.role = SUPERVISOR;
    else
        launch.process = (Process){ranks, ranks, share_of_threads(gpus)};
    return status;
}

static Status share(json_t **object)
{
    Path *all = host_zeroed(launch.process.world.count, sizeof *all);
    json_dumpb(*object, all[launch.process.world.own].text, sizeof all->text - 1, JSON_COMPACT);
    Status status = launch.mpi->gather(all, sizeof *all);
    json_decref(*object);
    *object = json_loads(all[0].text, 0, NULL);
    free(all);
    return status;
}

typedef struct {
    bool is_gpu;
    CommunicatorId id; /* rank 0's counts */
} Offer;

/* The tasks must all be on GPUs, or all on the CPU. */
static Status agree_on_devices(Offer *own)
{
    Offer *all = host_zeroed(launch.process.world.count, sizeof *all);
    all[launch.process.world.own] = *own;
    Status status = launch.mpi->gather(all, sizeof *all);
    for (int rank = 0; status == STATUS_OK && rank < launch.process.world.count; rank++)
        if (all[rank].is_gpu != all[0].is_gpu)
            status = FAIL("rank %d is on a GPU, and rank %d on the CPU; give them all --device cpu, or "
                          "--device cuda to see why one has no GPU",
                          all[0].is_gpu ? 0 : rank, all[0].is_gpu ? rank : 0);
    own->id = all[0].id;
    free(all);
    return status;
}

static Status connect_ranks(Device *device, bool is_gpu, double seconds, Communicator **communicator)
{
    FoundGpus gpus = {0};
    Offer offer = {is_gpu, launch.supervised.id};
    if (is_gpu)
        TRY(gpus_find(&gpus));
    if (launch.mpi && is_gpu && launch_is_rank_0())
        TRY(gpus.plugin->make_communicator_id(&offer.id));
    if (launch.mpi)
        TRY(agree_on_devices(&offer));
    assert(is_gpu || launch.mpi); /* --gpus alone never opens the CPU */
    if (!is_gpu)
        return launch.mpi->open_communicator(device, communicator);
    Status status =
        gpus.plugin->open_communicator(device, launch.process.world, &offer.id, seconds, communicator);
    if (status != STATUS_OK && gpus.count < launch.process.host.count)
        status_describe(
            "%s\nIf this host's %d ranks all see the same GPU, start one task for each GPU, or give "
            "--device cpu",
            status_message(), launch.process.host.count);
    return status;
}

Process launch_process(void)
{
    Process process = launch.process;
    process.connect = process.world.count > 1 ? connect_ranks : NULL;
    process.share = launch.mpi ? share : NULL;
    return process;
}

static Status conclude_with_tasks(Status status)
{
    Ranks world = launch.process.world;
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
    *speaks = launch.role != SUPERVISED;
    if (launch.role == SUPERVISED)
        supervised_report(&launch.supervised, status);
    if (launch.role != LAUNCHED)
        return status;
    if (!launch.mpi)
        return blame_rank(launch.process.world.own, status, status_message());
    status = conclude_with_tasks(status);
    *speaks = launch.stranded || launch_is_rank_0();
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
