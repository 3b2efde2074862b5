/* What the environment says about the Hub, read as huggingface_hub reads it. */
#pragma once

#include "data/files.h"

#define NO_IMPLICIT_TOKEN "HF_HUB_DISABLE_IMPLICIT_TOKEN"

typedef struct {
    char *endpoint;        /* without credentials or a last slash, so it may be shown */
    char *user, *password; /* those inside HF_ENDPOINT, or null. They take the token's place */
    char *token;           /* or null */
    Path token_source;     /* the variable or file that gave the token, for messages */
    bool withholds_token;  /* by NO_IMPLICIT_TOKEN */
    Path cache;
    const char *offline_variable; /* the one that forbids the network, or null */
    long answer_seconds;          /* how long a look-up may be silent */
    long stall_seconds;           /* the same for a download */
} HubSettings;

/* Fills zeroed `settings`. Release them after a failure too. */
Status hub_settings_read(HubSettings *settings);
void hub_settings_release(HubSettings *settings);

/* An environment variable, or null where it is unset or empty. */
const char *hub_variable(const char *name);
bool hub_variable_is_on(const char *name);

/* ---- Web addresses, through libcurl's parser, so that heft checks the address that libcurl will use ---- */

/* "scheme://host:port", which holds no secret. Empty for anything but an http or https address. */
Path url_origin(const char *url);

/* Percent-encodes all but letters, digits, "-._~" and the characters in `kept`. */
Path url_escape(const char *text, const char *kept);
