#include "tools/train/setup.h"

#include <malloc.h>
#include <stdlib.h>

#include "kernels/cpu/device.h"
#include "models/classes.h"
#include "models/copies.h"
#include "models/token_rows.h"
#include "models/weights.h"
#include "tools/train/checkpoint/recorded.h"
#include "tools/train/tasks/classifier.h"
#include "kernels/devices/find.h"
#include "tools/train/fit/advice.h"
#include "tools/train/fit/outlook.h"
#include "tools/train/stages/ranks.h"
#include "tools/train/stages/precision.h"
#include "tools/train/stages/settings.h"
#include "tools/job/options/tasks.h"
#include "tools/launch/launch.h"
#include "tools/train/stages/machine.h"
#include "tools/train/tasks/train_tokens.h"

/* Those of a laptop. Only their proportions matter, since they only rank --fit's choices. */
static const Rates CPU_RATES = {0.4, 0.4, 40, 40, 4};

static int64_t host_free_bytes(const Options *o)
{
    Device *cpu = device_open_cpu(o);
    int64_t bytes = cpu->table->free_bytes(cpu);
    cpu->table->close(cpu);
    return bytes;
}

/* The ranks of a host share its memory. */
static void set_budgets(Job *job)
{
    const Options *o = &job->options;
    Device *device = job->device;
    int sharers = launch_seat().host.count;
    int64_t available =
        job->cards.count ? gpu_usable_bytes(job->cards.items[0]) : device->table->free_bytes(device);
    if (job->on_gpu) /* the overhead is taken already, and is counted in the prediction */
        available += device->target.overhead + (job->peers ? device->target.peers_overhead : 0);
    else
        available /= sharers;
    job->budget = o->origin.memory != UNSET ? o->memory : available;
    job->host_budget = job->on_gpu ? host_free_bytes(o) / sharers : INT64_MAX;
}

static Status prepare_device(Job *job)
{
    const Options *o = &job->options;
    Device *device = job->device;
    int32_t head_size = job->source.config.heads.size, most = device->target.most_head_size;
    if (most > 0 && head_size > most)
        return FAIL("%s: its head size is %d, and attention on %s takes at most %d; use --device cpu",
                    job->source.name.text, head_size, device->description, most);
    if (job->on_gpu)
        TRY(card_prepare(device, o, job->command, job_compares(job), job->reporter));
    TRY(team_connect(job));
    TRY(team_agree_on_options(job));
    set_budgets(job);
    return team_agree_on_budget(job);
}

/* `data` and `measure` take a shape as a model that starts from scratch. */
static Status look_for_weights(Job *job)
{
    const Place *base = &job->source.base;
    bool present = base->folder.text[0];
    if (present && job->command == COMMAND_MEASURE && !job->random_weights)
        TRY(weight_files_present(base->folder.text, base->repo, &present));
    job->random_weights |= !present && job->command & (COMMAND_DATA | COMMAND_MEASURE);
    return STATUS_OK;
}

static Status language_open(Job *job)
{
    TRY(job_open_data(job));
    return train_tokens_reserve(job);
}

Status job_open(const Options *options, Command command, const Reporter *reporter, Job **opened)
{
    Job *job = *opened = host_zeroed(1, sizeof *job);
    job->command = command;
    job->asked = options_copy(options);
    job->options = options_copy(options);
    job->reporter = reporter;
    Options *o = &job->options;
    TRY(options_check(o, command));
    if (command == COMMAND_PLAN)
        TRY(outlook_check(o));
    TRY(team_take_seat(job));
    TRY(recorded_adopt(job));
    job->random_weights = o->from_scratch;
    if (o->origin.card != UNSET)
        TRY(gpus_named(o->card, &job->cards));
    TRY(source_open(o->model, o->revision, o->adapter, reporter, &job->source));
    TRY(task_check(o, command, o->model, &job->source.config));
    TRY(look_for_weights(job));
    if (command == COMMAND_DATA) {
        TRY(chat_date_choose(job));
        TRY(options_resolve_reading(o, &job->source.config, reporter));
        return job_open_data(job);
    }
    if (job->cards.count)
        job->device = device_imagine(job->cards.items[0]);
    else
        TRY(device_open(o, command, reporter, &job->device, &job->on_gpu));
    option_default_integer(&o->threads, cpu_default_threads());
    if (job_compares(job)) /* each row resolves its own; a card's kernels are tested in this precision */
        option_default_text(o, &o->precision, half_precision(&job->device->target));
    else
        TRY(options_resolve(o, command, &job->source, &job->device->target, reporter));
    TRY(prepare_device(job));
    TRY(chat_date_choose(job));
    TRY(config_classifies(&job->source.config) ? classifier_open(job) : language_open(job));
    if (!job->tokenizer && command & (COMMAND_TRAIN | COMMAND_PLAN)) /* a result's files need it too */
        job->workload.tokenizer = tokenizer_needs(job->source.base.folder.text);
    return STATUS_OK;
}

