#include "data/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "data/checksum.h"
#include "engine/base/util.h"

#define PIECE_BYTES (256 * KIB)

Path path_format(const char *format, ...)
{
    Path path;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path.text, sizeof path.text, format, arguments);
    va_end(arguments);
    return path;
}

Path path_join(const char *folder, const char *name)
{
    return path_format("%s%s%s", folder, text_ends_with(folder, "/") ? "" : "/", name);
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

Status folder_make(const char *path)
{
    if (is_folder(path))
        return STATUS_OK;
    Path parent = path_parent(path);
    if (!text_equal(parent.text, path))
        TRY(folder_make(parent.text));
    if (mkdir(path, 0777) != 0) {
        int cause = errno;
        if (!is_folder(path))
            return FAIL("%s: cannot make this folder: %s", path, strerror(cause));
    }
    return STATUS_OK;
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *walk)
{
    (void)info, (void)type, (void)walk;
    return remove(path);
}

Status path_remove(const char *path)
{
    if (nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS) != 0 && errno != ENOENT)
        return FAIL("%s: cannot remove it: %s", path, strerror(errno));
    return STATUS_OK;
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

Status folder_each(const char *folder, Status (*visit)(const void *context, const char *name),
                   const void *context)
{
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, NULL, alphasort);
    if (count < 0 && is_folder(folder))
        return FAIL("%s: cannot list it: %s", folder, strerror(errno));
    Status status = STATUS_OK;
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        if (status == STATUS_OK && !text_equal(name, ".") && !text_equal(name, ".."))
            status = visit(context, name);
        free(entries[i]);
    }
    free(entries);
    return status;
}

static Status sync_entry(const void *folder, const char *name)
{
    return path_sync(path_join(folder, name).text);
}

Status folder_sync(const char *folder)
{
    TRY(folder_each(folder, sync_entry, folder));
    return path_sync(folder);
}

int64_t file_bytes(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISREG(info.st_mode) ? info.st_size : 0;
}

typedef struct {
    const char *folder;
    int64_t *bytes;
} Tally;

static Status add_size(const void *context, const char *name)
{
    const Tally *tally = context;
    *tally->bytes += file_bytes(path_join(tally->folder, name).text);
    return STATUS_OK;
}

int64_t folder_bytes(const char *folder)
{
    int64_t bytes = 0;
    folder_each(folder, add_size, &(Tally){folder, &bytes});
    return bytes;
}

typedef struct {
    const char *bytes;
    int64_t offset, size;
} Piece;

static Status each_piece(const char *path, Status (*take)(void *context, Piece piece), void *context)
{
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe would wait for a writer */
    if (descriptor < 0)
        return FAIL("%s: cannot open it: %s", path, strerror(errno));
    struct stat info;
    Status status = fstat(descriptor, &info) == 0 && S_ISREG(info.st_mode)
                        ? STATUS_OK
                        : FAIL("%s: not an ordinary file", path);
    char *buffer = host_resize(NULL, PIECE_BYTES, 1);
    for (int64_t offset = 0; status == STATUS_OK && offset < info.st_size; offset += PIECE_BYTES) {
        Piece piece = {buffer, offset, MIN(PIECE_BYTES, info.st_size - offset)};
        status = read_at(descriptor, path, buffer, piece.size, offset);
        if (status == STATUS_OK)
            status = take(context, piece);
    }
    free(buffer);
    close(descriptor);
    return status;
}

typedef struct {
    const char *path;
    int descriptor;
} Copy;

static Status write_piece(void *context, Piece piece)
{
    const Copy *copy = context;
    return write_at(copy->descriptor, copy->path, piece.bytes, piece.size, piece.offset);
}

Status file_copy(const char *from, const char *to)
{
    Copy copy = {to, open(to, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)};
    if (copy.descriptor < 0)
        return FAIL("%s: cannot write it: %s", to, strerror(errno));
    Status status = each_piece(from, write_piece, &copy);
    return close(copy.descriptor) == 0 ? status : FAIL("%s: cannot write it: %s", to, strerror(errno));
}

typedef struct {
    int64_t size;
    uint32_t checksum;
} Sum;

static Status add_piece(void *context, Piece piece)
{
    Sum *sum = context;
    sum->size += piece.size;
    sum->checksum = checksum_add(sum->checksum, piece.bytes, piece.size);
    return STATUS_OK;
}

static Status copy_entry(const void *folders, const char *name)
{
    const char *const *from_and_to = folders;
    return path_copy(path_join(from_and_to[0], name).text, path_join(from_and_to[1], name).text);
}

Status path_copy(const char *from, const char *to)
{
    if (!is_folder(from))
        return file_copy(from, to);
    TRY(folder_make(to));
    return folder_each(from, copy_entry, (const char *[]){from, to});
}

Status file_checksum(const char *path, int64_t *size, uint32_t *checksum)
{
    Sum sum = {0};
    Status status = each_piece(path, add_piece, &sum);
    *size = sum.size;
    *checksum = sum.checksum;
    return status;
}

static Status refuse_size(const char *path, int64_t limit)
{
    return FAIL("%s: larger than the limit of %lld bytes for such a file; check that it is the right one",
                path, (long long)limit);
}

/* Reads to the end whatever the size is said to be, since pipes and /proc give none. */
static Status read_all(int descriptor, const char *path, int64_t limit, char **contents, size_t *size)
{
    ARRAY(char) bytes = {0};
    ARRAY_RESERVE(&bytes, MIN(file_bytes(path), limit) + 64 * KIB + 1);
    for (;;) {
        ARRAY_RESERVE(&bytes, bytes.count + 64 * KIB + 1);
        ssize_t got = read(descriptor, bytes.items + bytes.count, 64 * KIB);
        if (got == 0)
            break;
        bytes.count += MAX(got, 0);
        if ((got < 0 && errno != EINTR) || bytes.count > limit) {
            free(bytes.items);
            return got < 0 ? FAIL("%s: cannot read it: %s", path, strerror(errno)) : refuse_size(path, limit);
        }
    }
    bytes.items[bytes.count] = '\0';
    *contents = bytes.items;
    if (size)
        *size = bytes.count;
    return STATUS_OK;
}

Status file_read(const char *path, int64_t limit, char **contents, size_t *size)
{
    if (file_bytes(path) > limit)
        return refuse_size(path, limit);
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return FAIL("%s: cannot open it: %s", path, strerror(errno));
    Status status = read_all(descriptor, path, limit, contents, size);
    close(descriptor);
    return status;
}

Status file_write(const char *path, const void *contents, size_t size)
{
    Path draft = path_format("%s.%d.part", path, (int)getpid());
    int descriptor = open(draft.text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (descriptor < 0)
        return FAIL("%s: cannot write it: %s", path, strerror(errno));
    Status status = write_at(descriptor, path, contents, size, 0);
    if (close(descriptor) != 0 || (status == STATUS_OK && rename(draft.text, path) != 0))
        status = FAIL("%s: cannot write it: %s", path, strerror(errno));
    if (status != STATUS_OK)
        unlink(draft.text);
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
