#include "tools/train/fit/fit.h"

#include <stdlib.h>

#include "tools/train/stages/precision.h"

/* The estimate cannot tell nearer times apart, so a plainer choice stands unless another takes less than this
 * share of its time. */
#define CLEARLY_FASTER 0.99

#define STATE_OFFLOADS (OFFLOAD_OPTIMIZER | OFFLOAD_EMBEDDINGS) /* those that leave the arena as it is */

/* A laptop's. Only their proportions matter, since they only rank the choices. */
static const Rates CPU_RATES = {0.4, 0.4, 40, 40, 4};

static int64_t step_examples(const Fitter *f)
{
    return f->settings.options.batch_size * (trains(&f->settings) ? f->settings.options.grad_accum : 1);
}

static Choice given_choice(const Fitter *f)
{
    const Options *o = &f->settings.options;
    return (Choice){o->batch_size, o->grad_checkpoint, o->offload, o->zero};
}

/* A --config made from a run's options names them all, so it binds only a --fit that it also holds. */
static bool may_change(const Fitter *f, Origin origin)
{
    const Options *o = &f->settings.options;
    bool bound = origin == GIVEN || (origin == CONFIGURED && o->origin.fit == CONFIGURED && o->fit);
    return f->overrules || !bound;
}

static bool may_take_stage(const Fitter *f, Zero zero)
{
    const Options *o = &f->settings.options;
    if (zero <= o->zero)
        return zero == o->zero;
    return f->settings.ranks.count > 1 && can_shard(&f->settings) && may_change(f, o->origin.zero) &&
           (trains(&f->settings) || zero == ZERO_WEIGHTS);
}

/* At the given stage. */
static Choice leanest_choice(const Fitter *f)
{
    const Options *o = &f->settings.options;
    Choice choice = given_choice(f);
    if (f->settings.goal.mode != MODE_GENERATE && !o->step_in_backward && !trains_batch_norm(&f->settings))
        choice.batch_size = 1;
    choice.checkpoint |= trains(&f->settings) && may_change(f, o->origin.grad_checkpoint);
    if (f->settings.target.shares_host_memory || !may_change(f, o->origin.offload))
        return choice;
    if (trains(&f->settings))
        choice.offload |= OFFLOAD_OPTIMIZER | (choice.checkpoint ? OFFLOAD_ACTIVATIONS : 0);
    if (!why_not_offload_embeddings(&f->settings))
        choice.offload |= OFFLOAD_EMBEDDINGS;
    return choice;
}

static Options options_with(const Fitter *f, Choice choice)
{
    Options o = f->settings.options;
    if (choice.batch_size != o.batch_size) {
        CHOOSE(&o, batch_size, choice.batch_size);
        CHOOSE(&o, grad_accum, step_examples(f) / choice.batch_size);
    }
    if (choice.checkpoint != o.grad_checkpoint)
        CHOOSE(&o, grad_checkpoint, choice.checkpoint);
    if (choice.offload != o.offload)
        CHOOSE(&o, offload, choice.offload);
    if (choice.zero != o.zero)
        CHOOSE(&o, zero, choice.zero);
    return o;
}

Status fitter_settings(const Fitter *f, Choice choice, Settings *settings)
{
    Options asked = f->settings.asked, chosen = options_with(f, choice);
    Status status = settings_resolve(&f->settings, &chosen, false, settings);
    settings->asked = asked;
    return status;
}

Path fitter_flags(const Fitter *f, Choice choice)
{
    Choice given = given_choice(f);
    Options o = options_with(f, choice);
    Path flags = {""};
    if (choice.batch_size != given.batch_size)
        text_append(flags.text, sizeof flags.text, " --batch-size %lld", (long long)o.batch_size);
    if (choice.batch_size != given.batch_size && trains(&f->settings))
        text_append(flags.text, sizeof flags.text, " --grad-accum %lld", (long long)o.grad_accum);
    if (choice.checkpoint != given.checkpoint)
        text_append(flags.text, sizeof flags.text, " --grad-checkpoint");
    if (choice.offload != given.offload)
        text_append(flags.text, sizeof flags.text, " --offload %s", OPTION_TEXT(&o, "offload"));
    if (choice.zero != given.zero)
        text_append(flags.text, sizeof flags.text, " --zero %d", (int)o.zero);
    return path_format("%s", flags.text + (flags.text[0] == ' '));
}

