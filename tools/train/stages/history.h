/* What a run remembers of its scheduled evaluations. Every rank has the same. */
#pragma once

#include "models/fields.h"
#include "tools/train/stages/evaluate.h"

/* Starts zeroed. An evaluation that has not been made has no targets. */
typedef struct {
    Evaluation before; /* of step 0, without its details */
    Evaluation best;   /* the first with the lowest finite loss, after step 0 */
    int64_t best_step; /* or 0 */
    int64_t since_best;
} History;

void history_add(History *history, int64_t step, const Evaluation *evaluation);
void history_free(History *history);

bool beats_best(const History *history, double loss);

/* Adds "eval_loss_before" and its like, if step 0 was evaluated. */
void history_log_before(const History *history, json_t *object);

/* A new object for a checkpoint, and back. What is read borrows from the fields, and a copy does not. */
json_t *history_json(const History *history);
History history_read(Fields fields, int64_t last_step);
History history_copy(const History *history);
