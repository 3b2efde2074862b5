#include "data/hub/remote.h"

#include <stdio.h>

#include "data/formats/limits.h"
#include "data/hub/hub.h"
#include "data/json.h"

#define LOOK_UP_TRIES 3
#define CONNECT_SECONDS 10
#define FAST_CONNECT_SECONDS 3
#define LISTING_LIMIT (32 * MIB)

Path remote_page_url(const Remote *remote)
{
    return path_format("%s/%s%s", remote->settings->endpoint, remote->type == REPO_DATASET ? "datasets/" : "",
                       remote->repo_id);
}

static Path api_url(const Remote *remote, const char *question, const char *revision)
{
    return path_format("%s/api/%ss/%s/%s/%s", remote->settings->endpoint, repo_type_name(remote->type),
                       remote->repo_id, question, url_escape(revision, "").text);
}

Path remote_file_url(const Remote *remote, const char *revision, const char *name)
{
    return path_format("%s/resolve/%s/%s", remote_page_url(remote).text, url_escape(revision, "").text,
                       url_escape(name, "/").text);
}

static const char *log_in(const HubSettings *settings)
{
    return settings->withholds_token ? "unset " NO_IMPLICIT_TOKEN ", so that your token is sent"
                                     : "set HF_TOKEN or run `hf auth login`";
}

static Status explain_gate(const Remote *remote)
{
    const HubSettings *settings = remote->settings;
    if (!settings->token)
        return FAIL("the %s is gated; accept its terms at %s, then %s", repo_type_name(remote->type),
                    remote_page_url(remote).text, log_in(settings));
    return FAIL("the %s is gated, and the token from %s has no access; accept its terms at %s, wait for "
                "approval, and check that the token may read gated repositories",
                repo_type_name(remote->type), settings->token_source.text, remote_page_url(remote).text);
}

/* The Hub answers alike for a repository that is private and one that does not exist. */
static Status explain_unknown_repo(const Remote *remote)
{
    const HubSettings *settings = remote->settings;
    if (!settings->token)
        return FAIL("%s has no such %s, or it is private; check the spelling, and for a private one %s",
                    settings->endpoint, repo_type_name(remote->type), log_in(settings));
    return FAIL("%s has no such %s that the token from %s may read; check the spelling and the token",
                settings->endpoint, repo_type_name(remote->type), settings->token_source.text);
}

static Status explain_unknown_revision(const Remote *remote)
{
    return FAIL("the %s has no such revision; see its branches and tags at %s", repo_type_name(remote->type),
                remote_page_url(remote).text);
}

static Status explain_limit(const HubSettings *settings, const HttpReply *reply)
{
    Path wait = reply->wait_seconds > 0 ? path_format("%lld s", (long long)reply->wait_seconds)
                                        : path_format("a few minutes");
    return FAIL("%s is limiting requests (HTTP 429); wait %s%s%s", settings->endpoint, wait.text,
                settings->token ? "" : ", or ", settings->token ? "" : log_in(settings));
}

/* The server's own words are not passed on: they could echo a token or a signed address. */
Status remote_explain_refusal(const Remote *remote, const HttpReply *reply)
{
    const HubSettings *settings = remote->settings;
    if (text_equal(reply->error_code, "GatedRepo"))
        return explain_gate(remote);
    if (text_equal(reply->error_code, "RevisionNotFound"))
        return explain_unknown_revision(remote);
    if (reply->code == 429)
        return explain_limit(settings, reply);
    if (reply->code >= 500)
        return FAIL("%s is failing (HTTP %ld); try again later", settings->endpoint, reply->code);
    if (reply->code == 401 && settings->token &&
        text_starts_with(reply->error_message, "Invalid credentials"))
        return FAIL("the token from %s is not valid; make a new one at %s/settings/tokens",
                    settings->token_source.text, settings->endpoint);
    if (text_equal(reply->error_code, "RepoNotFound") ||
        (reply->is_from_hub && (reply->code == 401 || reply->code == 404)))
        return explain_unknown_repo(remote);
    if (!reply->is_from_hub)
        return FAIL(
            "the host that %s redirects to refused (HTTP %ld); check any proxy or firewall, and try again",
            settings->endpoint, reply->code);
    return FAIL("%s refused access (HTTP %ld); check the spelling and any proxy, and for a gated or private "
                "%s %s",
                settings->endpoint, reply->code, repo_type_name(remote->type), log_in(settings));
}

