/* Paths and whole files. Every failure's message names the file. */
#pragma once

#include "data/span.h"
#include "engine/base/path.h"

Path path_join(const char *folder, const char *name);
Path path_beside(const char *path, const char *name); /* `name` in the folder that holds `path` */
Path path_parent(const char *path);                   /* "." for a bare name */
const char *path_name(const char *path);              /* what follows the last slash */

/* Absolute, and through every link; or as it is, if it does not exist. */
Path path_resolved(const char *path);
Path path_resolved_name(const char *path); /* the last name in that, which for "." is the folder's own */

bool path_exists(const char *path); /* even as a link that leads nowhere */
bool is_file(const char *path);     /* these two follow links */
bool is_folder(const char *path);
bool same_file(const char *a, const char *b); /* or folder; false if either is missing */

/* Whether a name that came from a file or a server stays inside the folder that it is joined to. */
bool name_stays_inside(const char *name);

/* Makes the folder and any missing parents. */
Status folder_make(const char *path);

/* Removes a file, or a folder with all that it holds. Links are not followed. */
Status path_remove(const char *path);

/* Renames within one file system. */
Status path_move(const char *from, const char *to);

/* Waits until a file, or a folder's list of names, is on the disk. */
Status path_sync(const char *path);

/* A folder's names in byte order, in bounded memory. Set `folder`, and leave the rest zero. */
typedef struct {
    const char *folder;
    int64_t page;   /* names sorted at a time; 0 for the default. The folder is read once for each page */
    bool lists_all; /* including hidden files, and what operating systems and tools leave behind */
    Status status;  /* a failure to read the folder, which ends the listing */
    StringList names;
    int64_t given;
    bool on_last_page;
} FolderListing;

const char *listing_next(FolderListing *listing); /* valid until the next call; null at the end */
void listing_close(FolderListing *listing);

/* Calls `visit` on every name in a folder, in order, until one fails. A missing folder has none. */
Status folder_each(const char *folder, Status (*visit)(const void *context, const char *name),
                   const void *context);

/* path_sync() on a folder and on all at its top. */
Status folder_sync(const char *folder);

/* The size of a file, and of the files at a folder's top; 0 for what is missing. */
int64_t file_bytes(const char *path);
int64_t folder_bytes(const char *folder);

Path path_nearest_existing(const char *folder); /* itself, or else the nearest thing above it that exists */
int64_t folder_free_bytes(const char *folder);  /* it need not exist yet; vast where the disk does not say */

/* An ordinary file that is open for reading. */
typedef struct {
    const char *path;
    int descriptor;
    int64_t size;
    int64_t start; /* where it begins, if it is a part of a larger file */
} OpenFile;

Status file_open(const char *path, OpenFile *file);
void file_close(OpenFile *file); /* a zeroed one is fine */
Status file_read_at(const OpenFile *file, void *buffer, size_t size, int64_t offset);

/* CRC-32, as zlib.crc32(): that of what came before, which starts at 0, extended by `bytes`. */
uint32_t checksum_add(uint32_t before, const void *bytes, size_t size);

/* These two read a file of any size through a small buffer. */
Status file_copy(const char *from, const char *to);
Status file_checksum(const char *path, int64_t *size, uint32_t *checksum);

/* Copies a file, or a folder with all that it holds. */
Status path_copy(const char *from, const char *to);

/* Reads a file of at most `limit` bytes into a new buffer with a zero after it. `size` may be null. */
Status file_read(const char *path, int64_t limit, char **contents, size_t *size);

/* Writes beside `path` and renames, so a reader sees the old contents or the new. */
Status file_write(const char *path, const void *contents, size_t size);

/* Exactly `size` bytes at `offset` of an open file, whose `path` is for the message. */
Status read_at(int descriptor, const char *path, void *buffer, size_t size, int64_t offset);
Status write_at(int descriptor, const char *path, const void *buffer, size_t size, int64_t offset);

/* Fails, with the remedy, if a file's first bytes show a Git LFS pointer in place of its contents. */
Status refuse_lfs_pointer(const char *path, const void *head, size_t size);
