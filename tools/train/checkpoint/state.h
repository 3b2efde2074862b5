/* The tensors that training changes, other than the parameters, in a safetensors file: each whole and under
 * its own name, wherever it lies. They pass through one small host buffer. */
#pragma once

#include "engine/executor.h"

int64_t state_bytes(const Graph *graph);
Status state_save(const Graph *graph, Executor *executor, const char *path);

/* Fails, naming it, if a tensor that training changes is not finite. That covers the parameters too. */
Status state_check_finite(const Graph *graph, Executor *executor);

/* The file must hold exactly the graph's state. */
Status state_load(const Graph *graph, Executor *executor, const char *path);
