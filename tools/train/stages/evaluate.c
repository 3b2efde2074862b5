#include "tools/train/stages/evaluate.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tools/train/stages/feed.h"

typedef struct {
    Job *job;
    const ImageSet *images;
    Batches *batches;
    int64_t steps;
    int32_t *labels; /* these two are null for a language model */
    float *logits;
} Walk;

static Status run_batch(const Walk *w, int64_t step, Outcome *outcome)
{
    Job *job = w->job;
    const Model *model = &job->compiled->model;
    int rank = job->options.ranks.own;
    Batch batch;
    TRY(batches_get(w->batches, step, 0, rank, &batch));
    outcome->targets = batch.targets;
    if (w->labels)
        memcpy(w->labels, batch.target_ids, batch.targets * sizeof *w->labels);
    Run run = feed_batch(job, &batch, step);
    if (w->images)
        image_feed_begin(job->image_feed, (Pictures){w->images, &batch});
    if (w->images && step + 1 < w->steps) {
        TRY(batches_get(w->batches, step + 1, 0, rank, &batch));
        image_feed_expect(job->image_feed, (Pictures){w->images, &batch});
    }
    if (w->images)
        TRY(lockstep_agree(job, image_feed_upload(job->image_feed)));
    executor_run(job->executor, job->compiled->forward, &run);
    if (w->logits)
        TRY(executor_download(job->executor, model->logits, 0,
                              (int64_t)outcome->targets * model->config->classes, w->logits));
    return read_scalar(job, model->loss, &outcome->loss);
}

Status job_each_outcome(Job *job, const Dataset *dataset,
                        Status (*visit)(void *context, const Outcome *outcome), void *context)
{
    const Config *config = &job->compiled->config;
    BatchOptions options;
    TRY(evaluation_batches(dataset, &job->options, job->compiled->capacity, &options));
    Walk w = {job, job_data_images(&job->data, dataset), batches_open(dataset, &options)};
    if (config_classifies(config)) {
        w.labels = host_zeroed(options.batch_size, sizeof *w.labels);
        w.logits = host_zeroed((size_t)options.batch_size * config->classes, sizeof *w.logits);
    }
    feed_step_scalars(job, (StepScalars){.loss_weight = 1, .loss_scale = 1});
    Profile *profile = job->compiled->step ? NULL : job->profile; /* training profiles its own steps */
    Outcome outcome = {.labels = w.labels, .logits = w.logits};
    Status status = batches_count_steps(w.batches, 1, &w.steps);
    for (int64_t step = 0; status == STATUS_OK && step < w.steps; step++) {
        profile_begin_step(profile, step + 1);
        if ((status = run_batch(&w, step, &outcome)) == STATUS_OK)
            status = visit(context, &outcome);
        profile_end_step(profile);
        outcome.first += outcome.targets;
    }
    batches_close(w.batches);
    free(w.labels);
    free(w.logits);
    return status;
}

typedef struct {
    int32_t truth, predicted;
} Guess;

/* What the ranks tell each other of a batch. */
typedef struct {
    double loss;
    int64_t targets;
    Guess guesses[]; /* [batch size] a classifier's */
} Score;

typedef struct {
    const Job *job;
    StopQuery stop;
    int64_t all_targets;
    Evaluation *sum;
    int64_t score_bytes;
    char *scores; /* one for each rank */
} Summing;

static Score *score_of(const Summing *s, int rank)
{
    return (Score *)(s->scores + rank * s->score_bytes);
}

static void add_score(const Summing *s, const Score *score)
{
    s->sum->loss += score->loss;
    s->sum->targets += score->targets;
    for (int64_t i = 0; s->sum->classified && i < score->targets; i++) {
        Guess guess = score->guesses[i];
        class_metrics_add(s->job->tally, guess.truth, guess.predicted);
        s->sum->accuracy += guess.predicted == guess.truth;
    }
}

static Status add_outcome(void *context, const Outcome *outcome)
{
    const Summing *s = context;
    const Job *job = s->job;
    int32_t classes = job->compiled->config.classes;
    Score *own = score_of(s, job->options.ranks.own);
    *own = (Score){outcome->loss, outcome->targets};
    for (int64_t i = 0; s->sum->classified && i < outcome->targets; i++)
        own->guesses[i] =
            (Guess){outcome->labels[i], likeliest_class(outcome->logits + i * classes, classes)};
    TRY(peers_gather(job->peers, own, s->score_bytes, s->scores));
    for (int rank = 0; rank < job->options.ranks.count; rank++)
        add_score(s, score_of(s, rank));
    return s->sum->targets < s->all_targets ? lockstep_stop(job, s->stop) : STATUS_OK;
}

Status job_evaluate_until(Job *job, const Dataset *dataset, StopQuery stop, Evaluation *evaluation)
{
    const Config *config = &job->compiled->config;
    *evaluation = (Evaluation){.classified = config_classifies(config)};
    TRY(lockstep_stop(job, stop));
    class_metrics_free(job->tally);
    job->tally = evaluation->classified ? class_metrics_create(config->classes) : NULL;
    size_t guesses = evaluation->classified ? job->options.batch_size : 0;
    Summing summing = {job, stop, dataset_counts(dataset).targets, evaluation,
                       (int64_t)(sizeof(Score) + guesses * sizeof(Guess))};
    summing.scores = host_zeroed(job->options.ranks.count, summing.score_bytes);
    Status status = job_each_outcome(job, dataset, add_outcome, &summing);
    free(summing.scores);
    evaluation->loss /= (double)MAX(evaluation->targets, 1);
    evaluation->accuracy /= (double)MAX(evaluation->targets, 1);
    return status;
}

Status job_evaluate(Job *job, const Dataset *dataset, Evaluation *evaluation)
{
    return job_evaluate_until(job, dataset, NULL, evaluation);
}
