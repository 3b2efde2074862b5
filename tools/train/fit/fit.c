#include "tools/train/fit/fit.h"

#include <stdlib.h>

#include "tools/train/stages/precision.h"
#include "tools/train/stages/settings.h"
#include "tools/job/options/savings.h"
#include "tools/job/options/tasks.h"
#include "tools/train/result/summary.h"

/* The estimate cannot tell nearer times apart, so a plainer choice stands unless another takes less than this
 * share of its time. */
#define CLEARLY_FASTER 0.99

#define STATE_OFFLOADS (OFFLOAD_OPTIMIZER | OFFLOAD_EMBEDDINGS) /* those that leave the arena as it is */

typedef ARRAY(int64_t) Sizes;

static bool trains(const Fitter *f)
{
    return options_train(&f->options, f->command);
}

static int64_t step_examples(const Fitter *f)
{
    return f->options.batch_size * (trains(f) ? f->options.grad_accum : 1);
}

static bool keeps_batch(const Fitter *f)
{
    return trains(f) && trains_batch_norm(&f->options, &f->source->config);
}

static Choice given_choice(const Fitter *f)
{
    const Options *o = &f->options;
    return (Choice){o->batch_size, o->grad_checkpoint, o->offload, o->zero};
}

/* A --config made from a run's options names them all, so it binds only a --fit that it also holds. */
static bool may_change(const Fitter *f, const Option *option)
{
    const Option *fit = &f->options.fit;
    bool bound = option->origin == GIVEN ||
                 (option->origin == CONFIGURED && fit->origin == CONFIGURED && fit->integer);
    return f->overrules || !bound;
}

static bool may_take_stage(const Fitter *f, int64_t zero)
{
    const Options *o = &f->options;
    if (zero <= o->zero)
        return zero == o->zero;
    return o->ranks.count > 1 && may_change(f, &o->zero) && (trains(f) || zero == ZERO_WEIGHTS);
}

/* At the given stage. */
static Choice leanest_choice(const Fitter *f)
{
    const Options *o = &f->options;
    Choice choice = given_choice(f);
    if (f->command != COMMAND_GENERATE && !o->step_in_backward && !keeps_batch(f))
        choice.batch_size = 1;
    choice.checkpoint |= trains(f) && may_change(f, &o->grad_checkpoint);
    if (f->target.shares_host_memory || !may_change(f, &o->offload))
        return choice;
    if (trains(f))
        choice.offload |= OFFLOAD_OPTIMIZER | (choice.checkpoint ? OFFLOAD_ACTIVATIONS : 0);
    if (!why_embeddings_stay(o, trains(f), &f->source->config))
        choice.offload |= OFFLOAD_EMBEDDINGS;
    return choice;
}

static Path offload_text(int64_t offload)
{
    static const char *const names[] = {"optimizer", "activations", "embeddings"};
    Path text = {""};
    for (int bit = 0; bit < COUNT_OF(names); bit++)
        if (offload >> bit & 1)
            text_append(text.text, sizeof text.text, "%s%s", text.text[0] ? "," : "", names[bit]);
    return text;
}

Options fitter_options(const Fitter *f, Choice choice)
{
    Options o = options_copy(&f->options);
    if (choice.batch_size != o.batch_size) {
        option_replace_integer(&o.batch_size, choice.batch_size);
        option_replace_integer(&o.grad_accum, step_examples(f) / choice.batch_size);
    }
    if (trains(f))
        resolve_gradient_precision(&o);
    if (choice.checkpoint != o.grad_checkpoint)
        option_replace_text(&o, &o.grad_checkpoint, "true");
    if (choice.offload != o.offload)
        option_replace_text(&o, &o.offload, offload_text(choice.offload).text);
    if (choice.zero != o.zero)
        option_replace_text(&o, &o.zero, path_format("%lld", (long long)choice.zero).text);
    return o;
}

Path fitter_flags(const Fitter *f, Choice choice)
{
    Choice given = given_choice(f);
    Path flags = {""};
    if (choice.batch_size != given.batch_size)
        text_append(flags.text, sizeof flags.text, " --batch-size %lld", (long long)choice.batch_size);
    if (choice.batch_size != given.batch_size && trains(f))
        text_append(flags.text, sizeof flags.text, " --grad-accum %lld",
                    (long long)(step_examples(f) / choice.batch_size));
    if (choice.checkpoint != given.checkpoint)
        text_append(flags.text, sizeof flags.text, " --grad-checkpoint");
    if (choice.offload != given.offload)
        text_append(flags.text, sizeof flags.text, " --offload %s", offload_text(choice.offload).text);
    if (choice.zero != given.zero)
        text_append(flags.text, sizeof flags.text, " --zero %lld", (long long)choice.zero);
    return path_format("%s", flags.text + (flags.text[0] == ' '));
}

