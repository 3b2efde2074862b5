#include "engine/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define WINDOW (DISK_BUFFER_BYTES - 2 * DISK_BLOCK) /* which leaves room to align it, and a spare block */
#define QUEUE_LENGTH 256
#define FILE_ENDED (-1) /* among the values of errno */

struct Disk {
    char *folder;
    int file;
    int64_t size; /* with a last block that is never written */

    /* The worker's own. Consecutive writes gather in the window, which starts at the block of `unwritten`. */
    char *window;
    int64_t unwritten, unwritten_end;

    pthread_t worker;
    bool working, closing;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    DiskTransfer queue[QUEUE_LENGTH];
    int64_t started, finished;
    int error;
};

static int64_t block_start(int64_t offset)
{
    return offset / DISK_BLOCK * DISK_BLOCK;
}

/* Moves whole blocks. Like the next five, it returns 0 or an error's number. */
static int move_blocks(const Disk *d, bool writes, char *memory, int64_t offset, int64_t size)
{
    for (int64_t done = 0, moved; done < size; done += moved) {
        moved = writes ? pwrite(d->file, memory + done, size - done, offset + done)
                       : pread(d->file, memory + done, size - done, offset + done);
        if (moved <= 0)
            return moved < 0 ? errno : FILE_ENDED;
    }
    return 0;
}

static int flush(Disk *d)
{
    if (d->unwritten == d->unwritten_end)
        return 0;
    int64_t start = block_start(d->unwritten), last = block_start(d->unwritten_end);
    int64_t used = d->unwritten_end - last, end = round_up(d->unwritten_end, DISK_BLOCK);
    d->unwritten = d->unwritten_end;
    char *spare = d->window + WINDOW;
    int error = used ? move_blocks(d, false, spare, last, DISK_BLOCK) : 0;
    if (used)
        memcpy(d->window + (last - start) + used, spare + used, DISK_BLOCK - used);
    return error ? error : move_blocks(d, true, d->window, start, end - start);
}

static int write_part(Disk *d, DiskTransfer *t)
{
    int error = 0;
    if (d->unwritten == d->unwritten_end || t->offset != d->unwritten_end ||
        t->offset == block_start(d->unwritten) + WINDOW) {
        error = flush(d);
        d->unwritten = d->unwritten_end = t->offset;
        if (!error && t->offset % DISK_BLOCK)
            error = move_blocks(d, false, d->window, block_start(t->offset), DISK_BLOCK);
    }
    int64_t at = t->offset - block_start(d->unwritten);
    t->size = MIN(t->size, WINDOW - at);
    memcpy(d->window + at, t->memory, t->size);
    d->unwritten_end += t->size;
    return error;
}

static int read_part(Disk *d, DiskTransfer *t)
{
    int64_t at = t->offset % DISK_BLOCK;
    t->size = MIN(t->size, WINDOW - at);
    int error = flush(d);
    if (!error)
        error = move_blocks(d, false, d->window, t->offset - at, round_up(at + t->size, DISK_BLOCK));
    memcpy(t->memory, d->window + at, t->size);
    return error;
}

/* A write past a cut makes the file longer again, with zeros that read well. But none restores its size. */
static int check_size(const Disk *d)
{
    struct stat file;
    return fstat(d->file, &file) != 0 ? errno : file.st_size < d->size ? FILE_ENDED : 0;
}

static int carry_out(Disk *d, DiskTransfer t)
{
    int error = 0;
    for (int64_t done = 0; !error && done < t.size;) {
        DiskTransfer part = {(char *)t.memory + done, t.offset + done, t.size - done};
        error = (t.writes ? write_part : read_part)(d, &part); /* each shortens it to what it has moved */
        done += part.size;
    }
    return error ? error : check_size(d);
}

