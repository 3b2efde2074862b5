#include "tools/train/stages/evaluate.h"

#include <stdlib.h>
#include <string.h>

#include "tools/train/stages/task.h"

/* `labels` has room for a batch's. */
static Status run_batch(const LoadedRun *loaded, BatchPlace place, int32_t *labels, BatchResult *result)
{
    Batch batch;
    Run run;
    TRY(batches_get(place.batches, place.step, 0, loaded->settings->ranks.own, &batch));
    result->targets = batch.targets;
    result->terms = has_pairs(loaded->settings) ? batch.sequences / 2 : batch.targets;
    result->labels = memcpy(labels, batch.target_ids, batch.targets * sizeof *labels);
    TRY(feed_agree(loaded, feed_batch(loaded, place, &batch, &run)));
    TRY(executor_run(loaded->executor, loaded->compiled->forward, &run));
    return read_totals(loaded, result->totals);
}

Status each_batch_result(const LoadedRun *loaded, const Examples *examples, BatchVisitor *visit,
                         void *context)
{
    const CompiledRun *compiled = loaded->compiled;
    BatchOptions options;
    TRY(evaluation_batches(loaded->settings, examples->dataset, compiled->capacity, &options));
    Batches *batches = batches_open(examples->dataset, &options);
    int32_t *labels = host_zeroed(compiled->capacity.targets, sizeof *labels);
    feed_step_scalars(loaded, (StepScalars){.loss_weight = 1, .loss_scale = 1});
    Profile *profile = compiled->step ? NULL : loaded->profile; /* training profiles its own steps */
    BatchResult result = {0};
    int64_t steps;
    Status status = batches_count_steps(batches, 1, &steps);
    for (int64_t step = 0; status == STATUS_OK && step < steps; step++) {
        profile_begin_step(profile, step + 1);
        status = run_batch(loaded, (BatchPlace){examples, batches, step, .is_last = step + 1 == steps},
                           labels, &result);
        if (status == STATUS_OK)
            status = visit(context, &result);
        profile_end_step(profile);
        result.first += result.targets;
    }
    batches_close(batches);
    free(labels);
    return status;
}

typedef struct {
    Communicator *communicator;
    StopQuery stop;
    BatchVisitor *visit;
    void *context;
    double loss, targets, all_targets;
} Sum;

static Status add_batch(void *context, const BatchResult *result)
{
    Sum *sum = context;
    TRY(ranks_add_up(sum->communicator, result->totals[TOTAL_LOSS], &sum->loss));
    TRY(ranks_add_up(sum->communicator, result->terms, &sum->targets));
    if (sum->visit)
        TRY(sum->visit(sum->context, result));
    return sum->targets < sum->all_targets ? ranks_stop(sum->communicator, sum->stop) : STATUS_OK;
}

Status sum_losses(const LoadedRun *loaded, const Examples *examples, StopQuery stop, BatchVisitor *visit,
                  void *context, Evaluation *evaluation)
{
    DatasetCounts all = dataset_counts(examples->dataset);
    Sum sum = {loaded->machine->communicator, stop, visit, context,
               .all_targets = (double)(all.pairs ? all.examples : all.targets)};
    TRY(each_batch_result(loaded, examples, add_batch, &sum));
    evaluation->targets = (int64_t)sum.targets;
    evaluation->loss = sum.loss / MAX(sum.targets, 1);
    return STATUS_OK;
}

static Status add_totals(void *context, const BatchResult *result)
{
    double *own = context;
    for (int i = 0; i < TOTAL_COUNT; i++)
        own[i] += result->totals[i];
    return STATUS_OK;
}

Status sum_totals(const LoadedRun *loaded, const Examples *examples, StopQuery stop,
                  double totals[TOTAL_COUNT], Evaluation *evaluation)
{
    double own[TOTAL_COUNT] = {0};
    TRY(sum_losses(loaded, examples, stop, add_totals, own, evaluation));
    for (int i = 0; i < TOTAL_COUNT; i++) {
        totals[i] = 0;
        TRY(ranks_add_up(loaded->machine->communicator, own[i], &totals[i]));
    }
    return STATUS_OK;
}

Status evaluate(const LoadedRun *loaded, const Examples *examples, StopQuery stop, Evaluation *evaluation)
{
    evaluation_free(evaluation);
    TRY(ranks_stop(loaded->machine->communicator, stop));
    return loaded->settings->task->evaluate(loaded, examples, stop, evaluation);
}

void evaluation_free(Evaluation *e)
{
    json_decref(e->scores);
    json_decref(e->totals);
    json_decref(e->details);
    *e = (Evaluation){0};
}

json_t *evaluation_json(const Evaluation *e)
{
    json_t *figures = json_pack("{s:o}", "loss", json_finite(e->loss));
    json_object_update(figures, e->scores);
    json_object_update(figures, e->totals);
    json_object_update(figures, e->details);
    return figures;
}

void evaluation_log(const Evaluation *e, const char *suffix, json_t *object)
{
    json_object_set_new(object, path_format("eval_loss%s", suffix).text, json_finite(e->loss));
    const char *name;
    json_t *score;
    json_object_foreach (e->scores, name, score)
        json_object_set(object, path_format("eval_%s%s", name, suffix).text, score);
}
