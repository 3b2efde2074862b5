/* The runs of a page, read from their JSON, and what tells them apart. */
#pragma once

#include "tools/report/html.h"
#include "tools/report/profile.h"

typedef struct {
    const json_t *json, *options, *memory, *profile, *peak; /* all but the first may be null */
    const char *method, *device, *error;                    /* the last two may be null */
    int64_t parameters;                                     /* 0 where unknown */
    int64_t ranks, zero; /* 0 where unknown; a single rank has ZeRO stage 0 */
    ShortText batch;     /* such as "4 x 128 tokens"; empty where unknown */
    bool detailed;       /* its step and its tensors are shown */
} ReportRun;

typedef struct {
    ReportRun *items, *end; /* those of one method together */
    int count;
    bool devices_differ, models_differ, batches_differ, ranks_differ;
    bool several_ranks;     /* in some run */
    bool sweep;             /* some method ran at several batch sizes, lengths or image sizes */
    bool inference;         /* nothing is trained */
    int profiled, detailed; /* the runs that have a profile, and those of them that are shown */
} Runs;

/* It borrows from `array`. Release with free(runs.items). */
Runs runs_read(const json_t *array);

/* Each gives 0, or null, for what is absent. */
int64_t integer_in(const json_t *object, const char *key);
const char *run_text(const json_t *object, const char *key);

static inline int64_t run_bytes(const ReportRun *run, const char *key)
{
    return integer_in(run->memory, key);
}

static inline bool run_has(const ReportRun *run, const char *option)
{
    return json_is_true(json_member(run->options, option));
}

static inline bool tunes_on_pairs(const json_t *options)
{
    return text_equal(run_text(options, "objective"), "dpo");
}

static inline bool run_uses_adafactor(const ReportRun *run)
{
    return text_equal(run_text(run->options, "optimizer"), "adafactor");
}

bool run_offloads(const ReportRun *run, const char *what); /* a word of --offload */
bool run_is_simulated(const ReportRun *run);

/* The bytes of "host" or "disk" that the predicted peak leaves out. On the CPU it counts the host's. */
int64_t run_bytes_apart(const ReportRun *run, const char *tier);

/* The method, and whatever else sets this run apart from the others. */
void html_run_label(FILE *to, const Runs *runs, const ReportRun *run);
