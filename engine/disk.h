/* The disk region: one nameless file, which a worker thread reads and writes in the order asked. It goes past
 * the page cache, so the run's memory is what its plan says. The first failure is kept, and ends all work. */
#pragma once

#include <stdbool.h>

#include "engine/base/status.h"
#include "engine/base/util.h"

#define DISK_BLOCK (4 * KIB) /* what direct reads and writes are aligned to */
#define DISK_BUFFER_BYTES (4 * MIB)

typedef struct Disk Disk;

typedef struct {
    void *memory;
    int64_t offset, size; /* in the file, with any alignment */
    bool writes;
} DiskTransfer;

/* Reserves `bytes` of zeros in `folder`. It borrows `buffer`, of DISK_BUFFER_BYTES. Call disk_close()
 * whatever this returns. */
Status disk_open(const char *folder, int64_t bytes, void *buffer, Disk **disk);
void disk_close(Disk *disk); /* null is fine */

/* Queues a transfer. Its memory is in use until the wait for the number that this returns, or a later one. */
int64_t disk_start(Disk *disk, DiskTransfer transfer);
Status disk_wait(Disk *disk, int64_t number); /* fails if any transfer so far has */

/* What the file system says that the file takes. */
int64_t disk_used_bytes(const Disk *disk);
