#include "tools/train/stages/reference.h"

#include <math.h>
#include <stdlib.h>

#include "data/weights/weight_files.h"
#include "tools/train/stages/task.h"

typedef struct {
    int32_t pair; /* its number in the dataset, or -1 for an empty place */
    float chosen, rejected;
} Scored;

typedef struct {
    const LoadedRun *loaded;
    ReferenceProgress progress;
    int64_t done, total; /* pairs */
    bool has_begun;      /* one was not known */
    int64_t places;      /* the most pairs in a micro-batch */
    Scored *own, *all;   /* [places], [ranks][places] */
    float *sums;         /* [places, 2] */
} Scoring;

static int32_t pair_at(const Batch *batch, int64_t place)
{
    return batch->examples[batch->spans[4 * place]];
}

static Status score_batch(Scoring *s, BatchPlace place, Batch *batch)
{
    const LoadedRun *loaded = s->loaded;
    Communicator *communicator = loaded->machine->communicator;
    Run run;
    TRY(feed_batch(loaded, place, batch, &run));
    TRY(executor_run(loaded->executor, loaded->compiled->forward, &run));
    TRY(executor_download(loaded->executor, loaded->compiled->model.log_probabilities, 0, 2 * s->places,
                          s->sums));
    for (int64_t i = 0; i < s->places; i++)
        s->own[i] =
            (Scored){2 * i < batch->sequences ? pair_at(batch, i) : -1, s->sums[2 * i], s->sums[2 * i + 1]};
    TRY(communicator_gather(communicator, s->own, s->places * (int64_t)sizeof *s->own, s->all));
    for (const Scored *got = s->all; got < s->all + s->places * rank_count(communicator); got++) {
        float *kept = got->pair >= 0 ? place.examples->reference + 2 * (int64_t)got->pair : NULL;
        if (kept && isnan(kept[0])) {
            kept[0] = got->chosen;
            kept[1] = got->rejected;
        }
    }
    return STATUS_OK;
}

/* The ranks run a micro-batch together, if any has a pair in it that is not known. */
static Status score_if_unknown(Scoring *s, BatchPlace place)
{
    const Settings *settings = s->loaded->settings;
    Batch batch;
    TRY(batches_get(place.batches, place.step, place.micro_batch, settings->ranks.own, &batch));
    double own = 0, unknown = 0;
    for (int64_t i = 0; 2 * i < batch.sequences; i++)
        own += isnan(place.examples->reference[2 * (int64_t)pair_at(&batch, i)]) != 0;
    TRY(ranks_add_up(s->loaded->machine->communicator, own, &unknown));
    if (unknown == 0)
        return STATUS_OK;
    if (s->loaded->data->lost_reference)
        return FAIL("this run wrote its result over the model that it started from, which DPO needs as the "
                    "reference for further pairs; start a new run from that result, with another --out");
    if (!s->has_begun && !s->progress.call)
        report_note(settings->reporter, "scoring %lld pairs with DPO's reference model first",
                    (long long)(s->total - s->done));
    s->has_begun = true;
    return score_batch(s, place, &batch);
}

static Status score_steps(Scoring *s, const Examples *examples, Batches *batches, int64_t steps)
{
    for (int64_t step = 0; step < steps; step++) {
        StepCounts counts;
        TRY(batches_step_counts(batches, step, &counts));
        for (int32_t micro = 0; micro < counts.micro_batches; micro++)
            TRY(score_if_unknown(s, (BatchPlace){examples, batches, step, micro}));
        s->done += counts.examples;
        if (s->has_begun && s->progress.call)
            s->progress.call(s->progress.context, s->done, s->total);
    }
    return STATUS_OK;
}

/* In an evaluation's own batches, so that the first one finds rewards of exactly 0. */
static Status score_all(Scoring *s, const Examples *examples)
{
    BatchOptions options;
    TRY(evaluation_batches(s->loaded->settings, examples->dataset, s->loaded->compiled->capacity, &options));
    Batches *batches = batches_open(examples->dataset, &options);
    int64_t steps;
    Status status = batches_count_steps(batches, 1, &steps);
    if (status == STATUS_OK)
        status = score_steps(s, examples, batches, steps);
    batches_close(batches);
    return status;
}

/* Training's pairs go in its first epoch's own batches, which are the ones that the plan has room for. */
static Status score_run(Scoring *s, const Timetable *timetable)
{
    const Data *data = s->loaded->data;
    s->total = dataset_counts(data->main.dataset).examples;
    if (!timetable)
        return score_all(s, &data->main);
    int64_t steps;
    TRY(batches_count_steps(timetable->batches, 1, &steps));
    if (timetable->total_steps < steps) {
        steps = timetable->total_steps;
        TRY(batches_examples_before(timetable->batches, steps, &s->total));
    }
    s->total += data->held_out.dataset ? dataset_counts(data->held_out.dataset).examples : 0;
    TRY(score_steps(s, &data->main, timetable->batches, steps));
    return data->held_out.dataset ? score_all(s, &data->held_out) : STATUS_OK;
}

