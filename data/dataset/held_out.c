/* Held-out examples: taking them from a dataset, and finding those that training has too. */

#include "data/dataset/store.h"
#include "engine/base/random.h"

/* One class's part in a split. A language model's examples are all of one class. */
typedef struct {
    int64_t place; /* of its next example, if all were sorted by class */
    int64_t left;  /* its examples that are still to come */
    int64_t due;   /* how many of those a random split holds out */
} Share;

typedef struct {
    SplitRows rows;
    int64_t count, held_count;
    Share *shares;
    Dataset *rest, *held;
} Split;

/* A random split shares out all but one example of each class, which so stays in training. */
static Status share_out(const Dataset *dataset, int32_t classes, const Split *s)
{
    int64_t spare = 0;
    for (int32_t number = 0; number < s->count; number++) {
        IndexEntry entry;
        TRY(store_find(dataset, number, &entry));
        spare += s->shares[entry.label].left++ > 0;
    }
    if (spare == 0)
        return FAIL(classes > 1 ? "each class has one example, which training needs"
                                : "one example cannot be split");
    int64_t held = MIN(s->held_count, spare), place = 0, spare_so_far = 0, given = 0;
    for (Share *share = s->shares; share < s->shares + classes; share++) {
        share->place = place;
        place += share->left;
        spare_so_far += MAX(share->left - 1, 0);
        share->due = (spare_so_far * held + spare / 2) / spare - given;
        given += share->due;
    }
    return STATUS_OK;
}

/* Even spacing is in the order of classes, or one that comes at a steady beat could be held out whole. The
 * random choice is Knuth's selection sampling, and the same in every run, so that their losses compare. */
static Status deal(void *context, Example example)
{
    const Split *s = context;
    Share *share = &s->shares[example.label];
    int64_t place = share->place++;
    uint64_t draw = random_fold(random_fold_text(0, "held-out rows"), place);
    bool is_held = s->rows == SPLIT_EVEN
                       ? (place + 1) * s->held_count / s->count > place * s->held_count / s->count
                       : (int64_t)(draw % share->left) < share->due;
    share->left--;
    share->due -= is_held;
    return store_add(is_held ? s->held : s->rest, example);
}

Status dataset_split(const Dataset *dataset, int64_t held_count, SplitRows rows, Dataset **rest,
                     Dataset **held)
{
    TRY(store_create_alike(dataset, rest));
    TRY(store_create_alike(dataset, held));
    int32_t classes = dataset_classes(dataset) ? classes_count(dataset_classes(dataset)) : 1;
    AUTO_FREE Share *shares = host_zeroed(classes, sizeof *shares);
    Split split = {rows, dataset_counts(dataset).examples, held_count, shares, *rest, *held};
    TRY(share_out(dataset, classes, &split));
    TRY(store_each(dataset, deal, &split));
    TRY(store_finish(*held, (DatasetCounts){0}));
    return store_finish(*rest, dataset_counts(dataset));
}

/* ---- Duplicates ---- */

#define FOUND 1u /* a hash's lowest bit, set once training has been seen to hold it */

typedef ARRAY(uint64_t) Hashes;

static uint64_t hash_of(Example example)
{
    uint64_t hash = 0;
    for (int32_t i = 0; i < example.tokens; i++)
        hash = random_fold(hash, example.ids[i]);
    return hash & ~(uint64_t)FOUND;
}

static int compare_hashes(const void *a, const void *b)
{
    uint64_t x = *(const uint64_t *)a | FOUND, y = *(const uint64_t *)b | FOUND;
    return (x > y) - (x < y);
}

static Status keep_hash(void *context, Example example)
{
    Hashes *hashes = context;
    if (hashes->count < DUPLICATES_CHECKED)
        ARRAY_PUSH(hashes, hash_of(example));
    return STATUS_OK;
}

static Status mark_hash(void *context, Example example)
{
    const Hashes *hashes = context;
    uint64_t hash = hash_of(example), *end = hashes->items + hashes->count;
    uint64_t *found = bsearch(&hash, hashes->items, hashes->count, sizeof hash, compare_hashes);
    while (found && found > hashes->items && found[-1] == hash)
        found--;
    while (found && found < end && *found == hash)
        *found++ |= FOUND;
    return STATUS_OK;
}

Status dataset_count_duplicates(const Dataset *training, const Dataset *held, int64_t *duplicates)
{
    AUTO_FREE Hashes hashes = {0};
    ARRAY_RESERVE(&hashes, MIN(dataset_counts(held).examples, DUPLICATES_CHECKED));
    TRY(store_each(held, keep_hash, &hashes));
    qsort(hashes.items, hashes.count, sizeof *hashes.items, compare_hashes);
    TRY(store_each(training, mark_hash, &hashes));
    *duplicates = 0;
    for (int64_t i = 0; i < hashes.count; i++)
        *duplicates += (int64_t)(hashes.items[i] & FOUND);
    return STATUS_OK;
}
