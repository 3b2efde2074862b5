#include "data/hub/hub.h"

#include <ctype.h>
#include <unistd.h>

#include "data/formats/limits.h"
#include "data/hub/remote.h"
#include "data/json.h"

#define MAX_ID_PART_BYTES 96
#define TREE_FORMAT_VERSION 1
#define DATASETS_OFFLINE "HF_DATASETS_OFFLINE"

struct HubRepo {
    char *id;
    HubSettings settings;
    HubCache cache;
    Remote remote;
    Commit commit;
    Path folder;
    json_t *names;        /* the commit's files, or null where the Hub gave no list */
    char *offline_reason; /* null while the Hub is in use */
    bool has_answered;    /* the Hub has, so losing it now is a failure and no reason to go offline */
};

static bool is_id_part(const char *part, size_t length)
{
    if (length == 0 || length > MAX_ID_PART_BYTES || strchr("-.", part[0]) || strchr("-.", part[length - 1]))
        return false;
    for (size_t i = 0; i < length; i++)
        if (!isalnum((unsigned char)part[i]) && !strchr("-._", part[i]))
            return false;
    return true;
}

bool hub_is_repo_id(const char *name)
{
    if (strstr(name, "--") || strstr(name, "..") || text_ends_with(name, ".git"))
        return false;
    const char *slash = strchr(name, '/'), *last = slash ? slash + 1 : name;
    return (!slash || is_id_part(name, slash - name)) && is_id_part(last, strlen(last));
}

bool hub_is_snapshot(const char *folder, HubName *name)
{
    Path path = path_resolved(folder), snapshots = path_parent(path.text), repo = path_parent(snapshots.text);
    Commit commit;
    if (!cache_commit_from(path_name(path.text), &commit) ||
        !text_equal(path_name(snapshots.text), "snapshots"))
        return false;
    *name = (HubName){cache_repo_id(path_name(repo.text)), path_format("%s", commit.text)};
    return hub_is_repo_id(name->id.text);
}

/* Makes do with the cache from now on, because of the failure that has just been described. */
static void fall_back_to_cache(HubRepo *repo)
{
    repo->offline_reason = text_copy(status_message());
    report_note(repo->remote.reporter, "%s: using the cached copy, because %s", repo->id,
                repo->offline_reason);
}

static Status pin_commit(HubRepo *repo, const char *revision)
{
    Path shown = text_equal(revision, "main") ? path_format("%s", repo->id)
                                              : path_format("%s, revision %s", repo->id, revision);
    bool is_cached = cache_find_commit(&repo->cache, revision, &repo->commit);
    if (repo->settings.offline_variable) {
        repo->offline_reason =
            text_format("%s forbids downloads; unset it and run again", repo->settings.offline_variable);
        return is_cached ? STATUS_OK
                         : FAIL("%s: not in the cache at %s, and %s", shown.text, repo->settings.cache.text,
                                repo->offline_reason);
    }
    TRY(http_open(&repo->settings, &repo->remote.http));
    if (is_cached && text_equal(revision, repo->commit.text))
        return STATUS_OK;

    Commit newest;
    if (remote_find_commit(&repo->remote, revision, is_cached, &newest, &repo->names) != STATUS_OK) {
        if (!is_cached)
            return FAIL("%s: %s", shown.text, status_message());
        fall_back_to_cache(repo);
        return STATUS_OK;
    }
    repo->has_answered = true;
    if (cache_record_commit(&repo->cache, revision, &newest) == STATUS_OK) {
        repo->commit = newest;
        return STATUS_OK;
    }
    status_describe("%s; set HF_HOME to a folder that you may write", status_message());
    if (!is_cached)
        return STATUS_FAILED;
    fall_back_to_cache(repo);
    return STATUS_OK;
}

static void take_names(HubRepo *repo, json_t *files)
{
    json_decref(repo->names);
    repo->names = json_array();
    for (void *at = json_object_iter(files); at; at = json_object_iter_next(files, at))
        json_array_append_new(repo->names, json_string(json_object_iter_key(at)));
}

