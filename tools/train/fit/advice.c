#include "tools/train/fit/advice.h"
#include "kernels/cpu/limits.h"

#include <stdio.h>
#include <string.h>

#include "tools/train/fit/fewest.h"
#include "tools/train/stages/precision.h"
#include "tools/train/stages/settings.h"
#include "tools/job/options/tasks.h"
#include "data/size_text.h"

#define SHORTEST_USEFUL 64 /* tokens */
#define FEWEST_USEFUL 2    /* images, for BatchNorm */

/* What --fit would not do, since it changes the result. Null or 0 leaves an option as it is. */
typedef struct {
    const char *method, *precision, *base_bits;
    bool step_in_backward, freeze_backbone;
    int64_t batch_size, grad_accum, seq_len;
} Change;

typedef struct {
    const Job *job;
    char text[2048];
    int64_t smallest;
} Advice;

/* Sets an option as the command line would, and notes that in `flags`, unless it would resolve to `value`
 * anyway. */
static void ask_for(const Job *job, Options *asked, const char *name, const char *value, Path *flags)
{
    const OptionInfo *info;
    if (!value || option_find(name, job->command, &info) != STATUS_OK)
        return;
    Options resolved = options_copy(asked);
    bool needless =
        options_resolve(&resolved, job->command, &job->source, &job->device->target, NULL) == STATUS_OK &&
        text_equal(option_at(&resolved, info)->text, value);
    options_free(&resolved);
    if (needless)
        return;
    Status status =
        text_equal(name, "method") ? options_set_method(asked, value) : options_set(asked, info, value);
    if (status == STATUS_OK)
        text_append(flags->text, sizeof flags->text, info->type == TYPE_SWITCH ? " --%s" : " --%s %s", name,
                    value);
}

static void ask_for_count(const Job *job, Options *asked, const char *name, int64_t count, Path *flags)
{
    if (count)
        ask_for(job, asked, name, path_format("%lld", (long long)count).text, flags);
}

/* For the job with a change, whose options are written to `flags`. Free it whatever this returns. */
static Status changed_fitter(const Job *job, Change change, Path *flags, Fitter *fitter)
{
    *fitter = job_fitter(job, options_copy(&job->asked));
    fitter->overrules = true;
    Options *o = &fitter->options;
    *flags = (Path){""};
    ask_for(job, o, "method", change.method, flags);
    ask_for(job, o, "precision", change.precision, flags);
    ask_for(job, o, "base-bits", change.base_bits, flags);
    if (change.step_in_backward)
        ask_for(job, o, "step-in-backward", "true", flags);
    if (change.freeze_backbone)
        ask_for(job, o, "freeze-backbone", "true", flags);
    ask_for_count(job, o, "batch-size", change.batch_size, flags);
    ask_for_count(job, o, "grad-accum", change.grad_accum, flags);
    ask_for_count(job, o, "seq-len", change.seq_len, flags);
    return options_resolve(o, job->command, &job->source, &job->device->target, NULL);
}

static bool leanest_fits(const Job *job, Change change)
{
    Budget room = job_room(job);
    Path flags;
    Fitter fitter;
    bool fits = changed_fitter(job, change, &flags, &fitter) == STATUS_OK &&
                candidate_fits(fitter_leanest(&fitter), &room);
    fitter_free(&fitter);
    return fits;
}

static bool can_shorten(const Job *job)
{
    return job->command != COMMAND_GENERATE && config_task(&job->source.config) != TASK_IMAGE_CLASSES &&
           job->compiled->capacity.longest > SHORTEST_USEFUL;
}

/* Whether even short sequences would not fit, which is much quicker to plan than long ones. */
static bool is_hopeless(const Job *job, Change change)
{
    change.seq_len = SHORTEST_USEFUL;
    return can_shorten(job) && !leanest_fits(job, change);
}

