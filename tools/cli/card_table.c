/* What `plan` says of one card, and its table of cards and methods. */
#include <math.h>
#include <string.h>

#include "tools/cli/cli.h"
#include "tools/train/fit/outlook.h"
#include "data/size_text.h"

static double number(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

static const char *text(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static bool fits(const json_t *row)
{
    return json_is_true(json_object_get(row, "fits"));
}

/* To three figures, which is more than an estimate deserves; a dash where there is none. */
static Grouped estimate(const json_t *object, const char *key)
{
    double value = number(object, key);
    if (!json_object_get(object, key))
        return (Grouped){"-"};
    return grouped(value, value > 0 ? (int)MIN(MAX(2 - floor(log10(value)), 0), 9) : 0);
}

static Path example_text(const json_t *summary)
{
    const json_t *image = json_object_get(summary, "image_shape");
    if (!image)
        return path_format("%s tokens",
                           grouped(number(json_object_get(summary, "options"), "seq-len"), 0).text);
    return path_format("%lld x %lld pixels", json_integer_value(json_array_get(image, 1)),
                       json_integer_value(json_array_get(image, 0)));
}

Path batch_text(const json_t *summary, double examples)
{
    return path_format("%.0f %s %s", examples, json_object_get(summary, "image_shape") ? "images of" : "x",
                       example_text(summary).text);
}

static void print_reach(const Job *job, const json_t *outlook)
{
    const Options *o = &job->options;
    double batch = number(outlook, "largest_batch_size"), length = number(outlook, "longest_seq_len");
    double positions = number(outlook, "max_positions");
    if (!o->inference)
        printf("largest batch     %s, at %s\n", batch > 0 ? grouped(batch, 0).text : "none",
               example_text(outlook).text);
    if (!json_object_get(outlook, "longest_seq_len"))
        return;
    printf("longest sequence  %s%s", length > 0 ? grouped(length, 0).text : "none",
           length > 0 ? " tokens" : "");
    if (!o->inference)
        printf(", in a batch of %lld", (long long)o->batch_size);
    if (length > positions)
        printf("; the model was made for only %s", grouped(positions, 0).text);
    else if (length == positions && job->source.config.learned_positions)
        printf("; that is the model's own limit");
    putchar('\n');
}

static void print_fewest(const json_t *outlook)
{
    double fewest = number(outlook, "fewest_gpus");
    if (fewest == 0)
        puts("fewest cards      no number is enough, since each holds a whole batch and whole layers");
    else if (fewest > 1)
        printf("fewest cards      %s, with --zero %.0f\n", grouped(fewest, 0).text,
               number(outlook, "fewest_gpus_zero"));
    else if (number(outlook, "ranks") > 1)
        puts("fewest cards      1");
}

static void print_link(const char *name, const json_t *link)
{
    if (!link)
        return;
    printf("  over %-11sat least %s s at %g GB/s", name, estimate(link, "least_exchange_seconds").text,
           number(link, "gigabytes_per_second"));
    if (json_object_get(link, "least_step_seconds"))
        printf(", in a step of at least %s s", estimate(link, "least_step_seconds").text);
    putchar('\n');
}

static void print_exchanges(const Job *job, const json_t *outlook)
{
    const json_t *links = json_object_get(outlook, "links");
    printf("exchanged a step  %s, sent and received by each rank\n",
           size_text((int64_t)number(outlook, "exchanged_bytes")).text);
    print_link("PCIe", json_object_get(links, "pcie"));
    print_link("NVLink", json_object_get(links, "nvlink"));
    printf("%18s(an estimate from %s peak rates%s)\n", "",
           job_card(job) ? "the links'" : "typical GPU links'",
           job->options.ranks.count > BOARD_GPUS ? "; a network between machines is not counted" : "");
}

static void print_times(const Options *o, const json_t *outlook)
{
    if (o->inference)
        printf("time a token      at least %s s with a full cache",
               estimate(outlook, "least_token_seconds").text);
    else
        printf("time a step       at least %s s", estimate(outlook, "least_step_seconds").text);
    puts(" (an estimate from the card's peak rates; a real run is slower)");
    if (outlook_has_length(o)) {
        bool in_tokens = o->origin.tokens != UNSET;
        printf("the whole run     at least %s hours for %s %s", estimate(outlook, "least_hours").text,
               grouped(in_tokens ? o->tokens : o->examples, 0).text,
               in_tokens ? "tokens" : "examples");
        if (json_object_get(outlook, "least_cost"))
            printf(", costing at least %s", estimate(outlook, "least_cost").text);
        if (json_object_get(outlook, "least_cost") && o->ranks.count > 1)
            printf(" for all %d cards", o->ranks.count);
        putchar('\n');
    }
}

void print_outlook(const Job *job, const json_t *outlook)
{
    const Options *o = &job->options;
    if (job->cards.count > 0)
        print_reach(job, outlook);
    if (job->cards.count > 0 && !o->inference)
        print_fewest(outlook);
    if (o->ranks.count > 1)
        print_exchanges(job, outlook);
    if (job->cards.count > 0)
        print_times(o, outlook);
    if (job->cards.count > 0 || o->ranks.count > 1)
        putchar('\n');
}

/* The columns of estimates that were asked for. */
typedef struct {
    const char *titles[3], *keys[3];
    int count;
} Estimates;

static Estimates estimates_of(const Job *job)
{
    const Options *o = &job->options;
    bool inference = o->inference;
    return (Estimates){
        {inference ? "s/token" : "s/step", "hours", "cost"},
        {inference ? "least_token_seconds" : "least_step_seconds", "least_hours", "least_cost"},
        (job->cards.count > 0) + outlook_has_length(o) + (o->origin.price != UNSET),
    };
}

static const char *place_of(const json_t *row)
{
    const char *card = text(json_object_get(row, "card"), "name");
    return card ? card : "here";
}

static void print_row(const json_t *row, int method_width, const Estimates *estimates)
{
    const char *method = text(row, "method");
    print_plain(stdout, method);
    printf("%*s  %-10s", MAX(method_width - (int)strlen(method), 0), "", place_of(row));
    if (text(row, "error")) {
        fputs("  refused: ", stdout);
        print_prose(stdout, text(row, "error"));
        putchar('\n');
        return;
    }
    const json_t *memory = json_object_get(row, "memory");
    double sizes[] = {number(memory, "budget"), number(memory, "predicted"), number(row, "headroom"),
                      number(memory, "host")};
    printf("%5s", fits(row) ? "yes" : "no");
    for (int i = 0; i < COUNT_OF(sizes); i++)
        printf("%10s", grouped(sizes[i] / GIB, 2).text);
    for (int i = 0; i < estimates->count; i++)
        printf(" %9s", estimate(fits(row) ? row : NULL, estimates->keys[i]).text);
    const char *switches = text(row, "switches");
    printf("%s%s\n", fits(row) && *switches ? "  " : "", fits(row) ? switches : "");
}

static void print_cheapest(const json_t *rows)
{
    const json_t *cheapest = NULL;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i), *next = json_array_get(rows, i + 1);
        if (fits(row) && json_object_get(row, "least_cost") &&
            (!cheapest || number(row, "least_cost") < number(cheapest, "least_cost")))
            cheapest = row;
        if (!cheapest || text_equal(text(row, "method"), text(next, "method")))
            continue;
        printf("The least cost of %s is %s, on the %s.\n", text(cheapest, "method"),
               estimate(cheapest, "least_cost").text, text(json_object_get(cheapest, "card"), "title"));
        cheapest = NULL;
    }
}

