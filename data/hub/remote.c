#include "data/hub/remote.h"

#include <stdio.h>

#include "data/json.h"

#define LOOK_UP_TRIES 3
#define CONNECT_SECONDS 10
#define FAST_CONNECT_SECONDS 3
#define LISTING_LIMIT (32 * MIB)

Path remote_file_url(const Remote *remote, const char *revision, const char *name)
{
    return path_format("%s/%s/resolve/%s/%s", remote->settings->endpoint, remote->repo_id,
                       url_escape(revision, "").text, url_escape(name, "/").text);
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
        return FAIL("the model is gated; accept its terms at %s/%s, then %s", settings->endpoint,
                    remote->repo_id, log_in(settings));
    return FAIL(
        "the model is gated, and the token from %s has no access; accept its terms at %s/%s, wait for "
        "approval, and check that the token may read gated repositories",
        settings->token_source.text, settings->endpoint, remote->repo_id);
}

/* The Hub answers alike for a repository that is private and one that does not exist. */
static Status explain_unknown_repo(const HubSettings *settings)
{
    if (!settings->token)
        return FAIL("%s has no such model, or it is private; check the spelling, and for a private one %s",
                    settings->endpoint, log_in(settings));
    return FAIL("%s has no such model that the token from %s may read; check the spelling and the token",
                settings->endpoint, settings->token_source.text);
}

static Status explain_unknown_revision(const Remote *remote)
{
    return FAIL("the model has no such revision; see its branches and tags at %s/%s",
                remote->settings->endpoint, remote->repo_id);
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
        return explain_unknown_repo(settings);
    if (!reply->is_from_hub)
        return FAIL(
            "the host that %s redirects to refused (HTTP %ld); check any proxy or firewall, and try again",
            settings->endpoint, reply->code);
    return FAIL("%s refused access (HTTP %ld); check the spelling and any proxy, and for a gated or private "
                "model %s",
                settings->endpoint, reply->code, log_in(settings));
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

/* Reads the API's {"sha": COMMIT, "siblings": [{"rfilename": NAME}, ...]}. False for anything else. */
static bool parse_listing(const SpanBuffer *body, Commit *commit, json_t **names)
{
    if (json_size_add("the list of files", body->items, body->count, JSON_VALUE_LIMIT, &(JsonSize){0}) !=
        STATUS_OK)
        return false;
    json_auto_t *model = json_loadb(body->items, body->count, 0, NULL);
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
    static const char *const likely[] = {"config.json", "adapter_config.json"};
    HttpReply reply;
    for (int i = 0; i < COUNT_OF(likely); i++) {
        TRY(look_up(remote, remote_file_url(remote, revision, likely[i]).text, fails_fast, NULL, &reply));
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
    Path url = path_format("%s/api/models/%s/revision/%s", remote->settings->endpoint, remote->repo_id,
                           url_escape(revision, "").text);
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