Status reference_compute(const LoadedRun *loaded, const Timetable *timetable, ReferenceProgress progress)
{
    if (!loaded->data->main.reference)
        return STATUS_OK;
    int64_t places = loaded->compiled->capacity.sequences / 2;
    AUTO_FREE Scored *scored = host_zeroed(places * (1 + loaded->settings->ranks.count), sizeof *scored);
    AUTO_FREE float *sums = host_zeroed(2 * places, sizeof *sums);
    feed_step_scalars(loaded, (StepScalars){.loss_weight = 1, .loss_scale = 1});
    return score_run(&(Scoring){loaded, progress, .places = places, scored, scored + places, sums},
                     timetable);
}

/* ---- Another model ---- */

static Status load_and_compute(const Settings *s, const Machine *machine, const Data *data,
                               ReferenceProgress progress)
{
    CompiledRun *compiled = NULL;
    LoadedRun *loaded = NULL;
    BaseWeights base = {0};
    Status status = compile(s, &compiled);
    if (status == STATUS_OK && !compiled_fits(compiled, machine->budget))
        status =
            FAIL_NO_FIT("the reference %s does not fit in memory; lower --batch-size", s->source.name.text);
    if (status == STATUS_OK)
        status = source_open_weights(&s->source, &base);
    if (status == STATUS_OK)
        status = load(compiled, machine, data, &base, &loaded);
    weight_files_close(base.files);
    if (status == STATUS_OK)
        status = reference_compute(loaded, NULL, progress);
    loaded_close(loaded);
    compiled_free(compiled);
    return status;
}

Status reference_compute_by(const char *model, const Settings *settings, const Machine *machine,
                            const Data *data, ReferenceProgress progress)
{
    Settings other = *settings;
    other.options.profile = false;
    AUTO(source_close) Source source = {0};
    if (model) {
        TRY(source_open(model, NULL, NULL, settings->reporter, &source));
        other.source = source;
    } else {
        other.source.adapter = (Place){0};
        other.source.lora = (Lora){0};
    }
    const Config *config = &other.source.config;
    if (!config->causal || config->vocabulary != settings->source.config.vocabulary ||
        (config->learned_positions && config->max_positions < dataset_counts(data->main.dataset).longest))
        return FAIL_USAGE(
            "--reference %s cannot read this model's tokens; give the model that it was tuned from", model);
    return load_and_compute(&other, machine, data, progress);
}

/* ---- In a checkpoint ---- */

/* Returns how many of the two sets there are. */
static int describe(const Data *data, StoredTensor tensors[2], float *values[2])
{
    const Examples *sets[] = {&data->main, &data->held_out};
    int count = 0;
    for (; count < 2 && sets[count]->reference; count++) {
        int64_t pairs = dataset_counts(sets[count]->dataset).examples;
        tensors[count] = (StoredTensor){count ? "held_out" : "data", DTYPE_F32, 2, {pairs, 2}};
        values[count] = sets[count]->reference;
    }
    return count;
}

Status reference_save(const Data *data, const char *folder)
{
    StoredTensor tensors[2];
    float *values[2];
    int count = describe(data, tensors, values);
    if (count == 0)
        return STATUS_OK;
    Safetensors *file = NULL;
    Status status = safetensors_create(path_join(folder, REFERENCE_FILE).text, tensors, count, &file);
    for (int i = 0; status == STATUS_OK && i < count; i++)
        status = stored_write(safetensors_at(file, i), 0, stored_elements(&tensors[i]), values[i]);
    if (status == STATUS_OK)
        status = safetensors_finish(file);
    safetensors_close(file);
    return status;
}

Status reference_restore(const Data *data, const char *folder)
{
    StoredTensor tensors[2];
    float *values[2];
    int count = describe(data, tensors, values);
    if (count == 0)
        return STATUS_OK;
    WeightFiles *file;
    TRY(weight_files_open_one(path_join(folder, REFERENCE_FILE).text, &file));
    Status status = STATUS_OK;
    for (int i = 0; status == STATUS_OK && i < count; i++) {
        const StoredTensor *stored = weight_files_find(file, tensors[i].name);
        int64_t elements = stored_elements(&tensors[i]);
        status = stored && stored->dtype == DTYPE_F32 && stored_elements(stored) == elements
                     ? stored_read(stored, 0, elements, values[i])
                     : FAIL("%s: its \"%s\" is not of this run's %lld pairs; resume from another checkpoint",
                            weight_files_path(file), tensors[i].name, (long long)elements / 2);
    }
    weight_files_close(file);
    return status;
}
