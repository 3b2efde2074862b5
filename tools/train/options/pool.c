#include "tools/train/options/pool.h"

#include <stdlib.h>

#include "engine/base/util.h"

typedef struct {
    void *object;
    void (*release)(void *object);
} Kept;

struct Pool {
    ARRAY(Kept) kept;
};

Pool *pool_create(void)
{
    return host_zeroed(1, sizeof(Pool));
}

void pool_free(Pool *pool)
{
    if (!pool)
        return;
    for (int64_t i = 0; i < pool->kept.count; i++)
        pool->kept.items[i].release(pool->kept.items[i].object);
    free(pool->kept.items);
    free(pool);
}

void *pool_keep(Pool *pool, void *object, void (*release)(void *object))
{
    ARRAY_PUSH(&pool->kept, (Kept){object, release});
    return object;
}
