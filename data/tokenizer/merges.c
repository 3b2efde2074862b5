#include "data/tokenizer/merges.h"

/* The slot that holds the pair's rank, or the empty one where it belongs. */
static int32_t *find_slot(const Merges *merges, int32_t left, int32_t right)
{
    for (uint32_t at = hash_slot(hash_next(hash_next(merges->ranks.seed, left), right));; at++) {
        int32_t *slot = &merges->ranks.slots[at & merges->ranks.mask];
        if (*slot == NO_RANK ||
            (merges->by_rank[*slot].left == left && merges->by_rank[*slot].right == right))
            return slot;
    }
}

/* A merge is ["left", "right"], or "left right" in older files. */
static bool read_halves(const json_t *merge, Span *left, Span *right)
{
    if (json_is_string(merge)) {
        Span text = span_of_json(merge);
        const char *space = memchr(text.bytes, ' ', text.size);
        if (!space)
            return false;
        *left = span_slice(text, 0, space - text.bytes);
        *right = span_slice(text, left->size + 1, text.size);
    } else {
        *left = span_of_json(json_array_get(merge, 0));
        *right = span_of_json(json_array_get(merge, 1));
    }
    return left->size > 0 && right->size > 0 && json_array_size(merge) <= 2;
}

static Status add(Merges *merges, int32_t rank, const json_t *item, const Vocabulary *vocabulary,
                  SpanBuffer *joined)
{
    if (json_is_string(item) && text_starts_with(json_string_value(item), "#version"))
        return STATUS_OK; /* the first line of a merges.txt */
    Span left, right;
    if (!read_halves(item, &left, &right))
        return FAIL("merge %d is not a pair of tokens; " REMEDY_DAMAGED, rank + 1);
    joined->count = 0;
    span_append(joined, left);
    span_append(joined, right);
    Merge merge = {vocabulary_find(vocabulary, left), vocabulary_find(vocabulary, right),
                   vocabulary_find(vocabulary, SPAN_OF_BUFFER(*joined))};
    if (merge.left == NO_TOKEN || merge.right == NO_TOKEN || merge.merged == NO_TOKEN)
        return FAIL("merge %d, of \"%.*s\" and \"%.*s\", needs a token that \"vocab\" lacks; " REMEDY_DAMAGED,
                    rank + 1, (int)left.size, left.bytes, (int)right.size, right.bytes);
    merges->by_rank[rank] = merge;
    *find_slot(merges, merge.left, merge.right) = rank;
    merges->joins[(uint8_t)left.bytes[left.size - 1]][(uint8_t)right.bytes[0]] = true;
    return STATUS_OK;
}

Status merges_read(Merges *merges, const json_t *list, const Vocabulary *vocabulary)
{
    if (!json_is_array(list))
        return FAIL("the model has no list of \"merges\"; " REMEDY_DAMAGED);
    merges->count = (int32_t)json_array_size(list);
    merges->by_rank = host_zeroed(merges->count, sizeof *merges->by_rank);
    merges->ranks = hash_table_new(merges->count);
    AUTO_FREE SpanBuffer joined = {0};
    for (int32_t rank = 0; rank < merges->count; rank++)
        TRY(add(merges, rank, json_array_get(list, rank), vocabulary, &joined));
    return STATUS_OK;
}

void merges_free(Merges *merges)
{
    free(merges->by_rank);
    free(merges->ranks.slots);
}

int32_t merges_rank(const Merges *merges, int32_t left, int32_t right)
{
    return *find_slot(merges, left, right);
}

/* ---- Merging ---- */

#define NO_SYMBOL (-1)

/* A link in the list of the row's tokens. */
struct MergerSymbol {
    int32_t id;
    int32_t previous, next;
    int32_t rank; /* of its merge with the next; a queued merge of another rank is out of date */
};

/* The queue is a binary heap of merges, each a rank above a position, so that the least is due first. */
static void queue_push(Merger *merger, int32_t rank, int32_t position)
{
    uint64_t entry = (uint64_t)rank << 32 | (uint32_t)position;
    ARRAY_PUSH(&merger->queue, entry);
    uint64_t *heap = merger->queue.items;
    int64_t at = merger->queue.count - 1;
    for (; at > 0 && heap[(at - 1) / 2] > entry; at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = entry;
}

static void queue_pop(Merger *merger, int32_t *rank, int32_t *position)
{
    uint64_t *heap = merger->queue.items;
    *rank = (int32_t)(heap[0] >> 32);
    *position = (int32_t)(uint32_t)heap[0];
    int64_t count = --merger->queue.count, at = 0;
    uint64_t last = heap[count];
    for (int64_t child = 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && heap[child + 1] < heap[child];
        if (last <= heap[child])
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
}

/* Queues the merge of the symbol at `position` with its next, if there is one. */
static void consider(Merger *merger, const Merges *merges, int32_t position)
{
    MergerSymbol *symbols = merger->symbols.items, *left = &symbols[position];
    left->rank = left->next == NO_SYMBOL ? NO_RANK : merges_rank(merges, left->id, symbols[left->next].id);
    if (left->rank != NO_RANK)
        queue_push(merger, left->rank, position);
}

static void merge_with_next(Merger *merger, const Merges *merges, int32_t position)
{
    MergerSymbol *symbols = merger->symbols.items, *left = &symbols[position], *right = &symbols[left->next];
    left->id = merges->by_rank[left->rank].merged;
    left->next = right->next;
    right->rank = NO_RANK;
    if (left->next != NO_SYMBOL)
        symbols[left->next].previous = position;
    if (left->previous != NO_SYMBOL)
        consider(merger, merges, left->previous);
    consider(merger, merges, position);
}

void merger_add(Merger *merger, int32_t id)
{
    int32_t position = (int32_t)merger->symbols.count;
    ARRAY_PUSH(&merger->symbols, (MergerSymbol){id, position - 1, position + 1, NO_RANK});
}

void merger_flush(Merger *merger, const Merges *merges, Offsets positions, TokenIds *ids)
{
    MergerSymbol *symbols = merger->symbols.items;
    int32_t count = (int32_t)merger->symbols.count;
    if (count == 0)
        return;
    symbols[count - 1].next = NO_SYMBOL;
    for (int32_t position = 0; position < count - 1; position++)
        consider(merger, merges, position);
    while (merger->queue.count > 0) {
        int32_t rank, position;
        queue_pop(merger, &rank, &position);
        if (symbols[position].rank == rank)
            merge_with_next(merger, merges, position);
    }
    for (int32_t position = 0; position != NO_SYMBOL; position = symbols[position].next) {
        int32_t next = symbols[position].next;
        offsets_settle(&positions, next == NO_SYMBOL ? count : next, ids->count);
        ARRAY_PUSH(ids, symbols[position].id);
    }
    merger->symbols.count = 0;
}

void merger_free(Merger *merger)
{
    free(merger->symbols.items);
    free(merger->queue.items);
}
