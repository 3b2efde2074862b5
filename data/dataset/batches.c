/* A step is a run of consecutive rows of the epoch's order, and a row is one example, or as many as fit when
 * packing. The rows are dealt out batch_size at a time: to each rank in turn, then to the next of the step's
 * micro-batches. */
#include "data/dataset/batches.h"

#include <assert.h>

#include "data/dataset/store.h"
#include "engine/base/random.h"

/* Where a step begins in the order. */
typedef struct {
    int64_t step, epoch, position;
} Position;

typedef struct {
    int32_t number;
    IndexEntry entry;
} StepExample;

typedef struct {
    ARRAY(StepExample) members;
    ARRAY(int64_t) row_starts; /* each row's first member */
} Step;

struct Batches {
    const Dataset *dataset;
    BatchOptions options;
    int64_t examples, rows_per_step;

    Step step;
    bool loaded; /* whether `step` holds the one just before `next` */
    Position start, next;

    /* A batch's arrays, in one allocation that starts with `ids`. */
    int32_t *ids, *labels, *types, *positions, *numbers, *target_rows, *target_ids, *spans;
};

static void step_release(Step *step)
{
    free(step->members.items);
    free(step->row_starts.items);
}

/* The swap-or-not shuffle of Hoang, Morris and Rogaway. Each round pairs every position with its mirror image
 * about a random pivot, and tosses a coin for each pair. Unlike a Feistel network, it works on any count, and
 * is even on the smallest. */
int64_t shuffled_example(uint64_t seed, int64_t epoch, int64_t position, int64_t count)
{
    enum { ROUNDS = 64 };
    uint64_t key = random_fold(random_fold_text(seed, "data order"), epoch);
    for (int round = 0; round < ROUNDS; round++) {
        uint64_t round_key = random_fold(key, round);
        int64_t pivot = (int64_t)(round_key % count);
        int64_t partner = pivot >= position ? pivot - position : pivot - position + count;
        if (random_fold(round_key, MAX(position, partner)) & 1)
            position = partner;
    }
    return position;
}

static Status find_member(const Batches *batches, Position cursor, StepExample *member)
{
    const BatchOptions *options = &batches->options;
    int64_t number = options->shuffle
                         ? shuffled_example(options->seed, cursor.epoch, cursor.position, batches->examples)
                         : cursor.position;
    member->number = (int32_t)number;
    return store_find(batches->dataset, member->number, &member->entry);
}

/* Fills `step` with the one that begins at `cursor`, and on success moves `cursor` to the one after it. */
static Status gather_step(const Batches *batches, Position *cursor, Step *step)
{
    Position at = *cursor;
    int32_t free_tokens = 0; /* in the last row */
    step->members.count = step->row_starts.count = 0;
    for (; at.position < batches->examples; at.position++) {
        StepExample member;
        TRY(find_member(batches, at, &member));
        if (member.entry.tokens > free_tokens) {
            if (step->row_starts.count == batches->rows_per_step)
                break;
            ARRAY_PUSH(&step->row_starts, step->members.count);
            free_tokens = batches->options.seq_len;
        }
        free_tokens = batches->options.pack ? free_tokens - member.entry.tokens : 0;
        ARRAY_PUSH(&step->members, member);
    }
    *cursor = at.position < batches->examples ? (Position){at.step + 1, at.epoch, at.position}
                                              : (Position){at.step + 1, at.epoch + 1, 0};
    return STATUS_OK;
}

static int64_t unpacked_steps_per_epoch(const Batches *batches)
{
    return divide_up(batches->examples, batches->rows_per_step);
}

/* The nearest known position at or before a step. Where a packed step begins depends on all before it. */
static Position known_position(const Batches *batches, int64_t step)
{
    if (batches->options.pack)
        return batches->next.step <= step ? batches->next : (Position){0};
    int64_t per_epoch = unpacked_steps_per_epoch(batches);
    return (Position){step, step / per_epoch, step % per_epoch * batches->rows_per_step};
}

static Status load_step(Batches *batches, int64_t step)
{
    assert(step >= 0);
    if (batches->loaded && batches->next.step == step + 1)
        return STATUS_OK;
    batches->loaded = false;
    batches->next = known_position(batches, step);
    while (batches->next.step <= step) {
        batches->start = batches->next;
        TRY(gather_step(batches, &batches->next, &batches->step));
    }
    batches->loaded = true;
    return STATUS_OK;
}

