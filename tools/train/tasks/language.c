/* Language modelling: predict each next token of a text, a completion or a chat's answers. */
#include "tools/train/tasks/language.h"

#include <math.h>

#include "models/layers/layers.h"
#include "tools/train/tasks/tasks.h"
#include "tools/train/tasks/train_tokens.h"

Status language_read(Reader *reader, const Paths *paths, FilePurpose purpose, const Classes *known,
                     Examples *examples)
{
    (void)known;
    return text_read(reader, paths, purpose, (Labelling){LABELS_NONE}, examples);
}

void language_defaults(Settings *s)
{
    if (trains(s) && uses_lora(&s->options) && !s->options.from_scratch)
        DEFAULT(&s->options, train_tokens, "auto");
}

static Status resolve(Settings *s)
{
    Options *o = &s->options;
    language_defaults(s);
    DEFAULT(o, objective, OBJECTIVE_SFT);
    if (o->objective == OBJECTIVE_SFT && (o->origin.dpo_beta == GIVEN || o->reference))
        report_note(s->reporter, "--%s does nothing with --objective sft",
                    o->reference ? "reference" : "dpo-beta");
    CLEAR(o, dpo_beta);
    return STATUS_OK;
}

/* Only generation keeps the tokenizer. */
static int64_t host_bytes(const Settings *s)
{
    return s->goal.mode == MODE_GENERATE ? s->workload.tokenizer.kept : 0;
}

static Status evaluate_examples(const LoadedRun *loaded, const Examples *examples, StopQuery stop,
                                Evaluation *e)
{
    double totals[TOTAL_COUNT];
    TRY(sum_totals(loaded, examples, stop, totals, e));
    e->scores = json_pack("{s:o}", "token_accuracy", json_finite(totals[TOTAL_HITS] / (double)e->targets));
    e->totals =
        json_pack("{s:o, s:I}", "perplexity", json_finite(exp(e->loss)), "tokens", (json_int_t)e->targets);
    return STATUS_OK;
}

const Task LANGUAGE_TASK = {
    .name = "language",
    .description = "is a language model",
    .hub_tag = "text-generation",
    .features = HAS_TEXT | HAS_GENERATION,
    .usual_method = METHOD_LORA,
    .token_unit = "tokens",
    .has_held_out = text_has_held_out,
    .read = language_read,
    .synthesise = text_synthesise,
    .resolve = resolve,
    .follow_data = train_tokens_reserve,
    .follow_weights = train_tokens_choose,
    .add_loss = language_head,
    .host_bytes = host_bytes,
    .evaluate = evaluate_examples,
};
