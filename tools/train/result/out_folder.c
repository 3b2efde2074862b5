#include "tools/train/result/out_folder.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "data/tokenizer/tokenizer.h"
#include "tools/train/result/profile_trace.h"
#include "tools/report/report.h"

bool is_result_file(const char *name)
{
    static const char *const names[] = {
        MODEL_CONFIG,   GENERATION_CONFIG, MODEL_WEIGHTS, MODEL_WEIGHTS ".index.json",
        ADAPTER_CONFIG, ADAPTER_WEIGHTS,   METRICS_FILE,  SUMMARY_FILE,
        REPORT_FILE,    PREPROCESS_FILE,   TRACE_FILE,    MORE_TEMPLATES};
    bool found =
        text_starts_with(name, "model-") && strstr(name, "-of-") && text_ends_with(name, ".safetensors");
    for (int i = 0; i < COUNT_OF(names); i++)
        found |= text_equal(name, names[i]);
    for (const char *const *file = TOKENIZER_FILES; *file; file++)
        found |= text_equal(name, *file);
    return found;
}

bool is_weights_file(const char *name)
{
    return is_result_file(name) && (strstr(name, ".safetensors") || text_equal(name, ADAPTER_CONFIG));
}

bool same_contents(const char *a, const char *b)
{
    int64_t size;
    uint32_t first, second;
    return file_bytes(a) == file_bytes(b) && file_checksum(a, &size, &first) == STATUS_OK &&
           file_checksum(b, &size, &second) == STATUS_OK && first == second;
}

bool path_exists(const char *path)
{
    return lstat(path, &(struct stat){0}) == 0;
}

Path descriptor_path(int descriptor)
{
    return path_format("/proc/self/fd/%d", descriptor);
}

bool descriptor_is_of(int descriptor, const char *path)
{
    struct stat held, named;
    return fstat(descriptor, &held) == 0 && stat(path, &named) == 0 && held.st_dev == named.st_dev &&
           held.st_ino == named.st_ino;
}

Status folder_lock(const char *folder, int *lock)
{
    *lock = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (*lock >= 0 && flock(*lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return FAIL("%s: another run is writing there; wait for it, or choose another --out", folder);
    return STATUS_OK;
}

/* The folder, or else the nearest thing above it that exists. */
static Path nearest_existing(const char *folder)
{
    Path existing = path_format("%s", folder);
    while (!path_exists(existing.text) && !text_equal(existing.text, "."))
        existing = path_parent(existing.text);
    return existing;
}

Status folder_check_writable(const char *folder)
{
    Path existing = nearest_existing(folder);
    if (!is_folder(existing.text))
        return FAIL("%s is not a folder; choose another --out", existing.text);
    if (access(existing.text, W_OK | X_OK) != 0)
        return FAIL("%s: cannot write there: %s; choose another --out", existing.text, strerror(errno));
    return STATUS_OK;
}

int64_t folder_free_bytes(const char *folder)
{
    struct statvfs disk;
    bool known = statvfs(nearest_existing(folder).text, &disk) == 0 && disk.f_blocks > 0;
    return known ? (int64_t)(disk.f_bavail * disk.f_frsize) : INT64_MAX / 2;
}
