#include "tools/train/fit/fit.h"

#include <stdlib.h>

int64_t fitter_step_examples(const Fitter *f)
{
    return f->settings.options.batch_size * (trains(&f->settings) ? f->settings.options.grad_accum : 1);
}

static Choice given_choice(const Fitter *f)
{
    const Settings *s = &f->settings;
    const Options *o = &s->options;
    return (Choice){o->batch_size,       recomputed_blocks(s),   o->offload,
                    offloaded_blocks(s), o->offload_dir != NULL, o->zero};
}

/* A --config made from a run's options names them all, so it binds only a --fit that it also holds. */
static bool may_change(const Fitter *f, Origin origin)
{
    const Options *o = &f->settings.options;
    bool bound = origin == GIVEN || (origin == CONFIGURED && o->origin.fit == CONFIGURED && o->fit);
    return f->overrules || !bound;
}

bool fitter_may_take_stage(const Fitter *f, Zero zero)
{
    const Options *o = &f->settings.options;
    if (zero <= o->zero)
        return zero == o->zero;
    return f->settings.ranks.count > 1 && can_shard(&f->settings) && may_change(f, o->origin.zero) &&
           (trains(&f->settings) || zero == ZERO_WEIGHTS);
}

Choice fitter_plainest(const Fitter *f)
{
    Choice choice = given_choice(f);
    choice.on_disk &= choice.offload != 0;
    return choice;
}

static unsigned possible_offloads(const Fitter *f, Choice choice)
{
    const Settings *s = &f->settings;
    if ((s->target.shares_host_memory && !choice.on_disk) || f->keeps_offload ||
        !may_change(f, s->options.origin.offload))
        return 0;
    return (trains(s) ? OFFLOAD_OPTIMIZER : 0) | (f->keeps_weights ? 0 : OFFLOAD_WEIGHTS) |
           (choice.recomputed == s->source.config.layers ? OFFLOAD_ACTIVATIONS : 0) |
           (why_not_offload_embeddings(s) ? 0 : OFFLOAD_EMBEDDINGS);
}

Choice fitter_utmost(const Fitter *f, bool on_disk)
{
    const Settings *s = &f->settings;
    const Options *o = &s->options;
    Choice choice = given_choice(f);
    choice.on_disk = on_disk;
    if (s->goal.mode != MODE_GENERATE && !o->step_in_backward && !trains_batch_norm(s))
        choice.batch_size = 1;
    if (trains(s) && may_change(f, MAX(o->origin.grad_checkpoint, o->origin.checkpoint_layers)))
        choice.recomputed = s->source.config.layers;
    choice.offload |= possible_offloads(f, choice);
    if (choice.offload & BLOCK_OFFLOADS && may_change(f, o->origin.offload_layers))
        choice.offloaded = s->source.config.layers;
    return choice;
}

/* A count of all the blocks is left unsaid, unless it must overrule another. */
static bool needs_count(const Fitter *f, Origin origin, int64_t given, int64_t chosen)
{
    return origin == UNSET ? chosen < f->settings.source.config.layers : chosen != given;
}

static Options options_with(const Fitter *f, Choice choice)
{
    Options o = f->settings.options;
    Choice given = given_choice(f);
    if (choice.batch_size != given.batch_size) {
        CHOOSE(&o, batch_size, choice.batch_size);
        CHOOSE(&o, grad_accum, fitter_step_examples(f) / choice.batch_size);
    }
    if (choice.recomputed && !given.recomputed)
        CHOOSE(&o, grad_checkpoint, true);
    if (choice.recomputed && needs_count(f, o.origin.checkpoint_layers, given.recomputed, choice.recomputed))
        CHOOSE(&o, checkpoint_layers, choice.recomputed);
    if (choice.offload != given.offload)
        CHOOSE(&o, offload, choice.offload);
    if (choice.offload & BLOCK_OFFLOADS &&
        needs_count(f, o.origin.offload_layers, given.offloaded, choice.offloaded))
        CHOOSE(&o, offload_layers, choice.offloaded);
    if (!choice.on_disk)
        CLEAR(&o, offload_dir);
    if (choice.zero != given.zero)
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
    static const char *const names[] = {
        "batch-size",     "grad-accum", "grad-checkpoint", "checkpoint-layers", "offload",
        "offload-layers", "zero"};
    const Options *given = &f->settings.options;
    Options o = options_with(f, choice);
    if (!trains(&f->settings))
        o.grad_accum = given->grad_accum;
    Path flags = {""};
    for (int i = 0; i < COUNT_OF(names); i++) {
        const OptionInfo *info = option_named(names[i]);
        Path value = option_text(&o, info);
        if (!text_equal(value.text, option_text(given, info).text))
            text_append(flags.text, sizeof flags.text, info->type == TYPE_SWITCH ? " --%s" : " --%s %s",
                        names[i], value.text);
    }
    return path_format("%s", flags.text + (flags.text[0] == ' '));
}

static bool is_same_choice(Choice a, Choice b)
{
    return a.batch_size == b.batch_size && a.recomputed == b.recomputed && a.offload == b.offload &&
           a.offloaded == b.offloaded && a.on_disk == b.on_disk && a.zero == b.zero;
}

static Candidate *plan_candidate(Fitter *f, Choice choice)
{
    for (int64_t i = 0; i < f->candidates.count; i++)
        if (is_same_choice(f->candidates.items[i]->choice, choice))
            return f->candidates.items[i];
    Candidate *candidate = host_zeroed(1, sizeof *candidate);
    *candidate = (Candidate){choice, INT64_MAX};
    ARRAY_PUSH(&f->candidates, candidate); /* NOLINT(bugprone-sizeof-expression): an array of pointers */
    Settings settings;
    CompiledRun *run = NULL;
    if (fitter_settings(f, choice, &settings) == STATUS_OK &&
        compile_for_sizes(&settings, &run) == STATUS_OK) {
        candidate->predicted = run->predicted;
        candidate->arena = run->plan.region_bytes[REGION_ARENA];
        candidate->host = run->plan.region_bytes[REGION_HOST];
        candidate->disk = run->plan.region_bytes[REGION_DISK];
        candidate->cost = step_cost_create(run);
        candidate->sizes = compiled_sizes(run);
    }
    compiled_free(run);
    return candidate;
}

const Candidate *fitter_plan(Fitter *f, Choice choice)
{
    return plan_candidate(f, choice);
}

const RunCost *fitter_run_cost(Fitter *f, Choice choice)
{
    RunCost *cost = &plan_candidate(f, choice)->run;
    Settings settings;
    CompiledRun *run = NULL;
    if (!cost->steps && f->settings.workload.examples && fitter_settings(f, choice, &settings) == STATUS_OK &&
        compile_for_sizes(&settings, &run) == STATUS_OK)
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
