/* Language modelling: predict each next token of a text, a completion or a chat's answers. */
#include <math.h>

#include "models/layers/layers.h"
#include "tools/train/tasks/tasks.h"
#include "tools/train/tasks/train_tokens.h"

static Status read_examples(Reader *reader, const Paths *paths, FilePurpose purpose, const Classes *known,
                            Examples *examples)
{
    (void)known;
    return text_read(reader, paths, purpose, (Labelling){LABELS_NONE}, examples);
}

static Status resolve(Settings *s)
{
    if (trains(s) && uses_lora(&s->options) && !s->options.from_scratch)
        DEFAULT(&s->options, train_tokens, "auto");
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
    TRY(sum_losses(loaded, examples, stop, NULL, NULL, e));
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
    .read = read_examples,
    .synthesise = text_synthesise,
    .resolve = resolve,
    .follow_data = train_tokens_reserve,
    .follow_weights = train_tokens_choose,
    .add_loss = language_head,
    .host_bytes = host_bytes,
    .evaluate = evaluate_examples,
};
