#include "data/files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>
#include <zlib.h>

#define PIECE_BYTES (256 * KIB)

Path path_join(const char *folder, const char *name)
{
    return path_format("%s%s%s", folder, text_ends_with(folder, "/") ? "" : "/", name);
}

Path path_beside(const char *path, const char *name)
{
    return path_format("%.*s%s", (int)(path_name(path) - path), path, name);
}

Path path_parent(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? path_format("%.*s", MAX((int)(slash - path), 1), path) : path_format(".");
}

const char *path_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

Path path_resolved(const char *path)
{
    char *resolved = realpath(path, NULL);
    Path result = path_format("%s", resolved ? resolved : path);
    free(resolved);
    return result;
}

Path path_resolved_name(const char *path)
{
    Path whole = path_resolved(path);
    for (size_t end = strlen(whole.text); end > 1 && whole.text[end - 1] == '/';)
        whole.text[--end] = '\0';
    return path_format("%s", path_name(whole.text));
}

bool is_file(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && !S_ISDIR(info.st_mode);
}

bool is_folder(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

bool same_file(const char *a, const char *b)
{
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

bool name_stays_inside(const char *name)
{
    bool climbs = text_equal(name, "..") || text_starts_with(name, "../") || strstr(name, "/../") ||
                  text_ends_with(name, "/..");
    return name[0] != '\0' && name[0] != '/' && !climbs;
}

Status path_move(const char *from, const char *to)
{
    return rename(from, to) == 0 ? STATUS_OK
                                 : FAIL("%s: cannot move it to %s: %s", from, to, strerror(errno));
}

Status path_sync(const char *path)
{
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    /* Some file systems cannot sync a folder, and say so by EINVAL. */
    bool synced = descriptor >= 0 && (fsync(descriptor) == 0 || errno == EINVAL);
    Status status = synced ? STATUS_OK : FAIL("%s: cannot write it: %s", path, strerror(errno));
    if (descriptor >= 0)
        close(descriptor);
    return status;
}

int64_t file_bytes(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISREG(info.st_mode) ? info.st_size : 0;
}

Status file_open(const char *path, OpenFile *file)
{
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe would wait for a writer */
    if (descriptor < 0)
        return FAIL("%s: cannot open it: %s", path, strerror(errno));
    struct stat info;
    if (fstat(descriptor, &info) != 0 || !S_ISREG(info.st_mode)) {
        close(descriptor);
        return FAIL("%s: not an ordinary file", path);
    }
    *file = (OpenFile){path, descriptor, info.st_size};
    return STATUS_OK;
}

void file_close(OpenFile *file)
{
    if (file->path)
        close(file->descriptor);
}

Status file_read_at(const OpenFile *file, void *buffer, size_t size, int64_t offset)
{
    return read_at(file->descriptor, file->path, buffer, size, file->start + offset);
}

uint32_t checksum_add(uint32_t before, const void *bytes, size_t size)
{
    return (uint32_t)crc32_z(before, bytes, size);
}

Status file_checksum(const char *path, int64_t *size, uint32_t *checksum)
{
    AUTO(file_close) OpenFile file = {0};
    *size = *checksum = 0;
    TRY(file_open(path, &file));
    AUTO_FREE char *piece = host_resize(NULL, PIECE_BYTES, 1);
    for (int64_t bytes; (bytes = MIN(PIECE_BYTES, file.size - *size)) > 0; *size += bytes) {
        TRY(read_at(file.descriptor, path, piece, bytes, *size));
        *checksum = checksum_add(*checksum, piece, bytes);
    }
    return STATUS_OK;
}

static Status copy_pieces(const char *from, int descriptor, const char *to)
{
    AUTO(file_close) OpenFile file = {0};
    TRY(file_open(from, &file));
    AUTO_FREE char *piece = host_resize(NULL, PIECE_BYTES, 1);
    for (int64_t done = 0, bytes; (bytes = MIN(PIECE_BYTES, file.size - done)) > 0; done += bytes) {
        TRY(read_at(file.descriptor, from, piece, bytes, done));
        TRY(write_at(descriptor, to, piece, bytes, done));
    }
    return STATUS_OK;
}

Status file_copy(const char *from, const char *to)
{
    int descriptor = open(to, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (descriptor < 0)
        return FAIL("%s: cannot write it: %s", to, strerror(errno));
    Status status = copy_pieces(from, descriptor, to);
    return close(descriptor) == 0 ? status : FAIL("%s: cannot write it: %s", to, strerror(errno));
}

/* Reads to the end whatever the size is said to be, since pipes and /proc give none. */
Status file_read(const char *path, int64_t limit, char **contents, size_t *size)
{
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return FAIL("%s: cannot open it: %s", path, strerror(errno));
    AUTO(file_close) OpenFile file = {path, descriptor, file_bytes(path)};
    AUTO_FREE SpanBuffer bytes = {0};
    for (ssize_t got = 1; got != 0; bytes.count += MAX(got, 0)) {
        if (MAX(file.size, bytes.count) > limit)
            return FAIL(
                "%s: larger than the limit of %lld bytes for such a file; check that it is the right one",
                path, (long long)limit);
        ARRAY_RESERVE(&bytes, MAX(file.size, bytes.count) + 64 * KIB + 1);
        got = read(descriptor, bytes.items + bytes.count, 64 * KIB);
        if (got < 0 && errno != EINTR)
            return FAIL("%s: cannot read it: %s", path, strerror(errno));
    }
    span_terminate(&bytes);
    if (size)
        *size = bytes.count;
    *contents = bytes.items;
    bytes.items = NULL;
    return STATUS_OK;
}

Status file_write(const char *path, const void *contents, size_t size)
{
    Path partial = path_format("%s.%d.part", path, (int)getpid());
    int descriptor = open(partial.text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (descriptor < 0)
        return FAIL("%s: cannot write it: %s", path, strerror(errno));
    Status status = write_at(descriptor, path, contents, size, 0);
    if (close(descriptor) != 0 || (status == STATUS_OK && rename(partial.text, path) != 0))
        status = FAIL("%s: cannot write it: %s", path, strerror(errno));
    if (status != STATUS_OK)
        unlink(partial.text);
    return status;
}

Status read_at(int descriptor, const char *path, void *buffer, size_t size, int64_t offset)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(descriptor, (char *)buffer + done, size - done, offset + (int64_t)done);
        if (got == 0)
            return FAIL("%s: the file ends too soon; it is truncated, so copy or download it again", path);
        if (got < 0 && errno != EINTR)
            return FAIL("%s: cannot read it: %s", path, strerror(errno));
        done += MAX(got, 0);
    }
    return STATUS_OK;
}

Status write_at(int descriptor, const char *path, const void *buffer, size_t size, int64_t offset)
{
    for (size_t done = 0; done < size;) {
        ssize_t put = pwrite(descriptor, (const char *)buffer + done, size - done, offset + (int64_t)done);
        if (put < 0 && errno != EINTR)
            return FAIL("%s: cannot write it: %s", path, strerror(errno));
        done += MAX(put, 0);
    }
    return STATUS_OK;
}

Status refuse_lfs_pointer(const char *path, const void *head, size_t size)
{
    static const char mark[] = "version https://git-lfs";
    if (size >= sizeof mark - 1 && memcmp(head, mark, sizeof mark - 1) == 0)
        return FAIL("%s: this is a Git LFS pointer, not the file itself; run `git lfs pull` in its folder",
                    path);
    return STATUS_OK;
}

bool path_exists(const char *path)
{
    return lstat(path, &(struct stat){0}) == 0;
}

Path path_nearest_existing(const char *folder)
{
    Path existing = path_format("%s", folder);
    while (!path_exists(existing.text) && !text_equal(existing.text, "."))
        existing = path_parent(existing.text);
    return existing;
}

int64_t folder_free_bytes(const char *folder)
{
    struct statvfs disk;
    bool known = statvfs(path_nearest_existing(folder).text, &disk) == 0 && disk.f_blocks > 0;
    return known ? (int64_t)(disk.f_bavail * disk.f_frsize) : INT64_MAX / 2;
}
