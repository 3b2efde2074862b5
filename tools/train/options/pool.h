/* Keeps allocations alive for plain values that borrow them, and frees them together. */
#pragma once

typedef struct Pool Pool;

Pool *pool_create(void);
void pool_free(Pool *pool); /* null is fine */

/* Returns `object`, which pool_free() gives to `release`. */
void *pool_keep(Pool *pool, void *object, void (*release)(void *object));
