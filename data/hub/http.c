#include "data/hub/http.h"

#include <ctype.h>
#include <curl/curl.h>
#include <stdio.h>
#include <strings.h>
#include <time.h>
#include <unistd.h>

#define MAX_REDIRECTS 10
#define IGNORED_BODY_LIMIT MIB
#define MAX_WAIT_SECONDS 300 /* the Hub counts requests in windows of five minutes */

struct Http {
    CURL *curl;
    const HubSettings *settings;
    Path hub_origin;
};

/* One request and its response, as libcurl's callbacks see them. */
typedef struct {
    const HttpRequest *request;
    HttpReply *reply;
    Status received;
    int64_t ignored_bytes;
} Transfer;

/* If `line` is the header `name`, copies its value, with what could upset a terminal replaced. */
static bool read_text(const char *line, const char *name, char value[HEADER_VALUE_SIZE])
{
    if (strncasecmp(line, name, strlen(name)) != 0)
        return false;
    line += strlen(name);
    line += strspn(line, " \t");
    snprintf(value, HEADER_VALUE_SIZE, "%.*s", (int)strcspn(line, "\r\n"), line);
    for (; *value; value++)
        *value = isprint((unsigned char)*value) ? *value : '?';
    return true;
}

static void read_number(const char *line, const char *name, int64_t *number)
{
    char value[HEADER_VALUE_SIZE];
    if (read_text(line, name, value) && isdigit((unsigned char)value[0]))
        *number = strtoll(value, NULL, 10);
}

/* Retry-After is seconds or a date. The Hub's own header reads like: RateLimit: "api";r=0;t=55 */
static void read_wait(const char *line, HttpReply *reply)
{
    char value[HEADER_VALUE_SIZE];
    const char *spent = read_text(line, "RateLimit:", value) ? strstr(value, ";r=0;t=") : NULL;
    if (spent && reply->code == 429 && reply->wait_seconds < 0)
        reply->wait_seconds = strtoll(strrchr(spent, '=') + 1, NULL, 10);
    if (read_text(line, "Retry-After:", value))
        reply->wait_seconds = isdigit((unsigned char)value[0]) ? strtoll(value, NULL, 10)
                                                               : curl_getdate(value, NULL) - time(NULL);
}

/* Link: <ADDRESS>; rel="next", <ADDRESS>; rel="last" */
static void read_next_page(const char *line, HttpReply *reply)
{
    if (strncasecmp(line, "Link:", strlen("Link:")) != 0)
        return;
    for (const char *start, *end = line; (start = strchr(end, '<')) && (end = strchr(start, '>'));) {
        Path parameters = path_format("%.*s", (int)strcspn(end, "<"), end);
        if (strstr(parameters.text, "rel=\"next\"") || strstr(parameters.text, "rel=next"))
            reply->next_page = path_format("%.*s", (int)(end - start - 1), start + 1);
    }
}

static void forget_last_response(HttpReply *reply)
{
    reply->code = 0;
    reply->etag[0] = reply->error_code[0] = reply->error_message[0] = reply->next_page.text[0] = '\0';
    reply->length = reply->range_start = reply->wait_seconds = -1;
}

static size_t on_header(char *bytes, size_t size, size_t count, void *context)
{
    HttpReply *reply = ((Transfer *)context)->reply;
    AUTO_FREE char *line = text_format("%.*s", (int)(size * count), bytes);
    if (text_starts_with(line, "HTTP/")) {
        forget_last_response(reply);
        reply->code = strtol(line + strcspn(line, " "), NULL, 10);
    }
    read_text(line, "ETag:", reply->etag);
    read_text(line, "X-Error-Code:", reply->error_code);
    read_text(line, "X-Error-Message:", reply->error_message);
    read_text(line, "X-Repo-Commit:", reply->commit);
    read_text(line, "X-Linked-Etag:", reply->linked_etag);
    read_number(line, "X-Linked-Size:", &reply->linked_size);
    read_number(line, "Content-Length:", &reply->length);
    read_number(line, "Content-Range: bytes", &reply->range_start);
    read_wait(line, reply);
    read_next_page(line, reply);
    return size * count;
}

