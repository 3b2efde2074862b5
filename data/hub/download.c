/* One file's bytes from the Hub to the disk, across broken connections and interrupted runs. */
#include <errno.h>
#include <fcntl.h>
#include <nettle/base16.h>
#include <nettle/nettle-meta.h>
#include <nettle/sha1.h>
#include <nettle/sha2.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "data/hub/remote.h"

#define MAX_FAILED_TRIES 5 /* in a row; a try that gets further starts the count again */
#define PROGRESS_FROM_SIZE (4 * MIB)
#define PROGRESS_EVERY_SECONDS 0.1

static const struct nettle_hash *hash_of(const char *etag)
{
    size_t digits = strspn(etag, "0123456789abcdef");
    if (etag[digits] != '\0')
        return NULL;
    return digits == BASE16_ENCODE_LENGTH((size_t)SHA256_DIGEST_SIZE) ? &nettle_sha256
           : digits == BASE16_ENCODE_LENGTH((size_t)SHA1_DIGEST_SIZE) ? &nettle_sha1
                                                                      : NULL;
}

/* The Hub names a file by its hash: the SHA-256 of a large one, and git's SHA-1 of a small one. An etag of
 * another form, as a mirror may make up, cannot be checked and always matches. */
static Status digest_matches(const char *path, const char *etag, bool *matches)
{
    const struct nettle_hash *hash = hash_of(etag);
    *matches = true;
    if (!hash)
        return STATUS_OK;
    union {
        struct sha256_ctx sha256;
        struct sha1_ctx sha1;
    } state;
    hash->init(&state);
    if (hash == &nettle_sha1) { /* git hashes this header too, with its zero byte */
        Path header = path_format("blob %lld", (long long)file_bytes(path));
        hash->update(&state, strlen(header.text) + 1, (const uint8_t *)header.text);
    }
    AUTO(file_close) OpenFile file = {0};
    TRY(file_open(path, &file));
    uint8_t piece[64 * KIB];
    for (int64_t done = 0, bytes; (bytes = MIN(64 * KIB, file.size - done)) > 0; done += bytes) {
        TRY(read_at(file.descriptor, path, piece, bytes, done));
        hash->update(&state, bytes, piece);
    }
    uint8_t digest[SHA256_DIGEST_SIZE];
    char digits[BASE16_ENCODE_LENGTH(SHA256_DIGEST_SIZE) + 1] = "";
    hash->digest(&state, hash->digest_size, digest);
    base16_encode_update(digits, hash->digest_size, digest);
    *matches = text_equal(digits, etag);
    return STATUS_OK;
}

typedef struct {
    const char *name;
    int64_t size; /* -1 if unknown */
    Path partial;
    int descriptor;
    int64_t done;      /* the bytes from the file's start that are in `partial` */
    bool is_receiving; /* this try's body has begun */
    const Reporter *reporter;
    double reported_at; /* 0 before the first report */
} Download;

/* Empties the partial file, so that nothing is resumed from bytes that are in doubt. */
static Status start_over(Download *download)
{
    download->done = 0;
    if (ftruncate(download->descriptor, 0) != 0)
        return FAIL("%s: cannot write it: %s", download->partial.text, strerror(errno));
    return STATUS_OK;
}

static Status refuse_wrong_bytes(Download *download)
{
    TRY(start_over(download));
    return FAIL(
        "the server sent something other than the %lld bytes that it announced; check any proxy, and try "
        "again",
        (long long)download->size);
}

/* A server that ignores Range sends the file from its start. */
static Status begin_body(Download *download, const HttpReply *reply)
{
    download->is_receiving = true;
    if (reply->code == 206)
        return reply->range_start == download->done ? STATUS_OK : refuse_wrong_bytes(download);
    download->done = 0;
    return STATUS_OK;
}

static Status receive(void *context, const HttpReply *reply, const char *bytes, size_t size)
{
    Download *download = context;
    if (!download->is_receiving)
        TRY(begin_body(download, reply));
    bool is_other_length = reply->code == 200 && reply->length >= 0 && reply->length != download->size;
    if (download->size >= 0 && (is_other_length || (int64_t)size > download->size - download->done))
        return refuse_wrong_bytes(download);
    TRY(write_at(download->descriptor, download->partial.text, bytes, size, download->done));
    download->done += (int64_t)size;

    if (download->size >= PROGRESS_FROM_SIZE && download->done < download->size &&
        seconds_now() - download->reported_at >= PROGRESS_EVERY_SECONDS) {
        download->reported_at = seconds_now();
        report_progress(download->reporter, download->name, download->done, download->size);
    }
    return STATUS_OK;
}

