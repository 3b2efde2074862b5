#include "tools/job/devices.h"
#include "kernels/check/check.h"
#include "tools/cli/cli.h"
#include "tools/job/size_text.h"

static Status list_cards(json_t *devices)
{
    Cards cards;
    TRY(cards_find(&cards));
    for (int index = 0; index < cards.count; index++) {
        CudaCard card;
        TRY(cards.plugin->describe_card(index, &card));
        bool usable = card_check_age(&card) == STATUS_OK;
        Path description =
            path_format("%s, sm_%d, %s%s%s", card.name, card.architecture, size_text(card.total_bytes).text,
                        card.simulated ? "; simulated on the CPU" : "", usable ? "" : "; too old for heft");
        json_array_append_new(devices,
                              json_pack("{s:s, s:s, s:b, s:i, s:I, s:b}", "device",
                                        path_format("cuda:%d", index).text, "description", description.text,
                                        "usable", usable, "architecture", card.architecture, "memory",
                                        (json_int_t)card.total_bytes, "simulated", card.simulated));
    }
    return STATUS_OK;
}

static void list_devices(const Options *o)
{
    Device *cpu = device_open_cpu(o);
    json_t *devices =
        json_pack("[{s:s, s:s, s:b}]", "device", "cpu", "description", cpu->description, "usable", true);
    cpu->table->close(cpu);
    const char *why_no_card = list_cards(devices) == STATUS_OK ? NULL : status_message();
    json_t *list = json_pack("{s:o, s:s?}", "devices", devices, "why_no_card", why_no_card);
    if (o->json.integer) {
        print_json(list);
    } else {
        size_t i;
        const json_t *device;
        json_array_foreach (devices, i, device)
            printf("%-8s%s\n", json_string_value(json_object_get(device, "device")),
                   json_string_value(json_object_get(device, "description")));
        if (why_no_card)
            printf("%-8snone, because %s\n", "cuda", why_no_card);
    }
    json_decref(list);
}

/* Goes on past an op's fault, since a report should show them all. Returns how many ops have one. */
static int check_ops(Device *device, CheckDepth depth, FILE *to, json_t *ops)
{
    int faults = 0;
    for (Op op = 0; op < KERNEL_OPS; op++) {
        int passed;
        double start = seconds_now();
        const char *fault = check_op(device, op, depth, &passed) == STATUS_OK ? NULL : status_message();
        const char *name = op_info(op)->name;
        if (!fault && passed == 0)
            continue;
        if (fault)
            fprintf(to, "  %-18sFAULT  %s\n", name, fault);
        else
            fprintf(to, "  %-18sok  %4d cases  %5.1f s\n", name, passed, seconds_now() - start);
        fflush(to);
        json_array_append_new(ops,
                              json_pack("{s:s, s:i, s:s?}", "op", name, "passed", passed, "fault", fault));
        faults += fault != NULL;
    }
    return faults;
}

/* One card needs no NCCL, so a fault here is shown but fails nothing. */
static json_t *check_nccl(Device *card, FILE *to)
{
    enum { PATIENCE_SECONDS = 60 };
    Cards cards;
    PeersId id;
    Peers *peers = NULL;
    bool found = cards_find(&cards) == STATUS_OK && cards.plugin->make_peers_id(&id) == STATUS_OK;
    bool works = found &&
                 cards.plugin->open_peers(card, ONE_RANK, &id, PATIENCE_SECONDS, &peers) == STATUS_OK &&
                 peers_prepare(peers, PATIENCE_SECONDS) == STATUS_OK;
    if (works)
        fprintf(to, "%s, which several GPUs need, starts on this card.\n", peers->description);
    else
        fprintf(to, "--gpus cannot be used: %s\n", status_message());
    json_t *report = json_pack("{s:b, s:s?, s:s?}", "found", found, "version",
                               peers ? peers->description : NULL, "fault", works ? NULL : status_message());
    peers_close(peers);
    return report;
}

static Status check_device(const Options *o)
{
    Device *device;
    bool is_card;
    TRY(device_open(o, COMMAND_DEVICES, &CONSOLE, &device, &is_card));
    FILE *to = o->json.integer ? stderr : stdout;
    fprintf(to, "Checking the kernels of %s\n", device->description);
    json_t *ops = json_array();
    int faults = check_ops(device, o->quick.integer ? CHECK_QUICK : CHECK_ALL, to, ops);
    json_t *report =
        json_pack("{s:s, s:b, s:o}", "device", device->description, "ok", faults == 0, "ops", ops);
    if (is_card)
        json_object_set_new(report, "nccl", check_nccl(device, to));
    device->table->close(device);
    if (o->json.integer)
        print_json(report);
    else if (faults == 0)
        puts("Every kernel agrees with the reference.");
    json_decref(report);
    return faults
               ? FAIL("%d op%s failed on this device; do not train on it, and please report the lines above",
                      faults, faults == 1 ? "" : "s")
               : STATUS_OK;
}

Status command_devices(const Options *o)
{
    if (o->check.integer)
        return check_device(o);
    if (o->quick.integer || o->device.origin == GIVEN)
        return FAIL_USAGE("--%s applies to a check; add --check", o->quick.integer ? "quick" : "device");
    list_devices(o);
    return STATUS_OK;
}