static size_t on_body(char *bytes, size_t size, size_t count, void *context)
{
    Transfer *transfer = context;
    const HttpRequest *request = transfer->request;
    if (transfer->reply->code / 100 == 2)
        transfer->received = request->receive(request->context, transfer->reply, bytes, size * count);
    else
        transfer->ignored_bytes += (int64_t)(size * count);
    return transfer->received == STATUS_OK && transfer->ignored_bytes <= IGNORED_BODY_LIMIT ? size * count
                                                                                            : 0;
}

/* The libcurl in heft's wheel is Debian's, and knows only where Debian keeps the authorities. */
static void trust_system_authorities(CURL *curl)
{
    static const char *const bundles[] = {
        "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", /* Fedora and RHEL */
        "/etc/ssl/ca-bundle.pem",                            /* SUSE */
        "/etc/ssl/cert.pem",
    };
    if (access("/etc/ssl/certs/ca-certificates.crt", F_OK) == 0)
        return;
    for (int i = 0; i < COUNT_OF(bundles); i++) {
        if (access(bundles[i], R_OK) == 0) {
            curl_easy_setopt(curl, CURLOPT_CAINFO, bundles[i]);
            curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
            return;
        }
    }
}

/* libcurl reads the proxy variables itself, but leaves these to the curl program. */
static void trust_named_authorities(CURL *curl)
{
    const char *bundle = hub_variable("CURL_CA_BUNDLE"), *folder = hub_variable("SSL_CERT_DIR");
    if (!bundle)
        bundle = hub_variable("SSL_CERT_FILE");
    if (!bundle)
        bundle = hub_variable("REQUESTS_CA_BUNDLE");
    if (bundle)
        curl_easy_setopt(curl, CURLOPT_CAINFO, bundle);
    if (folder)
        curl_easy_setopt(curl, CURLOPT_CAPATH, folder);
}

static void add_credentials(CURL *curl, const HubSettings *settings)
{
    if (settings->token) {
        curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, settings->token);
    } else if (settings->user) {
        curl_easy_setopt(curl, CURLOPT_USERNAME, settings->user);
        curl_easy_setopt(curl, CURLOPT_PASSWORD, settings->password ? settings->password : "");
    }
}

/* Starts from a clean handle, so that no option, least of all a credential, outlives its request. */
static void prepare(const Http *http, const char *url, Transfer *transfer)
{
    CURL *curl = http->curl;
    const HttpRequest *request = transfer->request;
    curl_easy_reset(curl);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_NOBODY, (long)!request->receive);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "heft/" HEFT_VERSION);
    curl_easy_setopt(curl, CURLOPT_ACCEPT_ENCODING, "identity"); /* sizes and ranges must be the file's */
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)(256 * KIB));
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, request->connect_seconds);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, request->silence_seconds);
    curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
    if (request->first_byte > 0)
        curl_easy_setopt(curl, CURLOPT_RANGE, path_format("%lld-", (long long)request->first_byte).text);
    trust_system_authorities(curl);
    trust_named_authorities(curl);
    if (transfer->reply->is_from_hub)
        add_credentials(curl, http->settings);
}

static bool broke_connection(CURLcode result)
{
    return result == CURLE_PARTIAL_FILE || result == CURLE_GOT_NOTHING || result == CURLE_SEND_ERROR ||
           result == CURLE_RECV_ERROR || result == CURLE_HTTP2 || result == CURLE_HTTP2_STREAM;
}

