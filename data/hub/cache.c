#include "data/hub/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

#define MODELS "models--"
#define MAX_ETAG_BYTES 200
#define MAX_NAME_BYTES 1000

bool cache_commit_from(const char *text, Commit *commit)
{
    if (!text || strspn(text, "0123456789abcdef") != COMMIT_LENGTH || text[COMMIT_LENGTH] != '\0')
        return false;
    memcpy(commit->text, text, sizeof commit->text);
    return true;
}

bool cache_accepts_etag(const char *etag)
{
    return etag[0] != '\0' && etag[0] != '.' && !strchr(etag, '/') && strlen(etag) <= MAX_ETAG_BYTES;
}

bool cache_accepts_name(const char *name)
{
    /* With no empty or "." part, each slash is one folder down, which cache_link() relies on. */
    Path enclosed = path_format("/%s/", name);
    return strlen(name) <= MAX_NAME_BYTES && name_stays_inside(name) && !strstr(enclosed.text, "//") &&
           !strstr(enclosed.text, "/./");
}

HubCache cache_of_repo(const char *root, RepoType type, const char *repo_id)
{
    const char *slash = strchr(repo_id, '/');
    Path id = slash ? path_format("%.*s--%s", (int)(slash - repo_id), repo_id, slash + 1)
                    : path_format("%s", repo_id);
    Path name = path_format("%ss--%s", repo_type_name(type), id.text);
    return (HubCache){.folder = path_join(root, name.text),
                      .locks = path_join(path_join(root, ".locks").text, name.text)};
}

Path cache_repo_id(const char *folder_name)
{
    const char *id = text_starts_with(folder_name, MODELS) ? folder_name + strlen(MODELS) : "";
    const char *dashes = strstr(id, "--");
    return dashes ? path_format("%.*s/%s", (int)(dashes - id), id, dashes + 2) : path_format("%s", id);
}

Path cache_snapshot(const HubCache *cache, const Commit *commit)
{
    return path_format("%s/snapshots/%s", cache->folder.text, commit->text);
}

Path cache_blob(const HubCache *cache, const char *etag)
{
    return path_format("%s/blobs/%s", cache->folder.text, etag);
}

Path cache_tree(const HubCache *cache, const Commit *commit)
{
    return path_format("%s/trees/%s.json", cache->folder.text, commit->text);
}

static Path ref_path(const HubCache *cache, const char *revision)
{
    return path_format("%s/refs/%s", cache->folder.text, revision);
}

static Path absence_path(const HubCache *cache, const Commit *commit, const char *name)
{
    return path_format("%s/.no_exist/%s/%s", cache->folder.text, commit->text, name);
}

static Status write_with_folders(const char *path, const char *text)
{
    TRY(folder_make(path_parent(path).text));
    return file_write(path, text, strlen(text));
}

static bool read_ref(const HubCache *cache, const char *revision, Commit *commit)
{
    AUTO_FREE char *text = NULL;
    if (file_read(ref_path(cache, revision).text, KIB, &text, NULL) != STATUS_OK)
        return false;
    text[strcspn(text, "\r\n")] = '\0';
    return cache_commit_from(text, commit);
}

bool cache_find_commit(const HubCache *cache, const char *revision, Commit *commit)
{
    return (cache_commit_from(revision, commit) || read_ref(cache, revision, commit)) &&
           is_folder(cache_snapshot(cache, commit).text);
}

Status cache_record_commit(const HubCache *cache, const char *revision, const Commit *commit)
{
    /* Nothing is written that is there already, so a full cache may be read-only. */
    TRY(folder_make(cache_snapshot(cache, commit).text));
    Commit recorded;
    if (cache_find_commit(cache, revision, &recorded) && text_equal(recorded.text, commit->text))
        return STATUS_OK;
    return write_with_folders(ref_path(cache, revision).text, commit->text);
}

bool cache_knows_absent(const HubCache *cache, const Commit *commit, const char *name)
{
    return is_file(absence_path(cache, commit, name).text);
}

void cache_record_absent(const HubCache *cache, const Commit *commit, const char *name)
{
    (void)write_with_folders(absence_path(cache, commit, name).text, ""); /* it only saves a request */
}

Status cache_lock_blob(const HubCache *cache, const char *etag, const char *name, const Reporter *reporter,
                       int *lock)
{
    TRY(folder_make(cache->locks.text));
    Path path = path_format("%s/%s.lock", cache->locks.text, etag);
    *lock = open(path.text, O_RDWR | O_CREAT | O_CLOEXEC, 0664);
    if (*lock < 0)
        return FAIL("%s: cannot write it: %s", path.text, strerror(errno));
    /* Where the file system has no locks, two writers put the same bytes at the same offsets. */
    if (flock(*lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        report_note(reporter, "waiting for another process that is downloading %s", name);
        while (flock(*lock, LOCK_EX) != 0 && errno == EINTR)
            continue;
    }
    return STATUS_OK;
}

Status cache_link(const HubCache *cache, const Commit *commit, const char *name, const char *etag)
{
    Path path = path_join(cache_snapshot(cache, commit).text, name), target = path_format("../../");
    if (is_file(path.text))
        return STATUS_OK;
    for (const char *slash = strchr(name, '/'); slash; slash = strchr(slash + 1, '/'))
        text_append(target.text, sizeof target.text, "../");
    text_append(target.text, sizeof target.text, "blobs/%s", etag);

    TRY(folder_make(path_parent(path.text).text));
    unlink(path.text); /* a link whose blob was deleted */
    if (symlink(target.text, path.text) == 0 || errno == EEXIST)
        return STATUS_OK;
    /* Without links (exFAT, some network shares) the snapshot holds the file itself. */
    if ((errno == EPERM || errno == EOPNOTSUPP) && rename(cache_blob(cache, etag).text, path.text) == 0)
        return STATUS_OK;
    return FAIL("%s: cannot write it: %s", path.text, strerror(errno));
}
