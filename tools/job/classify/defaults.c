#include "tools/job/classify/defaults.h"

#define USUAL_BATCH 16
#define LEAST_STEPS 100 /* also for BatchNorm: its running statistics must forget the old ones */
#define USUAL_EPOCHS 3
#define USUAL_STEPS 1000 /* a larger set gets fewer epochs */
#define MOST_EPOCHS 20
#define WARMUP_SHARE 10 /* of the steps */
#define NEW_HEAD_RATE 1e-2

static double body_rate(const Options *o, const Config *config)
{
    if (o->from_scratch || o->freeze_backbone || config->batch_norm)
        return 1e-3;
    if (options_adapt(o))
        return 5e-4;
    return config->hidden < 768 ? 1e-4 : 5e-5; /* a transformer as wide as BERT-base may diverge at more */
}

static void choose_length(Options *o, int64_t examples)
{
    int64_t epoch = divide_up(examples, o->batch_size * o->grad_accum * o->ranks.count);
    int64_t epochs = MAX(divide_up(LEAST_STEPS, epoch), MIN(USUAL_EPOCHS, USUAL_STEPS / epoch));
    if (o->origin.epochs == DEFAULTED)
        option_replace_integer(&o->epochs, MIN(epochs, MOST_EPOCHS));
    int64_t steps = o->origin.steps != UNSET ? o->steps : o->epochs * epoch;
    if (o->origin.warmup_steps == DEFAULTED)
        option_replace_integer(&o->warmup_steps, MIN(steps / WARMUP_SHARE, USUAL_STEPS));
}

static bool batch_fits(const Job *job, int64_t size)
{
    Fitter fitter = job_fitter(job, options_copy(&job->options));
    option_replace_integer(&fitter.options.batch_size, size);
    choose_length(&fitter.options,
                  dataset_counts(job->data.main.dataset).examples); /* it may meet longer batches */
    Budget room = job_room(job);
    bool fits =
        candidate_fits(job->options.fit ? fitter_leanest(&fitter) : fitter_as_given(&fitter), &room);
    fitter_free(&fitter);
    return fits;
}

/* It is never below the table's default. Rank 0 chooses for all. */
static Status choose_batch(Job *job)
{
    Option *batch = &job->options.batch_size;
    int64_t size = USUAL_BATCH;
    while (size > batch->integer && !batch_fits(job, size))
        size /= 2;
    TRY(peers_broadcast(job->peers, 0, &size, sizeof size));
    if (size < USUAL_BATCH)
        report_note(job->reporter, "the usual batch of %d does not fit, so --batch-size is %lld", USUAL_BATCH,
                    (long long)size);
    option_replace_integer(batch, size);
    return STATUS_OK;
}

/* Advice plans from the options as they came, so those get the choices that take memory. */
static void keep_for_advice(Job *job)
{
    const Options *o = &job->options;
    job->chose_batch = o->origin.batch_size == DEFAULTED;
    if (job->chose_batch)
        option_replace_integer(&job->asked.batch_size, o->batch_size);
    if (o->origin.epochs == DEFAULTED)
        option_replace_integer(&job->asked.epochs, o->epochs);
    if (o->head_lr != o->lr)
        option_default_number(&job->asked.head_lr, o->head_lr);
}

Status classifier_choose_defaults(Job *job)
{
    Options *o = &job->options;
    const Config *config = &job->source.config;
    const Dataset *examples = job->data.main.dataset;
    if (o->origin.lr != DEFAULTED || !examples) {
        if (o->origin.lr != UNSET)
            option_default_number(&o->head_lr, o->lr);
        return STATUS_OK;
    }
    o->lr = body_rate(o, config);
    option_default_number(&o->head_lr,
                          config->new_head && !o->from_scratch ? NEW_HEAD_RATE : o->lr);
    if (job->command == COMMAND_MEASURE) /* whose runs must have the same batches */
        return STATUS_OK;
    if (o->origin.batch_size == DEFAULTED)
        TRY(choose_batch(job));
    choose_length(o, dataset_counts(examples).examples);
    keep_for_advice(job);
    if (job->command == COMMAND_TRAIN)
        report_note(job->reporter,
                    "training with --lr %g --head-lr %g --batch-size %lld --%s %lld --warmup-steps %lld",
                    o->lr, o->head_lr, (long long)o->batch_size,
                    o->origin.steps != UNSET ? "steps" : "epochs",
                    (long long)MAX(o->steps, o->epochs), (long long)o->warmup_steps);
    return STATUS_OK;
}