/* libcurl's detailed message is not used: it can quote an address or a proxy's password. */
static Status explain_failure(CURLcode result, const char *origin, const HttpReply *reply)
{
    const char *cause = curl_easy_strerror(result);
    if (result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CACERT_BADFILE)
        return FAIL("the certificate of %s cannot be verified (%s); install ca-certificates, or name your "
                    "network's authority in CURL_CA_BUNDLE",
                    origin, cause);
    if (reply->is_cut_off)
        return FAIL("the connection to %s broke (%s); check the network and try again", origin, cause);
    return FAIL("the network is unreachable: no answer from %s (%s); check the connection and any proxy",
                origin, cause);
}

static Status transfer_once(Http *http, const char *url, const HttpRequest *request, HttpReply *reply)
{
    Path origin = url_origin(url);
    Transfer transfer = {.request = request, .reply = reply};
    forget_last_response(reply);
    reply->is_from_hub = text_equal(origin.text, http->hub_origin.text);
    prepare(http, url, &transfer);
    CURLcode result = curl_easy_perform(http->curl);
    TRY(transfer.received);
    if (result == CURLE_OK || transfer.ignored_bytes > IGNORED_BODY_LIMIT)
        return STATUS_OK;
    reply->is_cut_off = reply->code != 0 || broke_connection(result);
    return explain_failure(result, origin.text, reply);
}

/* Where the last response redirects to, or null if it is the answer. Lasts until the next request. */
static const char *next_address(const Http *http, const HttpRequest *request, const HttpReply *reply)
{
    bool is_described = !request->receive && reply->linked_etag[0] && reply->linked_size >= 0;
    char *location = NULL;
    if (reply->code / 100 == 3 && !is_described)
        curl_easy_getinfo(http->curl, CURLINFO_REDIRECT_URL, &location);
    return location;
}

static Status check_redirect(const Http *http, const char *location, int redirects)
{
    const char *hub = http->hub_origin.text;
    if (redirects > MAX_REDIRECTS)
        return FAIL("%s redirects without end; check HF_ENDPOINT and any proxy", hub);
    if (!text_starts_with(url_origin(location).text, text_starts_with(hub, "https:") ? "https:" : "http"))
        return FAIL("%s redirects to an unsafe kind of address; check HF_ENDPOINT and any proxy", hub);
    return STATUS_OK;
}

Status http_perform(Http *http, const HttpRequest *request, HttpReply *reply)
{
    *reply = (HttpReply){.linked_size = -1};
    TRY(transfer_once(http, request->url, request, reply));
    const char *location;
    for (int redirects = 1; (location = next_address(http, request, reply)); redirects++) {
        TRY(check_redirect(http, location, redirects));
        AUTO_FREE char *url = text_copy(location);
        TRY(transfer_once(http, url, request, reply));
    }
    return STATUS_OK;
}

Status http_open(const HubSettings *settings, Http **http)
{
    CURL *curl = curl_easy_init();
    if (!curl)
        return FAIL("libcurl failed to start; check its installation");
    *http = host_zeroed(1, sizeof **http);
    **http = (Http){.curl = curl, .settings = settings, .hub_origin = url_origin(settings->endpoint)};
    return STATUS_OK;
}

void http_close(Http *http)
{
    if (http)
        curl_easy_cleanup(http->curl);
    free(http);
}

bool http_is_transient(const HttpReply *reply)
{
    if (reply->wait_seconds > MAX_WAIT_SECONDS)
        return false;
    return reply->is_cut_off || reply->code == 408 || reply->code == 429 || reply->code == 500 ||
           (reply->code >= 502 && reply->code <= 504);
}

void http_back_off(const HttpReply *reply, int failures, const Reporter *reporter)
{
    if (reply->wait_seconds <= 0) {
        usleep(125000u << failures);
        return;
    }
    report_note(reporter, "the server is busy (HTTP %ld); waiting %lld s, as it asks", reply->code,
                (long long)reply->wait_seconds);
    sleep((unsigned)MIN(reply->wait_seconds, MAX_WAIT_SECONDS));
}