static BatchSize bound_in_data(const Batches *batches)
{
    BatchOptions options = batches->options;
    DatasetCounts data = dataset_counts(batches->dataset);
    options.seq_len = options.pack ? options.seq_len : data.longest;
    BatchSize bound = batch_bound(&options);
    return (BatchSize){MIN(bound.tokens, data.tokens), MIN(bound.sequences, data.examples * (1 + data.pairs)),
                       MIN(bound.targets, data.targets), data.longest};
}

/* Allocates for the largest step and batch that the dataset can give, so that no step allocates. */
static void reserve(Batches *batches)
{
    BatchSize max = bound_in_data(batches);
    int64_t per_row = batch_bound(&batches->options).sequences / batches->options.batch_size;
    ARRAY_RESERVE(&batches->step.row_starts, batches->rows_per_step);
    ARRAY_RESERVE(&batches->step.members, MIN(batches->rows_per_step * per_row, batches->examples));
    int32_t **arrays[] = {&batches->ids,     &batches->labels,      &batches->types,     &batches->positions,
                          &batches->numbers, &batches->target_rows, &batches->target_ids};
    int32_t *next = host_zeroed(COUNT_OF(arrays) * max.tokens + 2 * max.sequences, sizeof *next);
    for (int i = 0; i < COUNT_OF(arrays); i++, next += max.tokens)
        *arrays[i] = next;
    batches->spans = next;
}

Batches *batches_open(const Dataset *dataset, const BatchOptions *options)
{
    assert(options->batch_size > 0 && options->grad_accum > 0 && options->ranks > 0);
    assert(dataset_counts(dataset).longest <= options->seq_len);
    assert(options->pairs == dataset_counts(dataset).pairs);
    assert(!(options->pack && (options->pairs || store_is_labelled(dataset))));
    Batches *batches = host_zeroed(1, sizeof *batches);
    batches->dataset = dataset;
    batches->options = *options;
    batches->examples = dataset_counts(dataset).examples;
    /* No step has more rows than the dataset has examples, which keeps the product from overflowing. */
    batches->rows_per_step =
        MIN((int64_t)options->batch_size * options->grad_accum, batches->examples) * options->ranks;
    reserve(batches);
    return batches;
}

void batches_close(Batches *batches)
{
    if (!batches)
        return;
    step_release(&batches->step);
    free(batches->ids);
    free(batches);
}

Status batches_count_steps(Batches *batches, int64_t epochs, int64_t *steps)
{
    if (!batches->options.pack) {
        *steps = epochs * unpacked_steps_per_epoch(batches);
        return STATUS_OK;
    }
    Position cursor = {0};
    AUTO(step_release) Step step = {0};
    while (cursor.epoch < epochs)
        TRY(gather_step(batches, &cursor, &step));
    *steps = cursor.step;
    return STATUS_OK;
}

Status batches_step_counts(Batches *batches, int64_t step, StepCounts *counts)
{
    TRY(load_step(batches, step));
    const Step *loaded = &batches->step;
    int64_t rows_per_micro_batch = (int64_t)batches->options.batch_size * batches->options.ranks;
    *counts = (StepCounts){
        .examples = loaded->members.count,
        .micro_batches = (int32_t)divide_up(loaded->row_starts.count, rows_per_micro_batch),
        .filled_batches = (int32_t)divide_up(loaded->row_starts.count, batches->options.batch_size)};
    for (int64_t i = 0; i < loaded->members.count; i++) {
        counts->tokens += loaded->members.items[i].entry.tokens;
        counts->targets += loaded->members.items[i].entry.targets;
    }
    counts->terms = batches->options.pairs ? counts->examples : counts->targets;
    return STATUS_OK;
}

Status batches_examples_before(Batches *batches, int64_t step, int64_t *examples)
{
    TRY(load_step(batches, step));
    *examples = batches->start.epoch * batches->examples + batches->start.position;
    return STATUS_OK;
}

/* A row past the step's last begins, empty, after all its members. */
static int64_t row_start(const Step *step, int64_t row)
{
    return row < step->row_starts.count ? step->row_starts.items[row] : step->members.count;
}

static void append_target(Batches *batches, int32_t row, int32_t id, Batch *batch)
{
    batches->target_rows[batch->targets] = row;
    batches->target_ids[batch->targets++] = id;
}

static void append_sequence(Batches *batches, int32_t tokens, Batch *batch)
{
    batches->spans[2 * batch->sequences] = batch->tokens;
    for (int32_t i = 0; i < tokens; i++)
        batches->positions[batch->tokens++] = i;
    batches->spans[2 * batch->sequences++ + 1] = batch->tokens;
}

