#include "tools/train/stages/workload.h"

#include "tools/job/options/tasks.h"

BatchOptions batch_options(const Options *o)
{
    return (BatchOptions){
        .batch_size = (int32_t)o->batch_size,
        .grad_accum = (int32_t)o->grad_accum,
        .ranks = o->ranks.count,
        .seq_len = (int32_t)MAX(o->seq_len, 1), /* to the data, an image is one token */
        .pack = o->pack,
        .shuffle = o->shuffle,
        .seed = o->seed,
    };
}

static BatchOptions in_file_order(const Options *o, int64_t batch_size)
{
    BatchOptions options = batch_options(o);
    options.batch_size = (int32_t)batch_size;
    options.grad_accum = 1;
    options.shuffle = false;
    return options;
}

static Status walk_batches(const Dataset *dataset, BatchWalk *walk)
{
    Batches *batches = batches_open(dataset, &walk->options);
    int64_t steps = walk->steps;
    Status status = steps ? STATUS_OK : batches_count_steps(batches, walk->epochs, &steps);
    if (status == STATUS_OK)
        status = batches_largest(batches, steps, &walk->largest);
    batches_close(batches);
    return status;
}

/* In all that one job may vary. */
static bool walks_alike(const BatchWalk *a, const BatchWalk *b)
{
    return a->options.batch_size == b->options.batch_size && a->options.grad_accum == b->options.grad_accum &&
           a->options.ranks == b->options.ranks && a->options.seq_len == b->options.seq_len &&
           a->options.pack == b->options.pack && a->options.shuffle == b->options.shuffle &&
           a->options.seed == b->options.seed && a->steps == b->steps && a->epochs == b->epochs;
}

static Status largest_of_run(const Workload *w, BatchWalk walk, BatchSize *largest)
{
    int64_t known = 0;
    while (known < w->walks->count && !walks_alike(&w->walks->items[known], &walk))
        known++;
    if (known == w->walks->count) {
        TRY(walk_batches(w->examples, &walk));
        ARRAY_PUSH(w->walks, walk);
    }
    *largest = w->walks->items[known].largest;
    return STATUS_OK;
}

static Status largest_batch(const Workload *w, const Options *o, bool training, BatchSize *largest)
{
    BatchOptions options = batch_options(o);
    *largest = batch_bound(&options);
    if (!w->examples || o->origin.seq_len == GIVEN)
        return STATUS_OK;
    if (!training)
        return largest_of_run(w, (BatchWalk){in_file_order(o, options.batch_size), .epochs = 1}, largest);
    TRY(largest_of_run(w, (BatchWalk){options, o->steps, o->epochs}, largest));
    BatchWalk rows = {in_file_order(o, 1), .epochs = 1}; /* the least that an evaluation needs */
    if (w->held_out)
        TRY(walk_batches(w->held_out, &rows));
    *largest = batch_size_max(*largest, rows.largest);
    return STATUS_OK;
}

Status workload_capacity(const Workload *w, const Options *o, Command command, const Config *config,
                         BatchSize *capacity)
{
    int32_t length = example_tokens(o, config);
    if (command == COMMAND_GENERATE || o->inference) {
        GenerationSize size =
            o->inference ? (GenerationSize){MIN(length, PROMPT_CHUNK), length} : w->generation;
        *capacity = (BatchSize){size.chunk, 1, 1, size.context};
        return STATUS_OK;
    }
    TRY(largest_batch(w, o, options_train(o, command), capacity));
    if (config_classifies(config))
        capacity->targets = capacity->sequences;
    if (config_task(config) == TASK_IMAGE_CLASSES) {
        capacity->tokens = capacity->sequences * length;
        capacity->longest = length;
    }
    return STATUS_OK;
}

Status evaluation_batches(const Dataset *dataset, const Options *o, BatchSize capacity, BatchOptions *batches)
{
    for (int64_t size = o->batch_size;; size = divide_up(size, 2)) {
        BatchWalk walk = { *batches = in_file_order(o, size), .epochs = 1};
        TRY(walk_batches(dataset, &walk));
        if (size == 1 || batch_size_within(walk.largest, capacity))
            return STATUS_OK;
    }
}
