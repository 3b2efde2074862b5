#include "data/size_text.h"
#include "kernels/cpu/device.h"
#include "kernels/cuda/versions.h"
#include "kernels/devices/gpu_check.h"
#include "tools/cli/commands.h"

#define MAX_FAULTS_SHOWN 30 /* of one op */

static json_t *versions_json(CudaVersions versions)
{
    VersionsText text = cuda_versions_text(versions);
    return json_pack("{s:s, s:s, s:s}", "driver", text.driver, "runtime", text.runtime, "cublaslt",
                     text.cublaslt);
}

/* `versions` are the same for every GPU. */
static Status list_gpus(json_t *devices, CudaVersions *versions)
{
    FoundGpus gpus;
    TRY(gpus_find(&gpus));
    for (int index = 0; index < gpus.count; index++) {
        CudaGpu gpu;
        TRY(gpus.plugin->describe_gpu(index, &gpu));
        *versions = gpu.versions;
        bool usable = gpu_check_age(&gpu) == STATUS_OK;
        Path description =
            path_format("%s, sm_%d, %s%s%s", gpu.name, gpu.architecture, size_text(gpu.total_bytes).text,
                        gpu.simulated ? "; simulated on the CPU" : "", usable ? "" : "; too old for heft");
        json_array_append_new(devices,
                              json_pack("{s:s, s:s, s:b, s:i, s:I, s:b}", "device",
                                        path_format("cuda:%d", index).text, "description", description.text,
                                        "usable", usable, "architecture", gpu.architecture, "memory",
                                        (json_int_t)gpu.total_bytes, "simulated", gpu.simulated));
    }
    return STATUS_OK;
}

static void list_devices(const Options *o)
{
    Device *cpu = cpu_device_open(o->threads ? (int)o->threads : cpu_default_threads(), cpu_best_simd());
    json_t *devices =
        json_pack("[{s:s, s:s, s:b}]", "device", "cpu", "description", cpu->description, "usable", true);
    cpu->table->close(cpu);
    CudaVersions versions = {0};
    const char *why_no_gpu = list_gpus(devices, &versions) == STATUS_OK ? NULL : status_message();
    json_t *list = json_pack("{s:o, s:s?, s:o?}", "devices", devices, "why_no_card", why_no_gpu, "versions",
                             why_no_gpu ? NULL : versions_json(versions));
    if (o->json) {
        print_json(list);
    } else {
        size_t i;
        const json_t *device;
        json_array_foreach (devices, i, device)
            printf("%-8s%s\n", text_in(device, "device"), text_in(device, "description"));
        if (why_no_gpu)
            printf("%-8snone, because %s\n", "cuda", why_no_gpu);
        else
            printf("%-8s%s\n", "", cuda_versions_text(versions).all);
    }
    json_decref(list);
}

typedef struct {
    Device *device;
    CaseCheck *check_case;
    bool quick;
    FILE *to;
    bool lost; /* the device takes no more work */
    bool skip_fp8;
} Check;

/* Each case counts once in each storage. */
typedef struct {
    int passed, failed;
    json_t *faults;
} OpResult;

static void run_case(Check *check, const Case *c, Storage storage, OpResult *result)
{
    if (check->check_case(check->device, c, storage) == STATUS_OK) {
        result->passed++;
        return;
    }
    Path fault = path_format("%s", status_message());
    const char *name = op_info(c->op)->name;
    if (c->advisory && check->check_case == gpu_check_case &&
        gpu_passes_without_cublas(check->device, c, storage)) {
        fprintf(check->to,
                "  %-18snote   cuBLASLt rounds twice in case '%s' in %s, which costs a little accuracy\n",
                name, c->name, storage_name(storage));
        result->passed++;
    } else if (result->failed++ < MAX_FAULTS_SHOWN) {
        fprintf(check->to, "  %-18sFAULT  %s\n", name, fault.text);
        json_array_append_new(result->faults, json_string(fault.text));
    }
    check->lost = check->device->table->synchronize(check->device) != STATUS_OK;
}

/* Goes on past a fault, since a report should show them all. */
static OpResult check_op(Check *check, Op op)
{
    OpResult result = {.faults = json_array()};
    for (const Case *c = next_case(NULL); c; c = next_case(c)) {
        if (c->op != op || (check->quick && c->size != CASE_SMALL))
            continue;
        for (Storage storage = 0; storage < STORAGE_COUNT && !check->lost; storage++)
            if (case_runs_in(c, storage) && device_takes(check->device, storage) &&
                !(c->fp8 && check->skip_fp8))
                run_case(check, c, storage, &result);
    }
    return result;
}

