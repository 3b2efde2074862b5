#include "tools/train/stages/machine.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "tools/train/stages/ranks.h"
#include "tools/launch/launch.h"

#define MEETING_SECONDS 300.0 /* for every rank to have its card ready, and for NCCL to connect them */
#define PROOF_SECONDS 60.0
#define PROOF_VARIABLE "HEFT_PROOF_SECONDS"

/* Each rank reads the data for itself. */
static Status refuse_stream(const Option *data, const char *name)
{
    for (int64_t i = 0; i < data->paths.count; i++) {
        const char *path = data->paths.items[i];
        struct stat file;
        if (stat(path, &file) == 0 &&
            (!(S_ISREG(file.st_mode) || S_ISDIR(file.st_mode)) || text_equal(path, "/dev/stdin")))
            return FAIL_USAGE(
                "--%s %s is a stream, which several ranks cannot each read; save it to a file first", name,
                path);
    }
    return STATUS_OK;
}

Status team_take_seat(Job *job)
{
    Options *o = &job->options;
    Seat seat = launch_seat();
    o->ranks = seat.world;
    if (job->command == COMMAND_PLAN)
        options_imagine_ranks(o);
    job->asked.ranks = o->ranks;
    if (o->zero > 0 && o->ranks.count == 1)
        report_note(job->reporter,
                    "--zero %s has nothing to shard with one rank; add --gpus N, or use mpirun",
                    o->zero.text);
    if (seat.threads)
        option_default_integer(&o->threads, seat.threads);
    if (seat.world.count == 1)
        return STATUS_OK;
    TRY(refuse_stream(&o->data, "data"));
    return refuse_stream(&o->eval_data, "eval-data");
}

static Status read_proof_seconds(double *seconds)
{
    const char *text = getenv(PROOF_VARIABLE);
    char *end = "";
    *seconds = text && *text ? strtod(text, &end) : PROOF_SECONDS;
    if (*end || !(*seconds > 0))
        return FAIL_USAGE(PROOF_VARIABLE " takes a number of seconds above 0, not \"%s\"", text);
    return STATUS_OK;
}

Status team_connect(Job *job)
{
    Device *device = job->device;
    if (launch_seat().world.count == 1)
        return STATUS_OK;
    double seconds;
    TRY(read_proof_seconds(&seconds));
    TRY(launch_open_peers(device, job->on_gpu, MEETING_SECONDS, &job->peers));
    Status status = peers_prepare(job->peers, seconds);
    if (!job->on_gpu)
        return status;
    if (status == STATUS_FAILED)
        return FAIL("the GPUs cannot exchange data, so nothing was run\n%s\nDirect copies between cards fail "
                    "on some machines: try again with NCCL_P2P_DISABLE=1. NCCL_DEBUG=INFO shows more",
                    status_message());
    device->target.peers_overhead = MAX(device->table->peak_bytes(device) - device->target.overhead, 0);
    return status;
}

/* A new object of what must be the same on every rank. Any option that is not listed here must be. */
static json_t *common_options(const Job *job)
{
    static const char *const own[] = {/* Of a rank's own host. */
                                      "device", "threads", "gpus", "memory",
                                      /* Paths, whose contents identity_check_ranks() compares. */
                                      "model", "adapter", "data", "eval-data", "chat-template",
                                      /* Only rank 0 reads these. */
                                      "out", "keep-checkpoints", "resume", "resume-from", "overwrite"};
    json_t *options = options_json(&job->options, job->command);
    for (int i = 0; i < COUNT_OF(own); i++)
        json_object_del(options, own[i]);
    return options;
}

static Path value_text(const json_t *value)
{
    Path text = {""};
    if (json_is_string(value) || json_is_null(value))
        return path_format("%s", json_is_null(value) ? "unset" : json_string_value(value));
    json_dumpb(value, text.text, sizeof text.text - 1, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    return text;
}

static Status compare_options(int rank, json_t *own, const json_t *of_rank_0)
{
    if (json_object_size(own) != json_object_size(of_rank_0))
        return FAIL_USAGE("rank %d runs another command than rank 0; give every rank the same", rank);
    const char *name;
    json_t *value;
    json_object_foreach (own, name, value)
        if (!json_equal(value, json_object_get(of_rank_0, name)))
            return FAIL_USAGE("--%s is %s on rank %d, and %s on rank 0; give every rank the same", name,
                              value_text(value).text, rank,
                              value_text(json_object_get(of_rank_0, name)).text);
    return STATUS_OK;
}

/* Every rank gets a new copy of rank 0's. */
static Status share_json(Peers *peers, const json_t *own, json_t **shared)
{
    size_t size = json_dumpb(own, NULL, 0, JSON_COMPACT);
    TRY(peers_broadcast(peers, 0, &size, sizeof size));
    char *text = host_zeroed(size, 1);
    json_dumpb(own, text, size, JSON_COMPACT);
    Status status = peers_broadcast(peers, 0, text, (int64_t)size);
    *shared = json_loadb(text, size, 0, NULL);
    free(text);
    return status;
}

Status team_agree_on_options(const Job *job)
{
    if (!job->peers)
        return STATUS_OK;
    json_t *own = common_options(job), *of_rank_0 = NULL;
    Status status = share_json(job->peers, own, &of_rank_0);
    if (status == STATUS_OK)
        status = lockstep_agree(job, compare_options(job->peers->ranks.own, own, of_rank_0));
    json_decref(of_rank_0);
    json_decref(own);
    return status;
}

typedef struct {
    int64_t budget, host_budget, overhead;
} Means;

Status team_agree_on_budget(Job *job)
{
    if (!job->peers)
        return STATUS_OK;
    const Target *target = &job->device->target;
    Means own = {job->budget, job->host_budget, target->overhead + target->peers_overhead};
    Means *all = host_zeroed(job->peers->ranks.count, sizeof own);
    Status status = peers_gather(job->peers, &own, sizeof own, all);
    for (int rank = 0; status == STATUS_OK && rank < job->peers->ranks.count; rank++) {
        job->budget = MIN(job->budget, all[rank].budget - all[rank].overhead + own.overhead);
        job->host_budget = MIN(job->host_budget, all[rank].host_budget);
    }
    free(all);
    return status;
}
