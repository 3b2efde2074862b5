#include "data/hub/settings.h"

#include <ctype.h>
#include <curl/curl.h>
#include <pwd.h>
#include <unistd.h>

#include "data/string_list.h"

#define DEFAULT_ENDPOINT "https://huggingface.co"
#define TOKEN_FILE_LIMIT (64 * KIB)
#define MAX_TIMEOUT_SECONDS 3600

/* A new copy of one part, or null where it is absent. */
static char *copy_part(CURLU *url, CURLUPart which, unsigned flags)
{
    char *part = NULL;
    if (curl_url_get(url, which, &part, flags) != CURLUE_OK)
        return NULL;
    char *copy = text_copy(part);
    curl_free(part);
    return copy;
}

Path url_origin(const char *url)
{
    Path origin = {0};
    CURLU *parsed = curl_url();
    if (curl_url_set(parsed, CURLUPART_URL, url, 0) == CURLUE_OK) {
        AUTO_FREE char *scheme = copy_part(parsed, CURLUPART_SCHEME, 0);
        AUTO_FREE char *host = copy_part(parsed, CURLUPART_HOST, 0);
        AUTO_FREE char *port = copy_part(parsed, CURLUPART_PORT, CURLU_DEFAULT_PORT);
        if (host && port && (text_equal(scheme, "http") || text_equal(scheme, "https")))
            origin = path_format("%s://%s:%s", scheme, host, port);
    }
    curl_url_cleanup(parsed);
    for (char *letter = origin.text; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    return origin;
}

/* A new copy of a base address, with its user and password moved to new strings (null if absent). Null for
 * one that has no origin, or has a query or fragment. */
static char *url_without_credentials(const char *url, char **user, char **password)
{
    if (!url_origin(url).text[0] || strpbrk(url, "?#"))
        return NULL;
    CURLU *parsed = curl_url();
    curl_url_set(parsed, CURLUPART_URL, url, 0);
    *user = copy_part(parsed, CURLUPART_USER, CURLU_URLDECODE);
    *password = copy_part(parsed, CURLUPART_PASSWORD, CURLU_URLDECODE);
    curl_url_set(parsed, CURLUPART_USER, NULL, 0);
    curl_url_set(parsed, CURLUPART_PASSWORD, NULL, 0);
    char *bare = copy_part(parsed, CURLUPART_URL, 0);
    curl_url_cleanup(parsed);
    return bare;
}

Path url_escape(const char *text, const char *kept)
{
    Path escaped = {0};
    for (; *text; text++) {
        unsigned char byte = (unsigned char)*text;
        bool is_plain = (byte < 0x80 && isalnum(byte)) || strchr("-._~", byte) || strchr(kept, byte);
        text_append(escaped.text, sizeof escaped.text, is_plain ? "%c" : "%%%02X", byte);
    }
    return escaped;
}

const char *hub_variable(const char *name)
{
    const char *value = getenv(name);
    return value && value[0] ? value : NULL;
}

bool hub_variable_is_on(const char *name)
{
    return hub_variable(name) && text_is_among_any_case(hub_variable(name), NAMES("1", "on", "yes", "true"));
}

static long seconds_from(const char *name, long otherwise)
{
    const char *value = hub_variable(name);
    long seconds = value ? strtol(value, NULL, 10) : 0;
    return seconds > 0 ? MIN(seconds, MAX_TIMEOUT_SECONDS) : otherwise;
}

static const char *home_folder(void)
{
    const char *home = hub_variable("HOME");
    if (home)
        return home;
    const struct passwd *user = getpwuid(getuid());
    return user ? user->pw_dir : ".";
}

/* The path in a variable, with a leading ~ expanded: a Dockerfile or a .env file leaves it there. */
static Path path_from(const char *name, const char *otherwise)
{
    const char *path = hub_variable(name);
    if (!path)
        path = otherwise;
    if (text_equal(path, "~") || text_starts_with(path, "~/"))
        return path_format("%s%s", home_folder(), path + 1);
    return path_format("%s", path);
}

static Status read_endpoint(HubSettings *settings)
{
    const char *given = hub_variable("HF_ENDPOINT");
    char *endpoint =
        url_without_credentials(given ? given : DEFAULT_ENDPOINT, &settings->user, &settings->password);
    if (!endpoint) /* not quoted, since it may hold a password */
        return FAIL("HF_ENDPOINT: not a plain http:// or https:// address; fix it or unset it");
    for (size_t length = strlen(endpoint); text_ends_with(endpoint, "/");)
        endpoint[--length] = '\0';
    settings->endpoint = endpoint;
    return STATUS_OK;
}

/* Takes `text`, less the space around it, as the token. It goes into a header, so it must be one word. */
static Status take_token(HubSettings *settings, const char *source, const char *text)
{
    static const char space[] = " \t\r\n";
    text += strspn(text, space);
    int length = 0;
    while (isgraph((unsigned char)text[length]))
        length++;
    if (text[length + strspn(text + length, space)] != '\0')
        return FAIL("%s: the token holds spaces or odd characters; copy it again", source);
    if (length > 0) {
        settings->token = text_format("%.*s", length, text);
        settings->token_source = path_format("%s", source);
    }
    return STATUS_OK;
}

static Status read_token(HubSettings *settings, const char *login_file)
{
    static const char *const variables[] = {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"};
    for (int i = 0; i < COUNT_OF(variables); i++) {
        const char *value = hub_variable(variables[i]);
        if (value)
            return take_token(settings, variables[i], value);
    }
    if (access(login_file, R_OK) != 0) /* in a shared HF_HOME it may be someone else's */
        return STATUS_OK;
    AUTO_FREE char *text = NULL;
    TRY(file_read(login_file, TOKEN_FILE_LIMIT, &text, NULL));
    return take_token(settings, login_file, text);
}

Status hub_settings_read(HubSettings *settings)
{
    Path caches = path_from("XDG_CACHE_HOME", "~/.cache");
    Path home = path_from("HF_HOME", path_join(caches.text, "huggingface").text);
    Path older_cache = path_from("HUGGINGFACE_HUB_CACHE", path_join(home.text, "hub").text);
    settings->cache = path_from("HF_HUB_CACHE", older_cache.text);
    settings->answer_seconds = seconds_from("HF_HUB_ETAG_TIMEOUT", 10);
    settings->stall_seconds = seconds_from("HF_HUB_DOWNLOAD_TIMEOUT", 30);

    const char *offline = hub_variable("HF_HUB_OFFLINE") ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE";
    if (hub_variable_is_on(offline)) {
        settings->offline_variable = offline;
        return STATUS_OK;
    }
    TRY(read_endpoint(settings));
    settings->withholds_token = hub_variable_is_on(NO_IMPLICIT_TOKEN);
    if (settings->user || settings->withholds_token)
        return STATUS_OK;
    return read_token(settings, path_from("HF_TOKEN_PATH", path_join(home.text, "token").text).text);
}

void hub_settings_release(HubSettings *settings)
{
    free(settings->endpoint);
    free(settings->user);
    free(settings->password);
    free(settings->token);
}