static Status refuse_strange_reply(const Remote *remote, const char *header)
{
    return FAIL("%s sent no usable %s, so it is not a Hub; check HF_ENDPOINT, and any proxy or sign-in page",
                remote->settings->endpoint, header);
}

static Status collect(void *context, const HttpReply *reply, const char *bytes, size_t size)
{
    (void)reply;
    SpanBuffer *body = context;
    if (body->count + (int64_t)size > LISTING_LIMIT)
        return FAIL("the list of files is too long");
    span_append(body, (Span){bytes, (int64_t)size});
    return STATUS_OK;
}

/* A GET into `body`, or a HEAD if that is null. */
static Status look_up(const Remote *remote, const char *url, bool fails_fast, SpanBuffer *body,
                      HttpReply *reply)
{
    HttpRequest request = {.url = url,
                           .connect_seconds = fails_fast ? FAST_CONNECT_SECONDS : CONNECT_SECONDS,
                           .silence_seconds = remote->settings->answer_seconds,
                           .receive = body ? collect : NULL,
                           .context = body};
    for (int tries = 1;; tries++) {
        if (body)
            body->count = 0;
        Status status = http_perform(remote->http, &request, reply);
        if (fails_fast || tries == LOOK_UP_TRIES || !http_is_transient(reply))
            return status;
        http_back_off(reply, tries, remote->reporter);
    }
}

/* A new value, or null for what is not JSON within the limits. */
static json_t *parse_body(const SpanBuffer *body)
{
    Status status =
        json_size_add("the list of files", body->items, body->count, JSON_VALUE_LIMIT, &(JsonSize){0});
    return status == STATUS_OK ? json_loadb(body->items, body->count, 0, NULL) : NULL;
}

/* Reads the API's {"sha": COMMIT, "siblings": [{"rfilename": NAME}, ...]}. False for anything else. */
static bool parse_listing(const SpanBuffer *body, Commit *commit, json_t **names)
{
    json_auto_t *model = parse_body(body);
    json_t *siblings = json_object_get(model, "siblings");
    bool has_commit = cache_commit_from(json_string_value(json_object_get(model, "sha")), commit);
    if (has_commit && json_array_size(siblings) > 0) {
        *names = json_array();
        for (size_t i = 0; i < json_array_size(siblings); i++) {
            json_t *name = json_object_get(json_array_get(siblings, i), "rfilename");
            if (json_is_string(name))
                json_array_append(*names, name);
        }
    }
    return has_commit;
}

/* Any answer about a file names the commit, even one that the file is absent. */
static Status find_commit_by_file(const Remote *remote, const char *revision, bool fails_fast, Commit *commit)
{
    static const char *const likely[][2] = {[REPO_MODEL] = {"config.json", "adapter_config.json"},
                                            [REPO_DATASET] = {"README.md", ".gitattributes"}};
    HttpReply reply;
    for (int i = 0; i < COUNT_OF(likely[0]); i++) {
        TRY(look_up(remote, remote_file_url(remote, revision, likely[remote->type][i]).text, fails_fast, NULL,
                    &reply));
        bool is_answered = reply.code < 400 || text_equal(reply.error_code, "EntryNotFound");
        if (is_answered && cache_commit_from(reply.commit, commit))
            return STATUS_OK;
        if (reply.code != 404)
            break;
    }
    /* A mirror's bare 404 does not say which is missing, the model or its revision. */
    if (reply.code == 404 && !text_equal(revision, "main") &&
        find_commit_by_file(remote, "main", true, &(Commit){0}) == STATUS_OK)
        return explain_unknown_revision(remote);
    return reply.code < 400 ? refuse_strange_reply(remote, "X-Repo-Commit")
                            : remote_explain_refusal(remote, &reply);
}

