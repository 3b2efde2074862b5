/* Direct preference optimisation (Rafailov et al., 2023): make each pair's chosen answer likelier than its
 * rejected one, by more than a reference model does. */
#include <math.h>

#include "models/layers/layers.h"
#include "tools/train/tasks/language.h"
#include "tools/train/tasks/tasks.h"
#include "tools/train/tasks/train_tokens.h"

#define USUAL_BETA 0.1

/* tools/bench/preferences.py compares rates. */
#define LORA_RATE 5e-5
#define FULL_RATE 2e-6

static Status synthesise(const Settings *s, int64_t count, Examples *examples)
{
    return dataset_synthetic_pairs(count, (int32_t)s->options.seq_len, s->source.config.vocabulary,
                                   s->options.seed, &examples->dataset);
}

/* The reference has no dropout, so any in training would be noise in every reward. */
static Status resolve(Settings *s)
{
    Options *o = &s->options;
    if (o->pack)
        return FAIL_USAGE("--pack joins examples into rows, and DPO's batches count pairs; leave it out: no "
                          "batch has padding anyway");
    language_defaults(s);
    DEFAULT(o, objective, OBJECTIVE_DPO);
    DEFAULT(o, dpo_beta, USUAL_BETA);
    if (!trains(s))
        return STATUS_OK;
    DEFAULT(o, dropout, 0);
    if (o->origin.lora_dropout == DEFAULTED)
        o->lora_dropout = 0;
    if (o->origin.lr == DEFAULTED && !o->from_scratch)
        o->lr = default_rate(s, uses_lora(o) ? LORA_RATE : FULL_RATE);
    return STATUS_OK;
}

static int64_t reference_bytes(const Dataset *dataset)
{
    return dataset ? dataset_counts(dataset).examples * 2 * (int64_t)sizeof(float) : 0;
}

static int64_t host_bytes(const Settings *s)
{
    return reference_bytes(s->workload.examples) + reference_bytes(s->workload.held_out);
}

/* `pairs` is what the totals are still to be divided by. */
static json_t *rewards(const double *totals, double pairs)
{
    double chosen = totals[TOTAL_CHOSEN_REWARD] / pairs, rejected = totals[TOTAL_REJECTED_REWARD] / pairs;
    return json_pack("{s:o, s:o, s:o, s:o}", "reward_accuracy", json_finite(totals[TOTAL_WINS] / pairs),
                     "reward_margin", json_finite(chosen - rejected), "reward_chosen", json_finite(chosen),
                     "reward_rejected", json_finite(rejected));
}

/* The totals are means, rounded to fp32, but the wins are a count. */
static json_t *step_scores(const double *totals, int64_t pairs)
{
    json_t *scores = rewards(totals, 1);
    double wins = round(totals[TOTAL_WINS] * (double)pairs);
    json_object_set_new(scores, "reward_accuracy", json_finite(wins / (double)pairs));
    return scores;
}

static Status evaluate_pairs(const LoadedRun *loaded, const Examples *examples, StopQuery stop, Evaluation *e)
{
    double totals[TOTAL_COUNT];
    TRY(sum_totals(loaded, examples, stop, totals, e));
    e->scores = rewards(totals, (double)e->targets);
    json_object_set_new(e->scores, "token_accuracy",
                        json_finite(totals[TOTAL_HITS] / totals[TOTAL_CHOSEN_TARGETS]));
    e->totals = json_pack("{s:I}", "examples", (json_int_t)e->targets);
    return STATUS_OK;
}

const Task PREFERENCE_TASK = {
    .name = "preference",
    .description = "is a language model",
    .hub_tag = "text-generation",
    .features = HAS_TEXT | HAS_GENERATION | HAS_PAIRS,
    .usual_method = METHOD_LORA,
    .token_unit = "tokens",
    .has_held_out = text_has_held_out,
    .read = language_read,
    .synthesise = synthesise,
    .resolve = resolve,
    .follow_data = train_tokens_reserve,
    .follow_weights = train_tokens_choose,
    .add_loss = preference_head,
    .host_bytes = host_bytes,
    .step_scores = step_scores,
    .evaluate = evaluate_pairs,
};
