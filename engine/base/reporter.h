/* How code below the command line tells the user things, without printing. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "engine/base/util.h"

typedef struct {
    const char *text; /* one line, or a few */
    bool warns;       /* the result may be spoilt; else it is a harmless fact */
    bool own;         /* a run's other ranks do not meet it */
} Message;

/* The warnings so far, each once. Empty when zeroed. */
typedef ARRAY(char *) Warnings;

void warnings_add(Warnings *warnings, const char *text); /* null takes none */
void warnings_clear(Warnings *warnings);

/* A null reporter, or a null callback, is silent. */
typedef struct {
    void (*say)(void *context, Message message);
    void (*progress)(void *context, const char *what, int64_t done_bytes, int64_t total_bytes);
    void *context;
    Warnings *warnings; /* keeps them, if it is not null */
} Reporter;

/* A harmless fact, or a choice made for the user. */
void report_note(const Reporter *reporter, const char *format, ...) PRINTF_LIKE(2);

/* What may spoil the result, and heft cannot decide. */
void report_warning(const Reporter *reporter, const char *format, ...) PRINTF_LIKE(2);

/* The same, of something that a run's other ranks do not meet. */
void report_own_warning(const Reporter *reporter, const char *format, ...) PRINTF_LIKE(2);

/* A long transfer. The last call for each `what` has done == total. */
void report_progress(const Reporter *reporter, const char *what, int64_t done_bytes, int64_t total_bytes);