static const Candidate *plan_candidate(Fitter *f, Choice choice)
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
    Options o = fitter_options(f, choice);
    CompiledRun *b = NULL;
    if (options_resolve(&o, f->command, f->source, &f->target, NULL) == STATUS_OK &&
        blueprint_create(&o, f->command, &f->workload, f->source, &f->target, &b) == STATUS_OK) {
        candidate->predicted = b->predicted;
        candidate->arena = round_up(b->plan.region_bytes[REGION_ARENA], MAX(f->target.page_bytes, 1));
        candidate->host = b->plan.region_bytes[REGION_HOST];
        candidate->fixed = b->ledger.planned + b->overhead - b->surge - candidate->arena;
        candidate->work = work_of(b, step_examples(f) / choice.batch_size, &f->target);
        candidate->sizes = compiled_sizes(b);
    }
    compiled_free(b);
    options_free(&o);
    return candidate;
}

void fitter_free(Fitter *f)
{
    for (int64_t i = 0; i < f->candidates.count; i++) {
        work_free(&f->candidates.items[i]->work);
        json_decref(f->candidates.items[i]->sizes);
        free(f->candidates.items[i]);
    }
    free(f->candidates.items);
    options_free(&f->options);
}

const Candidate *fitter_as_given(Fitter *f)
{
    return plan_candidate(f, given_choice(f));
}

static bool widens(const Fitter *f, Choice choice)
{
    return trains(f) && widens_gradients(&f->options, step_examples(f) / choice.batch_size);
}

/* The highest stage need not be: it holds whole layers beside its shares. */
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
static bool is_known_too_large(const Fitter *f, Choice choice, const Budget *room)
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
    return arena + fixed > room->budget || host > room->host_budget;
}

bool fitter_fits_as_given(Fitter *f, const Budget *room)
{
    return !is_known_too_large(f, given_choice(f), room) && candidate_fits(fitter_as_given(f), room);
}

/* Whether they show it to be too slow: neither a switch nor a smaller batch saves time. */
static bool is_known_too_slow(const Fitter *f, Choice choice, const Budget *room, double to_beat)
{
    for (int64_t i = 0; i < f->candidates.count; i++) {
        const Candidate *c = f->candidates.items[i];
        if (c->sizes && c->choice.zero == choice.zero && c->choice.batch_size >= choice.batch_size &&
            switches_within(c->choice, choice) && work_seconds(&c->work, room->rates) >= to_beat)
            return true;
    }
    return false;
}

typedef struct {
    const Candidate *candidate;
    double to_beat; /* seconds */
} Best;

static void consider(Fitter *f, Choice choice, const Budget *room, Best *best)
{
    if (is_known_too_large(f, choice, room) ||
        (best->candidate && is_known_too_slow(f, choice, room, best->to_beat)))
        return;
    const Candidate *candidate = plan_candidate(f, choice);
    if (!candidate_fits(candidate, room))
        return;
    double seconds = work_seconds(&candidate->work, room->rates);
    if (!best->candidate || seconds < best->to_beat)
        *best = (Best){candidate, CLEARLY_FASTER * seconds};
}

/* Those that divide a step's examples, largest first. */
static Sizes batch_sizes(const Fitter *f)
{
    Sizes sizes = {0};
    int64_t examples = step_examples(f),
            least = MAX(leanest_choice(f).batch_size, divide_up(examples, MAX_BATCH));
    int64_t most = keeps_batch(f) ? f->options.batch_size : MIN(examples, MAX_BATCH);
    for (int64_t size = most; size >= least; size--)
        if (examples % size == 0)
            ARRAY_PUSH(&sizes, size);
    return sizes;
}

/* Unasked, activations are offloaded only with checkpointing: all of them would pin ten times more. */
static void consider_stage(Fitter *f, int64_t zero, const Budget *room, Best *best)
{
    Choice given = given_choice(f), leanest = leanest_choice(f);
    Sizes sizes = batch_sizes(f);
    given.zero = leanest.zero = zero;
    plan_candidate(f, leanest); /* it rules out the most */
    consider(f, given, room, best);
    /* Checkpointing is the lowest bit, and the three offloads lie above it. */
    for (int switches = 0; switches < 1 << 4; switches++) {
        Choice choice = {0, switches & 1, switches >> 1, zero};
        if (!switches_within(given, choice) || !switches_within(choice, leanest) ||
            (choice.offload & ~given.offload & OFFLOAD_ACTIVATIONS && !choice.checkpoint))
            continue;
        for (int64_t i = 0; i < sizes.count; i++) {
            choice.batch_size = sizes.items[i];
            consider(f, choice, room, best);
        }
    }
    free(sizes.items);
}

/* Or null. */
static const Candidate *fastest_within(Fitter *f, const Budget *room)
{
    Best best = {0};
    for (int64_t zero = ZERO_OFF; zero <= ZERO_WEIGHTS; zero++)
        if (may_take_stage(f, zero))
            consider_stage(f, zero, room, &best);
    return best.candidate;
}

const Candidate *fitter_choose(Fitter *f, const Budget *room)
{
    const Candidate *best = fastest_within(f, room);
    return best ? best : fitter_leanest(f);
}
