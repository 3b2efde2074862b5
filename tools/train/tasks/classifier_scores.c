/* How well a classifier does: its accuracy, by class too, and whether that is better than chance. */
#include <math.h>
#include <stdlib.h>

#include "tools/train/tasks/class_metrics.h"
#include "tools/train/tasks/classifier.h"

Status classifier_read_logits(const LoadedRun *loaded, const BatchResult *result, float *logits)
{
    const CompiledRun *compiled = loaded->compiled;
    return executor_download(loaded->executor, compiled->model.logits, 0,
                             (int64_t)result->targets * compiled->config.classes, logits);
}

typedef struct {
    int32_t truth, predicted;
} Guess;

typedef struct {
    const LoadedRun *loaded;
    int64_t batch_size;
    float *logits;  /* [batch size, classes] */
    Guess *guesses; /* [ranks, batch size]; the truth is NO_CLASS past a short batch's end */
    ClassMetrics *metrics;
    int64_t correct;
} Scoring;

static Status score_batch(void *scoring, const BatchResult *result)
{
    Scoring *s = scoring;
    Ranks ranks = s->loaded->settings->ranks;
    int32_t classes = s->loaded->compiled->config.classes;
    TRY(classifier_read_logits(s->loaded, result, s->logits));
    Guess *own = s->guesses + ranks.own * s->batch_size;
    for (int64_t i = 0; i < s->batch_size; i++)
        own[i] = i < result->targets
                     ? (Guess){result->labels[i], likeliest_class(s->logits + i * classes, classes)}
                     : (Guess){NO_CLASS};
    TRY(communicator_gather(s->loaded->machine->communicator, own, s->batch_size * sizeof *own, s->guesses));
    for (const Guess *guess = s->guesses; guess < s->guesses + ranks.count * s->batch_size; guess++) {
        if (guess->truth == NO_CLASS)
            continue;
        class_metrics_add(s->metrics, guess->truth, guess->predicted);
        s->correct += guess->predicted == guess->truth;
    }
    return STATUS_OK;
}

Status classifier_evaluate(const LoadedRun *loaded, const Examples *examples, StopQuery stop, Evaluation *e)
{
    const Settings *settings = loaded->settings;
    int32_t classes = loaded->compiled->config.classes;
    Scoring s = {loaded, settings->options.batch_size, .metrics = class_metrics_create(classes)};
    s.logits = host_zeroed(s.batch_size * classes, sizeof *s.logits);
    s.guesses = host_zeroed(s.batch_size * settings->ranks.count, sizeof *s.guesses);
    Status status = sum_losses(loaded, examples, stop, score_batch, &s, e);
    free(s.logits);
    free(s.guesses);
    if (status == STATUS_OK) {
        e->scores = json_pack("{s:f}", "accuracy", (double)s.correct / (double)MAX(e->targets, 1));
        e->totals = json_pack("{s:I}", "examples", (json_int_t)e->targets);
        e->details = json_object();
        class_metrics_summarise(s.metrics, settings->source.classes, e->details);
    }
    class_metrics_free(s.metrics);
    return status;
}

/* Adds to `shares` [classes] the share of the examples that each has. */
static Status count_classes(const Settings *s, const Dataset *dataset, double *shares)
{
    BatchOptions options = batch_options(s);
    options.grad_accum = options.ranks = 1;
    options.shuffle = false;
    Batches *batches = batches_open(dataset, &options);
    int64_t steps = 0;
    double each = 1 / (double)dataset_counts(dataset).examples;
    Status status = batches_count_steps(batches, 1, &steps);
    for (int64_t step = 0; status == STATUS_OK && step < steps; step++) {
        Batch batch = {0};
        status = batches_get(batches, step, 0, 0, &batch);
        for (int32_t i = 0; status == STATUS_OK && i < batch.targets; i++)
            shares[batch.target_ids[i]] += each;
    }
    batches_close(batches);
    return status;
}

#define CHANCE_REMEDY "Check the labels, or try more --epochs or another --lr"

/* Chance is to name the commonest class every time. */
static void judge_accuracy(const Settings *s, double accuracy, double chance)
{
    if (accuracy < fmin(chance + 0.2 * (1 - chance), 3 * chance))
        report_warning(s->reporter,
                       "the run ended near chance: its held-out accuracy is %.1f%%, and always naming the "
                       "commonest class gets %.1f%%. " CHANCE_REMEDY,
                       100 * accuracy, 100 * chance);
}

static double surprise(double probability)
{
    return probability > 0 ? -probability * log(probability) : 0;
}

/* Chance is to answer with the classes' shares. Smoothed labels have a loss that no answer gets below. */
static void judge_loss(const Settings *s, double loss, const double *shares, int32_t classes)
{
    double smoothing = s->options.label_smoothing, spread = smoothing / classes, chance = 0;
    for (int32_t i = 0; i < classes; i++)
        chance += surprise((1 - smoothing) * shares[i] + spread);
    double least = surprise(1 - smoothing + spread) + (classes - 1) * surprise(spread);
    if (loss > chance - 0.1 * (chance - least))
        report_warning(s->reporter,
                       "the run ended near chance: its training loss is %.3f, and guessing by the classes' "
                       "shares gets %.3f. " CHANCE_REMEDY,
                       loss, chance);
}

Status classifier_check_learning(const LoadedRun *loaded, double recent_loss, const Evaluation *held_out)
{
    const Settings *s = loaded->settings;
    int32_t classes = loaded->compiled->config.classes;
    double *shares = host_zeroed(classes, sizeof *shares), commonest = 0;
    Status status =
        count_classes(s, (held_out ? loaded->data->held_out : loaded->data->main).dataset, shares);
    for (int32_t i = 0; i < classes; i++)
        commonest = fmax(commonest, shares[i]);
    if (status == STATUS_OK && held_out)
        judge_accuracy(s, json_real_value(json_object_get(held_out->scores, "accuracy")), commonest);
    else if (status == STATUS_OK)
        judge_loss(s, recent_loss, shares, classes);
    free(shares);
    return status;
}
