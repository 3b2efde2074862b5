#include "tools/train/stages/load.h"

#include <malloc.h>
#include <stdlib.h>

#include "models/io/stored.h"
#include "models/io/weights.h"
#include "tools/train/stages/task.h"

Status load(const CompiledRun *compiled, const Machine *machine, const Data *data, const BaseWeights *base,
            LoadedRun **loaded)
{
    const Settings *s = compiled->settings;
    const Model *model = &compiled->model;
    const WeightFiles *files = base ? base->files : NULL, *adapter = s->source.lora.files;
    LoadedRun *l = *loaded = host_zeroed(1, sizeof *l);
    *l = (LoadedRun){s, compiled, machine, data, .base_fingerprint = base ? base->fingerprint : 0};
    if (files) {
        TRY(weights_check(model, WEIGHTS_OF_BASE, files, s->reporter));
        TRY(check_copies(model, files, adapter));
    }
    malloc_trim(0); /* what reading files freed goes back to the system before the peak */
    TRY(executor_open(&compiled->plan, machine->device, &l->executor));
    executor_join(l->executor, machine->communicator);
    if (s->options.profile && is_rank_0(machine->communicator))
        l->profile = profile_create(compiled->graph, machine->device);
    executor_profile(l->executor, l->profile);

    int threads = (int)s->options.threads;
    TRY(weights_load(model, WEIGHTS_OF_BASE, l->executor, files, s->options.seed, threads));
    TRY(weights_load(model, WEIGHTS_OF_ADAPTER, l->executor, adapter, s->options.seed, threads));
    TRY(token_rows_load(model, l->executor, files));
    return s->task->open ? s->task->open(l, &l->task_state) : STATUS_OK;
}

void loaded_close(LoadedRun *loaded)
{
    if (!loaded)
        return;
    if (loaded->task_state)
        loaded->settings->task->close(loaded->task_state);
    executor_close(loaded->executor);
    weight_files_close(loaded->towers);
    profile_free(loaded->profile);
    free(loaded);
}

Measured loaded_measure(const LoadedRun *loaded)
{
    Device *device = loaded->machine->device;
    Measured measured = {device->table->peak_bytes(device)};
    for (Region region = 0; region < REGION_COUNT; region++)
        measured.regions[region] = executor_measure(loaded->executor, region);
    return measured;
}