static Candidate *plan_candidate(Fitter *f, Choice choice)
{
    for (int64_t i = 0; i < f->candidates.count; i++) {
        Choice known = f->candidates.items[i]->choice;
        if (known.batch_size == choice.batch_size && known.checkpoint == choice.checkpoint &&
            known.offload == choice.offload && known.zero == choice.zero)
            return f->candidates.items[i];
    }
    Candidate *candidate = host_zeroed(1, sizeof *candidate);
    *candidate = (Candidate){choice, INT64_MAX};
    ARRAY_PUSH(&f->candidates, candidate); /* NOLINT(bugprone-sizeof-expression): an array of pointers */
    Settings settings;
    CompiledRun *run = NULL;
    if (fitter_settings(f, choice, &settings) == STATUS_OK && compile(&settings, &run) == STATUS_OK) {
        candidate->predicted = run->predicted;
        candidate->arena = round_up(run->plan.region_bytes[REGION_ARENA], MAX(settings.target.page_bytes, 1));
        candidate->host = run->plan.region_bytes[REGION_HOST];
        candidate->fixed = run->ledger.planned + run->overhead - run->tokenizer_excess - candidate->arena;
        candidate->cost = step_cost_create(run);
        candidate->sizes = compiled_sizes(run);
    }
    compiled_free(run);
    return candidate;
}

const RunCost *fitter_run_cost(Fitter *f, Choice choice)
{
    RunCost *cost = &plan_candidate(f, choice)->run;
    Settings settings;
    CompiledRun *run = NULL;
    if (!cost->steps && f->settings.workload.examples && fitter_settings(f, choice, &settings) == STATUS_OK &&
        compile(&settings, &run) == STATUS_OK)
        *cost = run_cost_create(run);
    compiled_free(run);
    return cost;
}

void fitter_free(Fitter *f)
{
    for (int64_t i = 0; i < f->candidates.count; i++) {
        step_cost_free(&f->candidates.items[i]->cost);
        step_cost_free(&f->candidates.items[i]->run.mean);
        json_decref(f->candidates.items[i]->sizes);
        free(f->candidates.items[i]);
    }
    free(f->candidates.items);
}

const Candidate *fitter_as_given(Fitter *f)
{
    return plan_candidate(f, given_choice(f));
}

static bool widens(const Fitter *f, Choice choice)
{
    return trains(&f->settings) &&
           widens_gradients(&f->settings.options, step_examples(f) / choice.batch_size);
}

/* The highest ZeRO stage need not take least: it holds whole layers beside its shards. */
const Candidate *fitter_leanest(Fitter *f)
{
    Choice choice = leanest_choice(f);
    const Candidate *leanest = plan_candidate(f, choice);
    while (leanest->sizes && ++choice.zero <= ZERO_WEIGHTS)
        if (may_take_stage(f, choice.zero) && plan_candidate(f, choice)->predicted < leanest->predicted)
            leanest = plan_candidate(f, choice);
    return leanest;
}

static bool switches_within(Choice some, Choice all)
{
    return some.checkpoint <= all.checkpoint && !(some.offload & ~all.offload);
}

/* Whether the plans so far at its stage show a choice to be too large. Its arena is no smaller than that of a
 * smaller batch, the rest no smaller than with more of it offloaded, and the host's no smaller than with
 * less. */
