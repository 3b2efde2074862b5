#include "tools/report/runs.h"

#include <stdlib.h>
#include <string.h>

#define MAX_DETAILED 12

int64_t integer_in(const json_t *object, const char *key)
{
    return json_integer_value(json_member(object, key));
}

const char *run_text(const json_t *object, const char *key)
{
    return json_string_value(json_member(object, key));
}

static ShortText batch_text(const json_t *run)
{
    const json_t *options = json_member(run, "options"), *image = json_member(run, "image_shape");
    long long size = integer_in(options, "batch-size"), length = integer_in(options, "seq-len");
    if (image)
        return short_text("%lld images, %lld " TIMES " %lld", size, (long long)integer_at(image, 1),
                          (long long)integer_at(image, 0));
    if (!length)
        return (ShortText){""};
    return tunes_on_pairs(options)
               ? short_text("%lld pair%s of 2 " TIMES " %lld tokens", size, size == 1 ? "" : "s", length)
               : short_text("%lld " TIMES " %lld tokens", size, length);
}

static int64_t zero_stage(const json_t *run)
{
    const char *stage = run_text(json_member(run, "options"), "zero");
    return stage && integer_in(run, "ranks") > 1 ? strtol(stage, NULL, 10) : 0;
}

static ReportRun run_of(const json_t *json)
{
    return (ReportRun){
        .json = json,
        .options = json_member(json, "options"),
        .memory = json_member(json, "memory"),
        .profile = json_member(json, "memory_profile"),
        .peak = json_member(json_member(json, "memory_profile"), "peak"),
        .method = run_text(json, "method") ? run_text(json, "method") : "",
        .device = run_text(json, "device"),
        .error = run_text(json, "error"),
        .parameters = integer_in(json, "parameters"),
        .ranks = integer_in(json, "ranks"),
        .zero = zero_stage(json),
        .batch = batch_text(json),
    };
}

static void group_by_method(Runs *runs)
{
    for (int i = 1; i < runs->count; i++) {
        ReportRun run = runs->items[i];
        int place = i;
        while (place > 0 && !text_equal(runs->items[place - 1].method, run.method))
            place--;
        if (place == 0)
            continue;
        memmove(runs->items + place + 1, runs->items + place, (i - place) * sizeof run);
        runs->items[place] = run;
    }
}

static void note_differences(Runs *runs, const ReportRun *a, const ReportRun *b)
{
    bool batches = a->batch.text[0] && b->batch.text[0] && !text_equal(a->batch.text, b->batch.text);
    runs->batches_differ |= batches;
    runs->sweep |= batches && text_equal(a->method, b->method) && text_equal(a->device, b->device);
    runs->devices_differ |= a->device && b->device && !text_equal(a->device, b->device);
    runs->ranks_differ |= a->ranks && b->ranks && a->ranks != b->ranks;
    runs->models_differ |= a->parameters && b->parameters && a->parameters != b->parameters;
}

static int64_t peak_of(const ReportRun *run)
{
    return integer_in(run->peak, "bytes");
}

/* A method's step has one shape at any size and on any device, so its largest run stands for the rest. */
static void choose_detailed(Runs *runs)
{
    for (int first = 0, end = 0; first < runs->count; first = end) {
        ReportRun *largest = &runs->items[first];
        for (; end < runs->count && text_equal(runs->items[end].method, largest->method); end++) {
            runs->profiled += peak_of(&runs->items[end]) > 0;
            if (peak_of(&runs->items[end]) > peak_of(largest))
                largest = &runs->items[end];
        }
        largest->detailed = peak_of(largest) > 0 && runs->detailed < MAX_DETAILED;
        runs->detailed += largest->detailed;
    }
}

Runs runs_read(const json_t *array)
{
    Runs runs = {.count = (int)json_array_size(array)};
    runs.items = host_zeroed(runs.count + 1, sizeof *runs.items);
    runs.end = runs.items + runs.count;
    for (int i = 0; i < runs.count; i++) {
        runs.items[i] = run_of(json_array_get(array, i));
        runs.inference |= run_has(&runs.items[i], "inference");
        runs.several_ranks |= runs.items[i].ranks > 1;
        for (int earlier = 0; earlier < i; earlier++)
            note_differences(&runs, &runs.items[earlier], &runs.items[i]);
    }
    group_by_method(&runs);
    choose_detailed(&runs);
    return runs;
}

bool run_offloads(const ReportRun *run, const char *what)
{
    const char *offload = run_text(run->options, "offload");
    return offload && strstr(offload, what);
}

bool run_is_simulated(const ReportRun *run)
{
    return run->device && strcasestr(run->device, "simulated");
}

int64_t run_bytes_apart(const ReportRun *run, const char *tier)
{
    bool counted = run_bytes(run, "predicted") > run_bytes(run, "planned") + run_bytes(run, "overhead");
    return counted && text_equal(tier, "host") ? 0 : run_bytes(run, tier);
}

/* A sweep gives each run its value under a key of its own, even if the run was refused. */
static void put_varied(FILE *to, const ReportRun *run, const char *key)
{
    if (integer_in(run->json, key) > 0)
        fprintf(to, " <span class='detail'>%s %lld</span>", key, (long long)integer_in(run->json, key));
}

static void put_detail(FILE *to, const char *lead, const char *text)
{
    if (text && *text)
        html_wrap(to, short_text(" <span class='detail'>%s", lead).text, text, "</span>");
}

void html_run_label(FILE *to, const Runs *runs, const ReportRun *run)
{
    html_wrap(to, "<b class='method'>", run->method, "</b>");
    if (runs->batches_differ && run->batch.text[0]) {
        fprintf(to, " <span class='detail'>%s</span>", run->batch.text);
    } else {
        put_varied(to, run, "batch-size");
        put_varied(to, run, "seq-len");
        put_varied(to, run, "image-size");
    }
    put_varied(to, run, "layers");
    if (runs->models_differ && run->parameters)
        fprintf(to, " <span class='detail'>%s parameters</span>", count_text(run->parameters).text);
    if (runs->ranks_differ)
        put_varied(to, run, "ranks");
    if (runs->devices_differ)
        put_detail(to, "", run->device);
    put_detail(to, "with ", run_text(run->json, "switches"));
}