/* Asks once for the rest of the file. Each try starts at the Hub, since the address that it signs expires. */
static Status try_rest(Download *download, const Remote *remote, const char *url, HttpReply *reply,
                       bool *may_retry)
{
    *may_retry = false;
    if (download->size < 0)
        TRY(start_over(download));
    download->is_receiving = false;
    HttpRequest request = {.url = url,
                           .first_byte = download->done,
                           .connect_seconds = remote->settings->stall_seconds,
                           .silence_seconds = remote->settings->stall_seconds,
                           .receive = receive,
                           .context = download};
    Status status = http_perform(remote->http, &request, reply);
    *may_retry = reply->code == 0 || http_is_transient(reply);
    TRY(status);
    if (reply->code == 416) { /* the server will not serve a range */
        *may_retry = true;
        TRY(start_over(download));
    }
    if (reply->code != 200 && reply->code != 206)
        return remote_explain_refusal(remote, reply);
    if (download->size < 0 || download->done == download->size)
        return STATUS_OK;
    if (reply->code == 200)
        return refuse_wrong_bytes(download);
    *may_retry = true;
    return FAIL("the server sent only a part of it; try again");
}

static Status fetch_rest(Download *download, const Remote *remote, const char *url)
{
    int64_t furthest = download->done;
    for (int failures = 0;;) {
        bool may_retry;
        HttpReply reply;
        Status status = try_rest(download, remote, url, &reply, &may_retry);
        if (status == STATUS_OK || download->done == download->size)
            return STATUS_OK;
        failures = download->done > furthest ? 0 : failures + 1;
        furthest = MAX(furthest, download->done);
        if (!may_retry || failures == MAX_FAILED_TRIES)
            return download->done > 0 ? FAIL("%s (the download will resume)", status_message()) : status;
        http_back_off(&reply, failures, remote->reporter);
    }
}

static Status check_free_space(const Download *download)
{
    struct statvfs disk;
    if (fstatvfs(download->descriptor, &disk) != 0 || disk.f_blocks == 0) /* some mounts do not say */
        return STATUS_OK;
    double needed = (double)(download->size - download->done),
           available = (double)disk.f_bavail * (double)disk.f_frsize;
    if (needed <= available)
        return STATUS_OK;
    return FAIL("it needs %.0f MiB, and %s has %.0f MiB free; make room, or set HF_HOME to a larger disk",
                needed / MIB, path_parent(download->partial.text).text, available / MIB);
}

static Status complete_partial(Download *download, const Remote *remote, const char *url)
{
    download->done = lseek(download->descriptor, 0, SEEK_END);
    if (download->done < 0 || download->done > download->size)
        TRY(start_over(download));
    if (download->done != download->size) {
        TRY(check_free_space(download));
        Status status = fetch_rest(download, remote, url);
        if (download->reported_at > 0) /* the last report has done == total, after a failure too */
            report_progress(download->reporter, download->name, download->done, download->done);
        TRY(status);
    }
    if (fsync(download->descriptor) != 0)
        return FAIL("%s: cannot write it: %s", download->partial.text, strerror(errno));
    return STATUS_OK;
}

/* The bytes that an earlier run left may be the damaged ones, so a file that fails gets one more try. */
static Status complete_checked(Download *download, const Remote *remote, const char *url, const char *etag)
{
    for (int tries = 0; tries < 2; tries++) {
        bool matches;
        TRY(complete_partial(download, remote, url));
        TRY(digest_matches(download->partial.text, etag, &matches));
        if (matches)
            return STATUS_OK;
        TRY(start_over(download));
    }
    return FAIL("it arrived damaged twice (its checksum is not %s), and was discarded; check the disk and "
                "any proxy or mirror, and try again",
                etag);
}

static bool is_whole(const char *blob, int64_t size)
{
    struct stat info;
    return stat(blob, &info) == 0 && (size < 0 || info.st_size == size);
}

Status download_blob(const Remote *remote, const Commit *commit, const char *name, int64_t size,
                     const char *blob)
{
    if (is_whole(blob, size))
        return STATUS_OK;
    Download download = {.name = name,
                         .size = size,
                         .partial = path_format("%s.incomplete", blob),
                         .reporter = remote->reporter};
    TRY(folder_make(path_parent(blob).text));
    download.descriptor = open(download.partial.text, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (download.descriptor < 0)
        return FAIL("%s: cannot write it: %s", download.partial.text, strerror(errno));
    Status status = complete_checked(&download, remote, remote_file_url(remote, commit->text, name).text,
                                     path_name(blob));
    close(download.descriptor);
    TRY(status);
    if (rename(download.partial.text, blob) != 0 && !is_whole(blob, size))
        return FAIL("%s: cannot write it: %s", blob, strerror(errno));
    return STATUS_OK;
}
