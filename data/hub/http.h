/* Requests to the Hub through libcurl. Redirects are followed here, one at a time, so that credentials go
 * only to the endpoint's own scheme, host and port. */
#pragma once

#include "data/hub/settings.h"
#include "engine/base/reporter.h"

#define HEADER_VALUE_SIZE 256

/* A text that is absent is empty, and a number is -1. */
typedef struct {
    long code;        /* the last response's HTTP status, or 0 if none came */
    bool is_cut_off;  /* the connection was made, and then broke */
    bool is_from_hub; /* the last request went to the endpoint, not to a host that it redirected to */

    /* Of the last response. */
    char etag[HEADER_VALUE_SIZE], error_code[HEADER_VALUE_SIZE], error_message[HEADER_VALUE_SIZE];
    int64_t length, range_start;
    int64_t wait_seconds; /* that the server asks for before another try */
    Path next_page;       /* of a long list */

    /* Of any response on the way: the Hub describes a large file in the redirect to its storage. */
    char commit[HEADER_VALUE_SIZE], linked_etag[HEADER_VALUE_SIZE];
    int64_t linked_size;
} HttpReply;

typedef struct {
    const char *url;
    int64_t first_byte; /* above 0, asks for a range */
    long connect_seconds, silence_seconds;

    /* Gets the pieces of a successful reply's body; its failure ends the request. Null asks for HEAD. */
    Status (*receive)(void *context, const HttpReply *reply, const char *bytes, size_t size);
    void *context;
} HttpRequest;

typedef struct Http Http; /* keeps its connections open between requests */

/* `settings` must outlive the client. */
Status http_open(const HubSettings *settings, Http **http);
void http_close(Http *http); /* null is fine */

/* Succeeds if a whole reply came, whatever its code. A failure's message names an origin and never a whole
 * address, which may be signed. */
Status http_perform(Http *http, const HttpRequest *request, HttpReply *reply);

/* Whether the same request may well succeed after a wait that is short enough to sit through. */
bool http_is_transient(const HttpReply *reply);

/* Sleeps before another try: a quarter of a second after one failure, and twice as long after each more; or,
 * with a note, for as long as the reply asks. */
void http_back_off(const HttpReply *reply, int failures, const Reporter *reporter);