static void *work(void *disk)
{
    Disk *d = disk;
    pthread_mutex_lock(&d->lock);
    while (!d->closing) {
        if (d->finished == d->started) {
            pthread_cond_wait(&d->changed, &d->lock);
            continue;
        }
        DiskTransfer next = d->queue[d->finished % QUEUE_LENGTH];
        int error = d->error;
        pthread_mutex_unlock(&d->lock);
        error = error ? error : carry_out(d, next);
        pthread_mutex_lock(&d->lock);
        d->error = error;
        d->finished++;
        pthread_cond_broadcast(&d->changed);
    }
    pthread_mutex_unlock(&d->lock);
    return NULL;
}

/* The file loses its name while it is still empty, so its space is freed however the process ends. */
static int create_file(Disk *d)
{
    char *path = text_format("%s/.heft-offload-XXXXXX", d->folder);
    d->file = mkostemp(path, O_CLOEXEC);
    int error = d->file < 0 || unlink(path) != 0 ? errno : 0;
    free(path);
    if (!error)
        error = posix_fallocate(d->file, 0, d->size);
    if (!error) /* a file system that refuses this gives the same bytes */
        (void)fcntl(d->file, F_SETFL, O_DIRECT);
    return error;
}

Status disk_open(const char *folder, int64_t bytes, void *buffer, Disk **disk)
{
    Disk *d = *disk = host_zeroed(1, sizeof *d);
    d->folder = text_copy(folder);
    d->size = round_up(bytes, DISK_BLOCK) + DISK_BLOCK;
    d->window = (char *)buffer + -(uintptr_t)buffer % DISK_BLOCK;
    pthread_mutex_init(&d->lock, NULL);
    pthread_cond_init(&d->changed, NULL);
    int error = create_file(d);
    if (error) {
        status_describe("cannot keep %.1f MiB in %s: %s; give another --offload-dir", (double)bytes / MIB,
                        folder, strerror(error));
        return error == ENOSPC || error == EDQUOT || error == EFBIG ? STATUS_NO_FIT : STATUS_FAILED;
    }
    error = pthread_create(&d->worker, NULL, work, d);
    d->working = !error;
    return error ? FAIL("cannot start the thread that reads %s: %s", folder, strerror(error)) : STATUS_OK;
}

void disk_close(Disk *d)
{
    if (!d)
        return;
    pthread_mutex_lock(&d->lock);
    d->closing = true;
    pthread_cond_broadcast(&d->changed);
    pthread_mutex_unlock(&d->lock);
    if (d->working)
        pthread_join(d->worker, NULL);
    if (d->file >= 0)
        close(d->file);
    pthread_cond_destroy(&d->changed);
    pthread_mutex_destroy(&d->lock);
    free(d->folder);
    free(d);
}

int64_t disk_start(Disk *d, DiskTransfer transfer)
{
    pthread_mutex_lock(&d->lock);
    while (d->started - d->finished == QUEUE_LENGTH)
        pthread_cond_wait(&d->changed, &d->lock);
    d->queue[d->started % QUEUE_LENGTH] = transfer;
    int64_t number = ++d->started;
    pthread_cond_broadcast(&d->changed);
    pthread_mutex_unlock(&d->lock);
    return number;
}

Status disk_wait(Disk *d, int64_t number)
{
    pthread_mutex_lock(&d->lock);
    while (d->finished < number)
        pthread_cond_wait(&d->changed, &d->lock);
    int error = d->error;
    pthread_mutex_unlock(&d->lock);
    if (!error)
        return STATUS_OK;
    /* The system's words for a full disk would have a run that is saving wait for room, in vain. */
    const char *cause = error == FILE_ENDED                  ? "its file was cut short"
                        : error == ENOSPC || error == EDQUOT ? "there is no room"
                                                             : strerror(error);
    return FAIL(
        "cannot read or write what is offloaded to %s: %s; check that disk, or give another --offload-dir",
        d->folder, cause);
}

int64_t disk_used_bytes(const Disk *d)
{
    struct stat file;
    return fstat(d->file, &file) == 0 ? (int64_t)file.st_blocks * S_BLKSIZE : 0;
}