static Status append_member(Batches *batches, const StepExample *member, Batch *batch)
{
    int32_t first = batch->tokens, tokens = member->entry.tokens;
    int32_t *labels = batches->labels;
    bool labelled = store_is_labelled(batches->dataset);
    TRY(store_read(batches->dataset, &member->entry, batches->ids + first,
                   labelled ? batches->types + first : labels));
    if (labelled)
        append_target(batches, first, member->entry.label, batch);
    for (int32_t i = 0; i < tokens; i++) {
        batches->numbers[first + i] = member->number;
        if (!labelled && i + 1 < tokens && labels[i + 1] != IGNORED_LABEL)
            append_target(batches, first + i, labels[i + 1], batch);
    }
    if (member->entry.split)
        append_sequence(batches, member->entry.split, batch);
    append_sequence(batches, tokens - member->entry.split, batch);
    return STATUS_OK;
}

/* The first of a rank's rows in a micro-batch. A short one is dealt evenly to as few ranks as can hold it, so
 * that BatchNorm gets no stray image, and rank 0, whose statistics are kept, never has fewer than another. */
static int64_t first_row(const Batches *batches, int32_t micro_batch, int32_t rank)
{
    int64_t size = batches->options.batch_size, full = size * batches->options.ranks;
    int64_t start = micro_batch * full, rows = MIN(batches->step.row_starts.count - start, full);
    int64_t takers = divide_up(rows, size);
    return start + (rank < takers ? divide_up(rank * rows, takers) : rows);
}

Status batches_get(Batches *batches, int64_t step, int32_t micro_batch, int32_t rank, Batch *batch)
{
    const BatchOptions *options = &batches->options;
    assert(micro_batch >= 0 && micro_batch < options->grad_accum && rank >= 0 && rank < options->ranks);
    TRY(load_step(batches, step));
    const StepExample *members = batches->step.members.items;
    int64_t first = row_start(&batches->step, first_row(batches, micro_batch, rank)),
            end = row_start(&batches->step, first_row(batches, micro_batch, rank + 1));

    *batch = (Batch){.ids = batches->ids,
                     .positions = batches->positions,
                     .types = batches->types,
                     .examples = batches->numbers,
                     .spans = batches->spans,
                     .target_rows = batches->target_rows,
                     .target_ids = batches->target_ids};
    for (int64_t i = first; i < end; i++)
        TRY(append_member(batches, &members[i], batch));
    return STATUS_OK;
}

/* A run that is longer than both is planned for its bound, to which it comes close, and is not scanned. */
enum { MAX_SCANNED_ROWS = 1 << 21, MAX_SCANNED_EPOCHS = 16 };

static BatchSize size_of_rows(const Step *step, int64_t first, int64_t end)
{
    BatchSize size = {0};
    for (int64_t i = row_start(step, first); i < row_start(step, end); i++) {
        const IndexEntry *entry = &step->members.items[i].entry;
        size = (BatchSize){size.tokens + entry->tokens, size.sequences + (entry->split ? 2 : 1),
                           size.targets + entry->targets, MAX(size.longest, longest_sequence(entry))};
    }
    return size;
}

Status batches_largest(Batches *batches, int64_t steps, BatchSize *largest)
{
    *largest = bound_in_data(batches);
    if (steps > MAX(MAX_SCANNED_ROWS / batches->rows_per_step,
                    MAX_SCANNED_EPOCHS * unpacked_steps_per_epoch(batches)))
        return STATUS_OK;
    *largest = (BatchSize){0};
    for (int64_t step = 0; step < steps; step++) {
        StepCounts counts;
        TRY(batches_step_counts(batches, step, &counts));
        for (int32_t micro = 0; micro < counts.micro_batches; micro++)
            for (int32_t rank = 0; rank < batches->options.ranks; rank++)
                *largest =
                    batch_size_max(*largest, size_of_rows(&batches->step, first_row(batches, micro, rank),
                                                          first_row(batches, micro, rank + 1)));
    }
    return STATUS_OK;
}

/* A packed example has a target, and so at least two tokens. */
BatchSize batch_bound(const BatchOptions *options)
{
    int64_t rows = (int64_t)options->batch_size * (1 + options->pairs), tokens = rows * options->seq_len;
    return (BatchSize){tokens, rows * (options->pack ? MAX(options->seq_len / 2, 1) : 1), tokens,
                       options->seq_len};
}

BatchSize batch_size_max(BatchSize a, BatchSize b)
{
    return (BatchSize){MAX(a.tokens, b.tokens), MAX(a.sequences, b.sequences), MAX(a.targets, b.targets),
                       MAX(a.longest, b.longest)};
}
