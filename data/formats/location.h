/* Messages about a place in a data file. Each starts with "FILE:LINE: ". */
#pragma once

#include "data/files.h"
#include "data/json.h"
#include "engine/base/reporter.h"

typedef struct {
    const char *path;
    int64_t line; /* 0 where there is none */
    const Reporter *reporter;
    json_t *said; /* what note_once() and warn_once() have said; null at first */
} Location;

void location_release(Location *at);
Path location_text(const Location *at); /* "FILE:LINE", or "FILE" */

/* `return FAIL_AT(at, "what is wrong; the remedy")`. TRY_AT() adds the place to the failure of a call. */
#define FAIL_AT(at, ...)                                                                                     \
    (status_describe(__VA_ARGS__), FAIL("%s: %s", location_text(at).text, status_message()))
#define TRY_AT(at, call) TRY((call) == STATUS_OK ? STATUS_OK : FAIL_AT(at, "%s", status_message()))

void report_at(const Location *at, bool warns, const char *format, ...) PRINTF_LIKE(3);
#define warn_at(at, ...) report_at(at, true, __VA_ARGS__)

/* These say something only the first time for each format, however many records it holds for. */
void report_once(Location *at, bool warns, const char *format, ...) PRINTF_LIKE(3);
#define note_once(at, ...) report_once(at, false, __VA_ARGS__)
#define warn_once(at, ...) report_once(at, true, __VA_ARGS__)