/* `flags` starts with a space. */
static void list(Advice *advice, bool fits, int64_t predicted, int64_t host, Path flags)
{
    text_append(advice->text, sizeof advice->text, "\n  %12s  %s %s", size_text(predicted).text,
                fits ? "fits     " : "too large", flags.text);
    if (host)
        text_append(advice->text, sizeof advice->text, "  (and %s of the host's)", size_text(host).text);
}

/* Lists a change, with what --fit would add to it, if that fits or is the smallest run yet. Returns whether
 * it fits. */
static bool offer(Advice *advice, Change change)
{
    if (!change.seq_len && is_hopeless(advice->job, change))
        return false;
    Budget room = job_room(advice->job);
    Path flags;
    Fitter fitter;
    bool fits = false;
    if (changed_fitter(advice->job, change, &flags, &fitter) == STATUS_OK) {
        const Candidate *candidate = fitter_choose(&fitter, &room);
        fits = candidate_fits(candidate, &room);
        Path choice = fitter_flags(&fitter, candidate->choice);
        if (advice->job->chose_batch && !change.batch_size && !strstr(choice.text, "--batch-size"))
            text_append(flags.text, sizeof flags.text, " --batch-size %lld",
                        (long long)candidate->choice.batch_size);
        if (fits || (candidate->predicted > room.budget && candidate->predicted < advice->smallest))
            list(advice, fits, candidate->predicted, candidate->host,
                 path_format("%s%s%s", flags.text, choice.text[0] ? " " : "", choice.text));
        advice->smallest = MIN(advice->smallest, candidate->predicted);
    }
    fitter_free(&fitter);
    return fits;
}

/* The last resort: less data in a step. */
static bool offer_smaller_steps(Advice *advice, Change change)
{
    const Job *job = advice->job;
    const Options *o = &job->options;
    change.batch_size = o->step_in_backward && o->batch_size > 1; /* it allows no split */
    if (change.batch_size && offer(advice, change))
        return true;
    if (!can_shorten(job))
        return false;
    change.seq_len = is_hopeless(job, change) ? SHORTEST_USEFUL : job->compiled->capacity.longest;
    do
        change.seq_len = MAX(change.seq_len / 2, SHORTEST_USEFUL);
    while (change.seq_len > SHORTEST_USEFUL && !leanest_fits(job, change));
    return offer(advice, change);
}

static bool batch_matters(const Job *job)
{
    return options_train(&job->options, job->command) &&
           trains_batch_norm(&job->options, &job->source.config);
}

/* The split that --fit may not make, in halves. A step keeps its examples, or gains a few. */
static bool offer_smaller_batches(Advice *advice, Change change)
{
    const Options *o = &advice->job->options;
    int64_t examples = o->batch_size * o->grad_accum;
    for (change.batch_size = o->batch_size; change.batch_size > FEWEST_USEFUL;) {
        change.batch_size = divide_up(change.batch_size, 2);
        change.grad_accum = o->step_in_backward ? 0 : divide_up(examples, change.batch_size);
        if (change.batch_size == FEWEST_USEFUL || leanest_fits(advice->job, change))
            return offer(advice, change);
    }
    return false;
}

/* Leaner ways to train every parameter. */
static bool offer_adam8(Advice *advice, Change *change)
{
    const Options *o = &advice->job->options;
    change->method = "adam8";
    if (o->method != METHOD_ADAM8 && offer(advice, *change))
        return true;
    Change in_backward = *change;
    in_backward.step_in_backward = true;
    in_backward.precision = change->precision ? "bf16" : NULL; /* it refuses fp16 */
    return !o->step_in_backward && offer(advice, in_backward);
}

static bool offer_adapters(Advice *advice, Change *change)
{
    const Options *o = &advice->job->options;
    change->method = "lora";
    if (!options_adapt(o) && offer(advice, *change))
        return true;
    change->method = "qlora";
    change->base_bits = "4";
    return base_bits(o) > 4 && offer(advice, *change);
}

static bool offer_head_alone(Advice *advice, Change change)
{
    change.freeze_backbone = true;
    return config_classifies(&advice->job->source.config) && offer(advice, change);
}