/* `planned` is a row that was not refused, or null. */
static void print_heading(const Job *job, const json_t *planned, bool several_ranks)
{
    const Options *o = &job->options;
    fputs("model    ", stdout);
    print_plain(stdout, o->model);
    putchar('\n');
    const json_t *options = json_object_get(planned, "options");
    if (planned && o->inference)
        printf("context  %.0f tokens\n", number(options, "seq-len"));
    else if (planned)
        printf("step     %s%s\n",
               batch_text(planned, number(options, "batch-size") * number(options, "grad-accum")).text,
               several_ranks ? " a rank" : "");
    if (o->ranks.count > 1)
        printf("ranks    %d\n", o->ranks.count);
    if (!config_classifies(&job->source.config) &&
        number(options, "seq-len") > job->source.config.max_positions)
        printf("         the model was made for only %d\n", job->source.config.max_positions);
    if (job->cards.count == 0)
        printf("device   %s\n", job->device->description);
}

void print_comparison(const Job *job, const json_t *rows)
{
    Estimates estimates = estimates_of(job);
    int width = (int)strlen("method");
    const json_t *planned = NULL;
    bool several_ranks = false;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        width = MAX(width, (int)strlen(text(row, "method")));
        planned = planned || text(row, "error") ? planned : row;
        several_ranks |= number(row, "ranks") > 1;
    }
    print_heading(job, planned, several_ranks);
    printf("\n%-*s  %-10s%5s%10s%10s%10s%10s", width, "method", "card", "fits", "budget", "peak", "headroom",
           "host");
    for (int i = 0; i < estimates.count; i++)
        printf("%10s", estimates.titles[i]);
    puts("  switches needed");
    for (size_t i = 0; i < json_array_size(rows); i++)
        print_row(json_array_get(rows, i), width, &estimates);
    puts("\nSizes are in GiB. Where a run does not fit, they are the least that --fit can reach.");
    if (several_ranks)
        printf("They are one rank's.%s\n",
               estimates.count > 0 ? " Times and costs count all the ranks, joined by NVLink where it can be."
                                   : "");
    if (job->cards.count > 0 && job->options.origin.memory == UNSET)
        puts("A budget leaves out the driver's share of the GPU, but not a display's.");
    if (estimates.count > 0)
        puts("Times and costs are floors, estimated from each card's peak rates: a real run takes more.");
    print_cheapest(rows);
}