static Status add_cached_names(json_t *files, const char *snapshot, const char *folder, int depth)
{
    Path path = path_join(snapshot, folder);
    AUTO(listing_close) FolderListing listing = {path.text, .lists_all = true};
    for (const char *name; (name = listing_next(&listing));) {
        AUTO_FREE char *inner = text_format("%s%s%s", folder, depth ? "/" : "", name);
        if (is_file(path_join(snapshot, inner).text))
            json_object_set_new(files, inner, json_null());
        else if (depth < FOLDER_DEPTH_LIMIT && is_folder(path_join(snapshot, inner).text))
            TRY(add_cached_names(files, snapshot, inner, depth + 1));
    }
    return listing.status;
}

/* `datasets` leaves files in the cache, but no list. */
static Status list_snapshot(HubRepo *repo)
{
    json_auto_t *files = json_object();
    TRY(add_cached_names(files, cache_snapshot(&repo->cache, &repo->commit).text, "", 0));
    take_names(repo, files);
    report_warning(repo->remote.reporter,
                   "%s: the cache has no list of its files, so a split that was downloaded in part is taken "
                   "as whole; run once with the Hub in reach to check",
                   repo->id);
    return STATUS_OK;
}

/* A commit's list never changes, so it is asked for once. */
static Status list_files(HubRepo *repo)
{
    Path path = cache_tree(&repo->cache, &repo->commit);
    json_auto_t *cached = NULL;
    if (json_read_object(path.text, &cached) == STATUS_OK &&
        json_integer_value(json_member(cached, "format_version")) == TREE_FORMAT_VERSION &&
        json_is_object(json_member(cached, "files"))) {
        take_names(repo, json_member(cached, "files"));
        return STATUS_OK;
    }
    if (repo->offline_reason)
        return list_snapshot(repo);
    json_auto_t *tree = json_pack("{s:i, s:{}}", "format_version", TREE_FORMAT_VERSION, "files");
    HttpReply reply;
    if (remote_list_tree(&repo->remote, &repo->commit, json_member(tree, "files"), &reply) == STATUS_OK) {
        take_names(repo, json_member(tree, "files"));
        if (folder_make(path_parent(path.text).text) == STATUS_OK)
            (void)json_write_file(path.text, tree); /* the cache may be read-only */
        return STATUS_OK;
    }
    if (reply.code == 404 && repo->names) /* a mirror that lists files only with the revision */
        return STATUS_OK;
    if (repo->has_answered || reply.code != 0)
        return FAIL("%s: cannot list its files: %s", repo->id, status_message());
    fall_back_to_cache(repo);
    return list_snapshot(repo);
}

static Status open_repo(RepoType type, const char *repo_id, const char *revision, const Reporter *reporter,
                        HubRepo **repo)
{
    if (!hub_is_repo_id(repo_id))
        return FAIL("%s: not the id of a Hub repository; write it as ORG/NAME", repo_id);
    if (revision && !cache_accepts_name(revision))
        return FAIL("%s: \"%s\" cannot be a revision; name a branch, a tag or a commit", repo_id, revision);

    HubRepo *opened = host_zeroed(1, sizeof *opened);
    opened->id = text_copy(repo_id);
    opened->remote =
        (Remote){.type = type, .repo_id = opened->id, .settings = &opened->settings, .reporter = reporter};
    Status status = hub_settings_read(&opened->settings);
    if (type == REPO_DATASET && hub_variable_is_on(DATASETS_OFFLINE))
        opened->settings.offline_variable = DATASETS_OFFLINE;
    if (status == STATUS_OK) {
        opened->cache = cache_of_repo(opened->settings.cache.text, type, repo_id);
        status = pin_commit(opened, revision ? revision : "main");
    }
    if (status == STATUS_OK && type == REPO_DATASET)
        status = list_files(opened);
    if (status != STATUS_OK) {
        hub_close(opened);
        return status;
    }
    opened->folder = cache_snapshot(&opened->cache, &opened->commit);
    *repo = opened;
    return STATUS_OK;
}

Status hub_open(const char *repo_id, const char *revision, const Reporter *reporter, HubRepo **repo)
{
    return open_repo(REPO_MODEL, repo_id, revision, reporter, repo);
}