Status remote_find_commit(const Remote *remote, const char *revision, bool has_fallback, Commit *commit,
                          json_t **names)
{
    Path url = api_url(remote, "revision", revision);
    AUTO_FREE SpanBuffer body = {0};
    HttpReply reply;
    *names = NULL;
    Status status = look_up(remote, url.text, has_fallback, &body, &reply);
    bool is_listed = status == STATUS_OK && reply.code == 200 && parse_listing(&body, commit, names);
    if (is_listed || reply.code == 0)
        return status;
    if (reply.wait_seconds > 0) /* another question now would be too early */
        return remote_explain_refusal(remote, &reply);
    return find_commit_by_file(remote, revision, has_fallback, commit);
}

static void add_tree_entry(json_t *files, const json_t *entry)
{
    const char *name = json_string_value(json_member(entry, "path"));
    const json_t *lfs = json_member(entry, "lfs");
    if (name && text_equal(json_string_value(json_member(entry, "type")), "file"))
        json_object_set_new(files, name,
                            json_pack("{s:O?, s:O?, s:O*, s:O*, s:O*}", "size", json_member(entry, "size"),
                                      "blob_id", json_member(entry, "oid"), "lfs_sha256",
                                      json_member(lfs, "oid"), "lfs_size", json_member(lfs, "size"),
                                      "xet_hash", json_member(entry, "xetHash")));
}

/* A mirror may pass on the Hub's own link. Its query, which holds the cursor, is then put to the mirror. */
static Path page_at_endpoint(const char *link, const char *tree)
{
    if (text_equal(url_origin(link).text, url_origin(tree).text))
        return path_format("%s", link);
    return path_format("%s%s", tree, link + strcspn(link, "?"));
}

Status remote_list_tree(const Remote *remote, const Commit *commit, json_t *files, HttpReply *reply)
{
    Path tree = api_url(remote, "tree", commit->text),
         url = path_format("%s?recursive=true&expand=false", tree.text);
    AUTO_FREE SpanBuffer body = {0};
    json_auto_t *asked = NULL;
    while (json_set_add(&asked, url.text) && json_object_size(asked) <= FILE_LIMIT) {
        TRY(look_up(remote, url.text, false, &body, reply));
        if (reply->code >= 400)
            return remote_explain_refusal(remote, reply);
        json_auto_t *page = parse_body(&body);
        if (!json_is_array(page))
            break;
        for (size_t i = 0; i < json_array_size(page); i++)
            add_tree_entry(files, json_array_get(page, i));
        if (json_object_size(files) > FILE_LIMIT)
            return FAIL("it has more than the limit of %d files; " DOWNLOAD_BY_HAND, FILE_LIMIT);
        if (!reply->next_page.text[0])
            return STATUS_OK;
        url = page_at_endpoint(reply->next_page.text, tree.text);
    }
    return refuse_strange_reply(remote, "list of files");
}

/* W/"abc" and "abc" both become abc. */
static void unquote_etag(const char *header, char etag[HEADER_VALUE_SIZE])
{
    header += text_starts_with(header, "W/") ? 2 : 0;
    header += strspn(header, "\"");
    snprintf(etag, HEADER_VALUE_SIZE, "%.*s", (int)strcspn(header, "\""), header);
}

Status remote_find_file(const Remote *remote, const Commit *commit, const char *name, RemoteFile *file,
                        HttpReply *reply)
{
    TRY(look_up(remote, remote_file_url(remote, commit->text, name).text, false, NULL, reply));
    *file = (RemoteFile){.is_surely_absent = text_equal(reply->error_code, "EntryNotFound")};
    if (file->is_surely_absent || (reply->code == 404 && reply->is_from_hub && !reply->error_code[0]))
        return STATUS_OK;
    if (reply->code >= 400)
        return remote_explain_refusal(remote, reply);

    file->exists = true;
    file->size = reply->linked_size < 0 && reply->code == 200 ? reply->length : reply->linked_size;
    unquote_etag(reply->linked_etag[0] ? reply->linked_etag : reply->etag, file->etag);
    return cache_accepts_etag(file->etag) ? STATUS_OK : refuse_strange_reply(remote, "ETag");
}