static bool is_known_too_large(const Fitter *f, Choice choice, Budget budget)
{
    int64_t arena = 0, fixed = 0, host = 0;
    for (int64_t i = 0; i < f->candidates.count; i++) {
        const Candidate *c = f->candidates.items[i];
        if (!c->sizes || c->choice.zero != choice.zero)
            continue;
        if (c->choice.batch_size <= choice.batch_size && c->choice.checkpoint == choice.checkpoint &&
            !((c->choice.offload ^ choice.offload) & ~STATE_OFFLOADS))
            arena = MAX(arena, c->arena);
        if (!(choice.offload & ~c->choice.offload & STATE_OFFLOADS) &&
            widens(f, c->choice) <= widens(f, choice))
            fixed = MAX(fixed, c->fixed);
        if (!(c->choice.offload & ~(choice.offload & STATE_OFFLOADS)))
            host = MAX(host, c->host);
    }
    return arena + fixed > budget.bytes || host > budget.host_bytes;
}

bool fitter_fits_as_given(Fitter *f, Budget budget)
{
    return !is_known_too_large(f, given_choice(f), budget) && candidate_fits(fitter_as_given(f), budget);
}

typedef struct {
    Budget budget;
    Rates rates;
    const Candidate *best; /* null until one fits */
    double to_beat;        /* seconds */
} Search;

/* Whether the plans so far show it to be too slow: neither a switch nor a smaller batch saves time. */
static bool is_known_too_slow(const Fitter *f, Choice choice, const Search *search)
{
    for (int64_t i = 0; search->best && i < f->candidates.count; i++) {
        const Candidate *c = f->candidates.items[i];
        if (c->sizes && c->choice.zero == choice.zero && c->choice.batch_size >= choice.batch_size &&
            switches_within(c->choice, choice) && step_seconds(&c->cost, search->rates) >= search->to_beat)
            return true;
    }
    return false;
}

static void consider(Fitter *f, Choice choice, Search *search)
{
    if (is_known_too_large(f, choice, search->budget) || is_known_too_slow(f, choice, search))
        return;
    const Candidate *candidate = plan_candidate(f, choice);
    if (!candidate_fits(candidate, search->budget))
        return;
    double seconds = step_seconds(&candidate->cost, search->rates);
    if (!search->best || seconds < search->to_beat) {
        search->best = candidate;
        search->to_beat = CLEARLY_FASTER * seconds;
    }
}

/* Each batch size that divides a step's examples, largest first. */
static void consider_splits(Fitter *f, Choice choice, Search *search)
{
    int64_t examples = step_examples(f);
    int64_t min = MAX(leanest_choice(f).batch_size, divide_up(examples, MAX_BATCH));
    int64_t max = trains_batch_norm(&f->settings) ? f->settings.options.batch_size : MIN(examples, MAX_BATCH);
    for (choice.batch_size = max; choice.batch_size >= min; choice.batch_size--)
        if (examples % choice.batch_size == 0)
            consider(f, choice, search);
}

/* Unasked, activations are offloaded only with checkpointing: all of them would pin ten times more. */
static void consider_stage(Fitter *f, Zero zero, Search *search)
{
    Choice given = given_choice(f), leanest = leanest_choice(f);
    given.zero = leanest.zero = zero;
    plan_candidate(f, leanest); /* it rules out the most */
    consider(f, given, search);
    /* Checkpointing is the lowest bit, and the three offloads lie above it. */
    for (unsigned switches = 0; switches < 1 << 4; switches++) {
        Choice choice = {0, switches & 1, switches >> 1, zero};
        if (switches_within(given, choice) && switches_within(choice, leanest) &&
            (choice.checkpoint || !(choice.offload & ~given.offload & OFFLOAD_ACTIVATIONS)))
            consider_splits(f, choice, search);
    }
}

const Candidate *fitter_choose(Fitter *f, Budget budget, const GpuSpec *gpu)
{
    Search search = {budget, gpu ? gpu_rates(gpu, f->settings.ranks.count) : CPU_RATES};
    for (Zero zero = ZERO_OFF; zero <= ZERO_WEIGHTS; zero++)
        if (may_take_stage(f, zero))
            consider_stage(f, zero, &search);
    return search.best ? search.best : fitter_leanest(f);
}
