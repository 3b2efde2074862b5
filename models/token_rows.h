/* Rows of the embeddings and of the head that an adapter replaces, as a small parameter of their own.
 *
 * The frozen table gets zeros in their place, so adding a row is replacing it. The embeddings add a second
 * lookup. The head takes them as LoRA's A, with a fixed B that has a single one in each column. So tables may
 * be sharded or offloaded, and a step writes nothing into them. */
#pragma once

#include "engine/executor.h"
#include "models/builder.h"
#include "models/stored.h"

/* Declares the table's rows, [tokens, hidden], and the tensor that places them; or gives NO_TENSOR. */
Tensor declare_token_rows(Builder *b, TokenTable table);

/* After the weights of the base and of the adapter. New rows start from the table's, unless `base` is null.
 */
Status token_rows_load(const Model *model, Executor *executor, const WeightFiles *base);