void job_close(Job *job)
{
    if (!job)
        return;
    peers_close(job->peers); /* first: after a failure, an exchange may still hold the executor's memory */
    image_feed_close(job->image_feed);
    job_data_close(&job->data);
    free(job->walks.items);
    class_metrics_free(job->tally);
    executor_close(job->executor);
    profile_free(job->profile);
    compiled_free(job->compiled);
    job_release_text_tools(job);
    if (job->device)
        job->device->table->close(job->device);
    source_close(&job->source);
    free(job->cards.items);
    options_free(&job->asked);
    options_free(&job->options);
    free(job);
}

Fitter job_fitter(const Job *job, Options options)
{
    return (Fitter){options, job->command, job->workload, &job->source, job->device->target};
}

const GpuSpec *job_card(const Job *job)
{
    return job->cards.count ? job->cards.items[0] : job->on_gpu ? gpu_like(job->device->description) : NULL;
}

Budget job_room(const Job *job)
{
    const GpuSpec *card = job_card(job);
    Rates rates = card ? gpu_rates(card, job->options.ranks.count) : CPU_RATES;
    return (Budget){job->budget, job->host_budget, rates};
}

/* Ranks on unlike devices might choose differently, so rank 0 chooses for all. */
static Status fit(Job *job)
{
    Fitter fitter = job_fitter(job, job->options);
    Budget room = job_room(job);
    const Candidate *chosen = fitter_choose(&fitter, &room);
    Choice choice = chosen->choice;
    Status status = peers_broadcast(job->peers, 0, &choice, sizeof choice);
    job->options = fitter_options(&fitter, status == STATUS_OK ? choice : chosen->choice);
    Path flags = fitter_flags(&fitter, chosen->choice);
    if (candidate_fits(chosen, &room))
        report_note(job->reporter, "--fit chose %s", flags.text[0] ? flags.text : "to change nothing");
    fitter_free(&fitter);
    return status;
}

Status job_plan(Job *job, GenerationSize generation)
{
    const Source *source = &job->source;
    job->workload.generation = generation;
    if (job->options.fit)
        TRY(fit(job));
    TRY(blueprint_create(&job->options, job->command, &job->workload, source, &job->device->target,
                         &job->compiled));
    TRY(classifier_check_batch_norm(job));
    if (source_has_adapter(source))
        TRY(weights_check(&job->compiled->model, WEIGHTS_OF_ADAPTER, source->lora.files, job->reporter));
    return STATUS_OK;
}

Status job_plan_again(Job *job)
{
    compiled_free(job->compiled);
    TRY(blueprint_create(&job->options, job->command, &job->workload, &job->source, &job->device->target,
                         &job->compiled));
    return job_check_fit(job);
}

Status job_open_weights(Job *job, WeightFiles **files)
{
    Source *source = &job->source;
    *files = NULL;
    if (job->random_weights)
        return STATUS_OK;
    TRY(source_open_weights(source, files));
    if (!classes_supply_pooler(&source->config, *files, source_has_adapter(source) ? &source->lora : NULL))
        return STATUS_OK;
    TRY(classifier_check_trained(job));
    report_note(job->reporter, "the model has no pooler before its head, so it gets a new one");
    return job_plan_again(job);
}

static Status open_image_feed(Job *job)
{
    const CompiledRun *compiled = job->compiled;
    ImageLoaderOptions loader = compiled->loader;
    loader.roomy = job->on_gpu;
    return image_feed_open(&loader, &compiled->model, job->executor, job->reporter, &job->image_feed);
}

/* With no `base` files, the weights are random. */
static Status allocate_and_fill(Job *job, const WeightFiles *base)
{
    const Model *model = &job->compiled->model;
    uint64_t seed = job->options.seed;
    int threads = (int)job->options.threads;
    if (base) {
        TRY(weights_check(model, WEIGHTS_OF_BASE, base, job->reporter));
        TRY(check_copies(model, base, job->source.lora.files));
    }
    malloc_trim(0); /* what reading files freed goes back to the system before the peak */
    TRY(executor_open(&job->compiled->plan, job->device, &job->executor));
    executor_join(job->executor, job->peers);
    if (job->options.profile && job_leads(job))
        job->profile = profile_create(job->compiled->graph, job->device);
    executor_profile(job->executor, job->profile);
    TRY(weights_load(model, WEIGHTS_OF_BASE, job->executor, base, seed, threads));
    TRY(weights_load(model, WEIGHTS_OF_ADAPTER, job->executor, job->source.lora.files, seed, threads));
    return token_rows_load(model, job->executor, base);
}

Status job_load(Job *job)
{
    TRY(job_check_fit(job));
    if (job->command != COMMAND_GENERATE)
        job_release_text_tools(job);
    WeightFiles *base;
    Status status = job_open_weights(job, &base);
    if (status == STATUS_OK)
        status = allocate_and_fill(job, base);
    weight_files_close(base);
    TRY(status);
    return config_task(&job->source.config) == TASK_IMAGE_CLASSES ? open_image_feed(job) : STATUS_OK;
}

Measured job_measure(const Job *job)
{
    Measured measured = {job->device->table->peak_bytes(job->device)};
    for (Region region = 0; region < REGION_COUNT; region++)
        measured.regions[region] = executor_measure(job->executor, region);
    return measured;
}
