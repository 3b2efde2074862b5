/* Models and datasets from the Hugging Face Hub, kept in the cache that huggingface_hub uses. */
#pragma once

#include "data/files.h"
#include "engine/base/reporter.h"

#define DOWNLOAD_BY_HAND "get the files that you need with `hf download`, and give their paths"

typedef struct HubRepo HubRepo;

/* Whether `name` has the form of a repository's id: NAME or ORG/NAME. */
bool hub_is_repo_id(const char *name);

typedef struct {
    Path id, commit;
} HubName;

/* Whether a folder is a snapshot in any cache, and of what. */
bool hub_is_snapshot(const char *folder, HubName *name);

/* Pins `revision` (null for main) of a repository to one commit: the Hub's, or the cache's when offline or
 * when the Hub cannot be reached. Downloads no weights. `reporter` must outlive the repository. */
Status hub_open(const char *repo_id, const char *revision, const Reporter *reporter, HubRepo **repo);

/* The same for a dataset, whose list of files is also known offline. */
Status hub_open_dataset(const char *repo_id, const char *revision, const Reporter *reporter, HubRepo **repo);
void hub_close(HubRepo *repo); /* null is fine */

/* The commit's snapshot in the cache: an ordinary model folder that holds what has been fetched. */
const char *hub_folder(const HubRepo *repo);
const char *hub_commit(const HubRepo *repo);
const char *hub_id(const HubRepo *repo);

/* Why only the cache is in use, as a message that ends with the remedy; null while the Hub is in use. */
const char *hub_offline_reason(const HubRepo *repo);

/* The commit's file names, by index from 0: null after the last, and at once where the Hub gave no list. */
const char *hub_listed_name(const HubRepo *repo, int index);
bool hub_is_listed(const HubRepo *repo, const char *name);

/* Whether the commit has the file `name`. Offline, whether the cache has it. Downloads nothing. */
Status hub_has(HubRepo *repo, const char *name, bool *has);

/* Makes sure that the file `name` is in the snapshot, resuming an interrupted download. */
Status hub_fetch(HubRepo *repo, const char *name);
