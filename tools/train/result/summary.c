#include "tools/train/result/summary.h"

#include <stdlib.h>

#include "tools/train/fit/outlook.h"
#include "tools/train/result/profile_rows.h"

static void set_integer(json_t *object, const char *key, int64_t value)
{
    json_object_set_new(object, key, json_integer(value));
}

json_t *compiled_sizes(const CompiledRun *compiled)
{
    static const char *const tasks[] = {
        [TASK_LANGUAGE] = "language", [TASK_TEXT_CLASSES] = "text", [TASK_IMAGE_CLASSES] = "images"};
    const Config *c = &compiled->config;
    json_t *sizes = json_pack("{s:s}", "task", tasks[config_task(c)]), *memory = json_object();
    if (config_task(c) == TASK_IMAGE_CLASSES)
        json_object_set_new(sizes, "image_shape",
                            json_pack("[i, i, i]", c->image.height, c->image.width, c->image.channels));
    set_integer(sizes, "ranks", compiled->graph->ranks.count);
    set_integer(sizes, "parameters", model_parameter_count(&compiled->model));
    set_integer(sizes, "trainable_parameters", model_trainable_count(&compiled->model));
    for (Kind kind = 0; kind < KIND_COUNT; kind++)
        set_integer(memory, kind_name(kind), compiled->ledger.bytes[kind]);
    set_integer(memory, "padding", compiled->ledger.padding);
    set_integer(memory, "planned", compiled->ledger.planned);
    set_integer(memory, "overhead", compiled->overhead);
    set_integer(memory, "uncertainty", compiled->uncertainty);
    set_integer(memory, "predicted", compiled->predicted);
    json_object_set_new(sizes, "memory", memory);
    return sizes;
}

json_t *summary_of(const json_t *sizes, int64_t budget, bool fits, const char *device, json_t *options)
{
    json_t *summary = json_deep_copy(sizes);
    set_integer(json_object_get(summary, "memory"), "budget", budget);
    json_object_set_new(summary, "fits", json_boolean(fits));
    json_object_set_new(summary, "device", json_string(device));
    json_object_set_new(summary, "options", options);
    return summary;
}

static void add_measured(json_t *memory, const Measured *measured)
{
    json_t *regions = json_object();
    for (Region region = 0; region < REGION_COUNT; region++)
        set_integer(regions, region_name(region), measured->regions[region]);
    set_integer(memory, "measured", measured->peak);
    json_object_set_new(memory, "measured_regions", regions);
}

void summary_add_losses(json_t *summary, DatasetCounts counts)
{
    set_integer(summary, "cut", counts.cut);
    set_integer(summary, "dropped", counts.dropped);
    set_integer(summary, "lost_targets", counts.lost_targets);
    set_integer(summary, "needed_seq_len", counts.needed_seq_len);
}

void summary_add_flops(json_t *summary, const Work *work, Ranks ranks)
{
    json_object_set_new(summary, "model_flops", json_real(work_model_flops(work) * ranks.count));
}

json_t *job_summary(const Job *job, const Measured *measured)
{
    json_t *sizes = compiled_sizes(job->compiled);
    json_t *summary = summary_of(sizes, job->budget, job_fits(job), job->device->description,
                                 options_json(&job->options, job->command));
    json_decref(sizes);
    if (job->compiled->step) {
        Work work = job_work(job);
        summary_add_flops(summary, &work, job->options.ranks);
        work_free(&work);
    }
    if (measured && job->options.origin.data != UNSET)
        summary_add_losses(summary, job->data.as_read);
    if (measured)
        add_measured(json_object_get(summary, "memory"), measured);
    return summary;
}

void summary_update_peak(const Job *job, json_t *summary)
{
    json_t *memory = json_object_get(summary, "memory");
    int64_t own = job->device->table->peak_bytes(job->device);
    set_integer(memory, "measured", MAX(own, json_integer_value(json_object_get(memory, "measured"))));
    json_array_set_new(json_object_get(memory, "measured_ranks"), job->options.ranks.own, json_integer(own));
}

Status job_summarise_run(const Job *job, Measured *measured, json_t **summary)
{
    int count = job->options.ranks.count;
    Measured *all = host_zeroed(count, sizeof *all);
    *measured = job_measure(job);
    Status status = peers_gather(job->peers, measured, sizeof *measured, all);
    json_t *peaks = json_array();
    for (int rank = 0; rank < count; rank++) {
        json_array_append_new(peaks, json_integer(all[rank].peak));
        if (all[rank].peak > measured->peak)
            *measured = all[rank];
    }
    free(all);
    *summary = job_summary(job, measured);
    json_object_set_new(json_object_get(*summary, "memory"), "measured_ranks", peaks);
    profile_summarise(job->profile, *summary);
    return status;
}
