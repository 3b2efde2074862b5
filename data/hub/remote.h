/* The Hub's protocol: what to ask about a repository, and what the answers mean. A failure's message is a
 * cause and its remedy, for the caller to put after the repository's id. */
#pragma once

#include <jansson.h>

#include "data/hub/cache.h"
#include "data/hub/http.h"

typedef struct {
    RepoType type;
    const char *repo_id;
    const HubSettings *settings;
    Http *http;
    const Reporter *reporter;
} Remote;

typedef struct {
    bool exists;
    bool is_surely_absent; /* the Hub itself said so; a mirror's bare 404 may only mean that it has no copy */
    char etag[HEADER_VALUE_SIZE];
    int64_t size; /* -1 if the server does not say */
} RemoteFile;

/* Finds the commit that `revision` names. `names` gets a new array of its files' names, or null from a mirror
 * that has no API. With `has_fallback`, it gives up sooner and never tries twice. */
Status remote_find_commit(const Remote *remote, const char *revision, bool has_fallback, Commit *commit,
                          json_t **names);

/* Adds all the commit's files to the object `files`, by name, as the cache's trees hold them. `reply` tells
 * the kind of a failure. */
Status remote_list_tree(const Remote *remote, const Commit *commit, json_t *files, HttpReply *reply);

/* Asks about a file without fetching it. `reply` tells the kind of a failure. */
Status remote_find_file(const Remote *remote, const Commit *commit, const char *name, RemoteFile *file,
                        HttpReply *reply);

Path remote_page_url(const Remote *remote); /* the repository's own page */
Path remote_file_url(const Remote *remote, const char *revision, const char *name);

/* Always fails, saying what a reply's error code means for the user. */
Status remote_explain_refusal(const Remote *remote, const HttpReply *reply);

/* Makes `blob` hold the commit's file `name`, of `size` bytes (-1 if unknown), unless it does already. The
 * bytes gather in BLOB.incomplete, which a failure leaves for the next call, and are checked against the
 * hash that is the blob's name. Hold the blob's lock. */
Status download_blob(const Remote *remote, const Commit *commit, const char *name, int64_t size,
                     const char *blob);