/* Returns how many ops have a fault. */
static int check_ops(Check *check, json_t *ops)
{
    int faulty = 0;
    for (Op op = 0; op < KERNEL_OPS && !check->lost; op++) {
        double start = seconds_now();
        OpResult o = check_op(check, op);
        const char *name = op_info(op)->name;
        if (o.failed > 0)
            fprintf(check->to, "  %-18s%d of %d cases failed\n", name, o.failed, o.passed + o.failed);
        else if (o.passed > 0)
            fprintf(check->to, "  %-18sok  %4d cases  %5.1f s\n", name, o.passed, seconds_now() - start);
        fflush(check->to);
        if (o.passed + o.failed > 0)
            json_array_append_new(ops, json_pack("{s:s, s:i, s:i, s:O?, s:O}", "op", name, "passed", o.passed,
                                                 "failed", o.failed, "fault", json_array_get(o.faults, 0),
                                                 "faults", o.faults));
        json_decref(o.faults);
        faulty += o.failed > 0;
    }
    if (check->lost)
        fputs("The device takes no more work, so the rest is not checked.\n", check->to);
    return faulty;
}

/* One GPU needs no NCCL, so a fault here is shown but fails nothing. */
static json_t *check_nccl(Device *gpu, FILE *to)
{
    enum { PATIENCE_SECONDS = 60 };
    FoundGpus gpus;
    CommunicatorId id;
    Communicator *communicator = NULL;
    bool found = gpus_find(&gpus) == STATUS_OK && gpus.plugin->make_communicator_id(&id) == STATUS_OK;
    bool works =
        found &&
        gpus.plugin->open_communicator(gpu, ONE_RANK, &id, PATIENCE_SECONDS, &communicator) == STATUS_OK &&
        communicator_prepare(communicator, PATIENCE_SECONDS) == STATUS_OK;
    if (works)
        fprintf(to, "%s, which several GPUs need, starts on this GPU.\n", communicator->description);
    else
        fprintf(to, "--gpus cannot be used: %s\n", status_message());
    json_t *report =
        json_pack("{s:b, s:s?, s:s?}", "found", found, "version",
                  communicator ? communicator->description : NULL, "fault", works ? NULL : status_message());
    communicator_close(communicator);
    return report;
}

/* Shows `text`, which may be empty, and gives it as JSON. */
static json_t *remark(const char *text, FILE *to)
{
    if (!text[0])
        return json_null();
    fprintf(to, "%s.\n", text);
    return json_string(text);
}

/* Where cuBLASLt rules out FP8 alone, the rest is still checked. */
static Status check_versions(Check *check, json_t *report)
{
    Device *gpu = check->device;
    FILE *to = check->to;
    const CudaGpu *facts = gpu_facts(gpu);
    fprintf(to, "  with %s\n", cuda_versions_text(facts->versions).all);
    json_object_set_new(report, "versions", versions_json(facts->versions));
    TRY(cuda_versions_check(facts, DTYPE_BF16));
    Path why = {""};
    if (device_takes(gpu, STORAGE_FP8) && cuda_versions_check(facts, DTYPE_E4M3) != STATUS_OK) {
        why = path_format("FP8 is not checked: %s", status_message());
        check->skip_fp8 = true;
    }
    json_object_set_new(report, "why_no_fp8", remark(why.text, to));
    return STATUS_OK;
}

static Status check_and_report(const Options *o, Device *device, bool is_gpu, json_t *report)
{
    CaseCheck *on_gpu = o->cublas ? gpu_check_case : gpu_check_own_kernels;
    Check check = {device, is_gpu ? on_gpu : check_case, o->quick, text_stream(o)};
    fprintf(check.to, "Checking the kernels of %s\n", device->description);
    json_t *ops = json_array();
    json_object_set_new(report, "ok", json_false());
    json_object_set_new(report, "ops", ops);
    if (is_gpu)
        TRY(check_versions(&check, report));
    int faults = check_ops(&check, ops);
    json_object_set_new(report, "ok", json_boolean(faults == 0));
    if (is_gpu) {
        json_object_set_new(report, "refusals", remark(gpu_refusals(device).text, check.to));
        json_object_set_new(report, "nccl", check_nccl(device, check.to));
    }
    if (!o->json && faults == 0)
        puts("Every kernel agrees with the reference.");
    return faults
               ? FAIL("%d op%s failed on this device; do not train on it, and please report the lines above",
                      faults, plural(faults))
               : STATUS_OK;
}

static Status check_device(const Options *o)
{
    Device *device;
    bool is_gpu;
    TRY(device_open(o, ONE_RANK, false, &CONSOLE, &device, &is_gpu));
    json_t *report = json_pack("{s:s}", "device", device->description);
    Status status = check_and_report(o, device, is_gpu, report);
    if (o->json)
        print_json(report);
    json_decref(report);
    device->table->close(device);
    return status;
}

Status command_devices(const Options *o, Setup **setup)
{
    (void)setup;
    if (o->check)
        return check_device(o);
    if (o->quick || !o->cublas || o->origin.device == GIVEN)
        return FAIL_USAGE("--%s applies to a check; add --check", o->quick    ? "quick"
                                                                  : o->cublas ? "device"
                                                                              : "no-cublas");
    list_devices(o);
    return STATUS_OK;
}
