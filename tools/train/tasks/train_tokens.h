/* --train-tokens: rows of the embeddings and of the head that a run trains beside LoRA. */
#pragma once

#include "tools/train/stages/task.h"

/* A Task's follow_data(): gives the adapter the tokens that were named, or under `auto` a stand-in for each
 * of the tokenizer's added tokens, up to a limit. It reads no weights. */
Status train_tokens_reserve(Settings *settings, const Data *data, TextTools *text);

/* A Task's follow_weights(): under `auto`, chooses the added and the stop tokens that the data has and the
 * model never learned. It warns of any such token that is not trained. */
Status train_tokens_choose(const CompiledRun *compiled, const Data *data, const WeightFiles *base,
                           TextTools *text, Settings *revised, bool *changed);
