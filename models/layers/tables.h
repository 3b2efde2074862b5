/* What an adapter does to a model's two tables of tokens, beside LoRA: it may hold one whole, perhaps with
 * more rows, or replace the rows of some tokens (PEFT's "trainable_token_indices"). */
#pragma once

#include "models/layers/lora.h"

/* The module's name, or null where the model has no such table. */
const char *table_module(const Config *config, TokenTable table);

/* The table whose replaced rows apply to this one: the embeddings, for a tied head. */
TokenTable table_owning_rows(const Config *config, TokenTable table);

/* Finds the tables and rows of an adapter that was read, and gives the base's `config` its vocabulary. It
 * unties the head if the adapter replaces only one side of it. */
Status tables_read(Lora *lora, Config *config);

/* Fails if training would leave a file that PEFT reads otherwise. */
Status tables_check_trainable(const Lora *lora);

/* Whether rows of the table can be trained: PEFT cannot combine them with LoRA on it, or with training all of
 * it. A tied head follows the embeddings, and has no rows of its own. */
bool table_takes_rows(const Lora *lora, const Config *config, TokenTable table);

/* Whether a tensor is one of the adapter's copies of the table, under any name that PEFT gives them. */
bool is_copy_of_table(const Config *config, TokenTable table, const char *name);

Name table_rows_name(const Config *config, TokenTable table);

/* The value of "trainable_token_indices", or null. */
json_t *table_rows_json(const Lora *lora, const Config *config);
