#include "optim/update.h"

#include <assert.h>
#include <stdlib.h>

#include "engine/passes/passes.h"
#include "optim/reduce.h"

static void update_group(void *updater, const Cursor *at, const Group *group)
{
    append_squared_norm(updater, at, group->members);
    append_updates(updater, at, group->members);
}

/* After each layer's backward pass, updates the parameters that nothing after it uses. */
static void update_in_backward(Graph *graph, Program *program, Updater *updater, TrainedList all)
{
    Groups layers = find_groups(graph, program, all, 0);
    make_gradients_transient(graph, program, layers);
    after_each_group(graph, program, layers, update_group, updater);
    groups_free(layers);
}

Tensor add_updates(Graph *graph, Training training, const Optimizer *optimizer)
{
    assert(graph->ranks.count > 1 || optimizer->zero == ZERO_OFF);
    TrainedList all = {0};
    for (Tensor t = 1; t < graph->tensors.count; t++)
        if (graph_tensor(graph, t)->gradient != NO_TENSOR)
            ARRAY_PUSH(&all, declare_state(graph, t, optimizer));
    Updater updater = updater_create(graph, all, training.scalars, optimizer);
    if (graph->ranks.count > 1)
        add_reduced_updates(graph, training, &updater, all);
    else if (optimizer->in_backward)
        update_in_backward(graph, training.step, &updater, all);
    else
        update_group(&updater, &(Cursor){graph, training.step, NO_LAYER, PHASE_UPDATE}, &(Group){all});
    if (optimizer->offloaded)
        stage_updates(graph, training.step);
    free(all.items);
    return updater.squared_norm;
}
