/* One repository's part of huggingface_hub's cache:
 *
 *     models--ORG--NAME/blobs/ETAG               a file's contents; ETAG.incomplete while it arrives
 *                       refs/REVISION            the commit that a branch or tag last named
 *                       snapshots/COMMIT/NAME    a relative link to a blob
 *                       .no_exist/COMMIT/NAME    marks a file that the commit lacks
 *                       trees/COMMIT.json        the list of the commit's files
 *     .locks/models--ORG--NAME/ETAG.lock         held with flock() by whoever writes the blob
 *
 * A dataset's part is datasets--ORG--NAME.
 * Every commit, etag, revision and name given to it must have passed the matching check below. */
#pragma once

#include "data/files.h"
#include "engine/base/reporter.h"

#define COMMIT_LENGTH 40

typedef enum { REPO_MODEL, REPO_DATASET } RepoType;

static inline const char *repo_type_name(RepoType type)
{
    return type == REPO_DATASET ? "dataset" : "model";
}

typedef struct {
    char text[COMMIT_LENGTH + 1];
} Commit;

typedef struct {
    Path folder, locks;
} HubCache;

bool cache_commit_from(const char *text, Commit *commit); /* false for anything but a whole commit hash */
bool cache_accepts_etag(const char *etag);
bool cache_accepts_name(const char *name); /* of a file or a revision */

HubCache cache_of_repo(const char *root, RepoType type, const char *repo_id);
Path cache_repo_id(const char *folder_name); /* empty unless the name is that of a model's part */
Path cache_snapshot(const HubCache *cache, const Commit *commit);
Path cache_blob(const HubCache *cache, const char *etag);
Path cache_tree(const HubCache *cache, const Commit *commit);

/* Whether there is a snapshot for `revision`, which may itself be a commit. */
bool cache_find_commit(const HubCache *cache, const char *revision, Commit *commit);

/* Makes the commit's snapshot folder, and points `revision` at it. */
Status cache_record_commit(const HubCache *cache, const char *revision, const Commit *commit);

bool cache_knows_absent(const HubCache *cache, const Commit *commit, const char *name);
void cache_record_absent(const HubCache *cache, const Commit *commit, const char *name);

/* Waits for the right to write a blob, with a note on `name` if another has it. Closing `lock` ends it. */
Status cache_lock_blob(const HubCache *cache, const char *etag, const char *name, const Reporter *reporter,
                       int *lock);

/* Shows a blob in the commit's snapshot as `name`. */
Status cache_link(const HubCache *cache, const Commit *commit, const char *name, const char *etag);