static bool offer_fewer_bits(Advice *advice, Change *change)
{
    int bits = base_bits(&advice->job->options);
    change->base_bits = "8";
    if (bits > 8 && offer(advice, *change))
        return true;
    change->base_bits = "4";
    return bits > 4 && offer(advice, *change);
}

/* The least change to the result comes first. Adapters are offered even where full training would fit. */
static bool gather_advice(Advice *advice)
{
    const Job *job = advice->job;
    const Options *o = &job->options;
    Change change = {0};
    bool fits = offer(advice, change);
    if (o->resume &&
        job->asked.origin.method == CONFIGURED) /* a resumed run allows no other change */
        return fits;
    if (o->precision == PRECISION_FP32 || o->precision == PRECISION_FP8)
        change.precision = o->step_in_backward ? "bf16" : half_precision(&job->device->target);
    fits = fits || (change.precision && offer(advice, change));
    if (!options_train(o, job->command)) {
        fits = fits || offer_fewer_bits(advice, &change);
    } else if (options_adapt(o)) {
        fits = fits || offer_adapters(advice, &change);
    } else if (!o->freeze_backbone) {
        Change same_method = change;
        fits = fits || (batch_matters(job) && offer_smaller_batches(advice, change));
        fits = fits || offer_adam8(advice, &change);
        fits |= !o->from_scratch && offer_adapters(advice, &change);
        fits |= !o->from_scratch && offer_head_alone(advice, same_method);
    }
    return fits || offer_smaller_steps(advice, change);
}

static bool offer_more_cards(Advice *advice)
{
    const Job *job = advice->job;
    bool takes_gpus = options_train(&job->options, job->command) || job->command == COMMAND_EVAL;
    if (!takes_gpus || !job_card(job))
        return false;
    Fewest fewest = job_fewest_ranks(job);
    if (fewest.ranks <= job->options.ranks.count)
        return false;
    list(advice, true, fewest.predicted, fewest.host, path_format(" %s", fewest_flags(fewest).text));
    return true;
}

static Path shortfall(const Job *job)
{
    int64_t predicted = job->compiled->predicted;
    const char *even = job->options.fit ? "with all that --fit may do, " : "";
    if (predicted <= job->budget)
        return path_format("%sit offloads %s, and the host's free memory is %s", even,
                           size_text(job->compiled->ledger.bytes[KIND_HOST]).text,
                           size_text(job->host_budget).text);
    bool by_ulimit = !job->on_gpu && limit_on_mappings() < limit_on_memory("");
    const char *limit = job->options.origin.memory != UNSET ? "--memory allows"
                        : job->cards.count                  ? "the GPU's driver leaves"
                        : by_ulimit                         ? "ulimit -v or -d leaves"
                                                            : "the free memory is";
    return path_format("%sit needs %s, and %s %s", even, size_text(predicted).text, limit,
                       size_text(job->budget).text);
}

Status job_check_fit(const Job *job)
{
    if (job_fits(job))
        return STATUS_OK;
    Advice advice = {job, "", job->compiled->predicted};
    bool solved = gather_advice(&advice);
    bool fit_helps = solved && options_train(&job->options, job->command) && !job->options.fit;
    solved |= offer_more_cards(&advice);
    if (fit_helps)
        text_append(advice.text, sizeof advice.text, "\n--fit chooses %s%scheckpointing and offload for you.",
                    batch_matters(job) ? "" : "the batch split, ",
                    job->options.ranks.count > 1 ? "the ZeRO stage, " : "");
    if (batch_matters(job))
        text_append(advice.text, sizeof advice.text,
                    "\n--fit never splits this batch: BatchNorm takes its statistics from each micro-batch.");
    return FAIL_NO_FIT("this run does not fit: %s.%s%s%s", shortfall(job).text,
                       advice.text[0] ? " These options would help:" : "", advice.text,
                       solved ? ""
                       : job->command == COMMAND_GENERATE
                           ? "\nUse fewer --max-tokens, a smaller --context or model, or more memory."
                           : "\nThat is not enough: use a smaller model or more memory.");
}