Status hub_open_dataset(const char *repo_id, const char *revision, const Reporter *reporter, HubRepo **repo)
{
    return open_repo(REPO_DATASET, repo_id, revision, reporter, repo);
}

void hub_close(HubRepo *repo)
{
    if (!repo)
        return;
    http_close(repo->remote.http);
    hub_settings_release(&repo->settings);
    json_decref(repo->names);
    free(repo->offline_reason);
    free(repo->id);
    free(repo);
}

const char *hub_folder(const HubRepo *repo)
{
    return repo->folder.text;
}

const char *hub_commit(const HubRepo *repo)
{
    return repo->commit.text;
}

const char *hub_id(const HubRepo *repo)
{
    return repo->id;
}

const char *hub_offline_reason(const HubRepo *repo)
{
    return repo->offline_reason;
}

const char *hub_listed_name(const HubRepo *repo, int index)
{
    return json_string_value(json_array_get(repo->names, index));
}

bool hub_is_listed(const HubRepo *repo, const char *name)
{
    for (int i = 0; hub_listed_name(repo, i); i++)
        if (text_equal(hub_listed_name(repo, i), name))
            return true;
    return false;
}

static bool is_known_absent(const HubRepo *repo, const char *name)
{
    return repo->names ? !hub_is_listed(repo, name) : cache_knows_absent(&repo->cache, &repo->commit, name);
}

static Status find_in_snapshot(const HubRepo *repo, const char *name, bool *is_there)
{
    if (!cache_accepts_name(name))
        return FAIL("%s: \"%s\" is not the name of a file inside a repository", repo->id, name);
    *is_there = is_file(path_join(repo->folder.text, name).text);
    return STATUS_OK;
}

/* Asks the Hub about a file, unless it is offline or the file is known to be absent. */
static Status find_on_hub(HubRepo *repo, const char *name, RemoteFile *file)
{
    *file = (RemoteFile){0};
    if (repo->offline_reason || is_known_absent(repo, name))
        return STATUS_OK;
    HttpReply reply;
    if (remote_find_file(&repo->remote, &repo->commit, name, file, &reply) != STATUS_OK) {
        if (repo->has_answered || reply.code != 0)
            return FAIL("%s: cannot get %s: %s", repo->id, name, status_message());
        fall_back_to_cache(repo);
        return STATUS_OK;
    }
    repo->has_answered = true;
    if (file->is_surely_absent)
        cache_record_absent(&repo->cache, &repo->commit, name);
    return STATUS_OK;
}

Status hub_has(HubRepo *repo, const char *name, bool *has)
{
    TRY(find_in_snapshot(repo, name, has));
    if (*has || (!repo->offline_reason && hub_is_listed(repo, name))) {
        *has = true;
        return STATUS_OK;
    }
    RemoteFile file;
    TRY(find_on_hub(repo, name, &file));
    *has = file.exists;
    return STATUS_OK;
}

static Status add_to_snapshot(HubRepo *repo, const char *name, const RemoteFile *file)
{
    int lock;
    TRY(cache_lock_blob(&repo->cache, file->etag, name, repo->remote.reporter, &lock));
    Path blob = cache_blob(&repo->cache, file->etag);
    Status status = download_blob(&repo->remote, &repo->commit, name, file->size, blob.text);
    if (status == STATUS_OK)
        status = cache_link(&repo->cache, &repo->commit, name, file->etag);
    close(lock);
    return status;
}

Status hub_fetch(HubRepo *repo, const char *name)
{
    bool is_there;
    TRY(find_in_snapshot(repo, name, &is_there));
    if (is_there)
        return STATUS_OK;
    RemoteFile file;
    TRY(find_on_hub(repo, name, &file));
    if (repo->offline_reason)
        return FAIL("%s: %s is not in the cache, and %s", repo->id, name, repo->offline_reason);
    if (!file.exists)
        return FAIL("%s: it has no file %s; see what it holds at %s/tree/%s", repo->id, name,
                    remote_page_url(&repo->remote).text, repo->commit.text);
    if (add_to_snapshot(repo, name, &file) != STATUS_OK)
        return FAIL("%s: cannot get %s: %s", repo->id, name, status_message());
    return STATUS_OK;
}
