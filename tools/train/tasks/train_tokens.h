/* --train-tokens: rows of the embeddings and of the head that a run trains beside LoRA. */
#pragma once

#include "tools/train/setup.h"

/* Before planning: gives the job's adapter the tokens that were named, or under `auto` a stand-in for each of
 * the tokenizer's added tokens, up to a limit. It reads no weights. */
Status train_tokens_reserve(Job *job);

/* Between planning and loading, once the base's weights are checked: under `auto`, chooses the added and the
 * stop tokens that `data` has and the model never learned. It warns of any such token that is not trained. */
Status train_tokens_choose(Job *job, const Dataset *data);
