#include "tools/train/fit/outlook.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cuda/target.h"
#include "tools/train/fit/fewest.h"
#include "tools/train/fit/reach.h"
#include "tools/train/stages/settings.h"
#include "tools/train/result/report.h"
#include "tools/train/result/summary.h"

#define NO_PRICE (-1.0)
#define TYPICAL_LINKS "A100" /* the card whose links a plan on the CPU assumes */

/* What --price asks for an hour of `card`: its own figure, or else the one without a name. */
static Status read_price(const Option *option, const GpuSpec *card, double *price)
{
    double own = NO_PRICE, common = NO_PRICE;
    Path copy = path_format("%s", option->text ? option->text : "");
    for (char *rest = option->text ? copy.text : NULL, *end; rest;) {
        char *figure = strsep(&rest, ",");
        const GpuSpec *named = NULL;
        if (strchr(figure, '=') && gpu_named(strsep(&figure, "="), &named) != STATUS_OK)
            return FAIL_USAGE("--price: %s", status_message());
        double value = strtod(figure, &end);
        if (end == figure || *end || !(value >= 0 && value <= 1e9))
            return FAIL_USAGE("--price takes a number such as 0.40, or one for each card as in "
                              "rtx4090=0.40,h100=2.50, not \"%s\"",
                              option->text);
        if (!named || named == card)
            *(named ? &own : &common) = value;
    }
    *price = own != NO_PRICE ? own : common;
    return STATUS_OK;
}

Status outlook_check(const Options *o)
{
    const char *unit = o->origin.tokens != UNSET ? "tokens" : "examples";
    if (o->origin.tokens != UNSET && o->origin.examples != UNSET)
        return FAIL_USAGE("--tokens and --examples both give the length of the run; give one");
    if (o->origin.price != UNSET && !outlook_has_length(o))
        return FAIL_USAGE(
            "--price needs the length of the run; add --tokens or --examples, such as --tokens 1e8");
    if (outlook_has_length(o) && o->origin.card == UNSET)
        return FAIL_USAGE("--%s needs a card's rates; add --card NAME or --card all", unit);
    if (outlook_has_length(o) && o->inference)
        return FAIL_USAGE("--%s counts %s to train on, and --inference trains none; leave one out", unit,
                          unit);
    if (o->origin.method == GIVEN && o->origin.methods == GIVEN)
        return FAIL_USAGE("--method and --methods both say what to plan; give one");
    double price;
    return read_price(&o->price, NULL, &price);
}

static json_t *card_json(const GpuSpec *card)
{
    Rates r = card->rates;
    return json_pack("{s:s, s:s, s:I, s:i, s:f, s:f, s:f, s:f, s:f}", "name", card->name, "title",
                     card->title, "memory", (json_int_t)gpu_bytes(card), "architecture", card->architecture,
                     "tensor_teraflops", r.tensor_teraflops, "fp32_teraflops", r.fp32_teraflops,
                     "memory_gigabytes_per_second", r.memory_gigabytes, "link_gigabytes_per_second",
                     r.link_gigabytes, "nvlink_gigabytes_per_second", card->nvlink.gigabytes);
}

static json_t *link_json(const Work *work, Rates rates, double gigabytes, bool with_step)
{
    rates.peer_gigabytes = gigabytes;
    json_t *link = json_pack("{s:f, s:f}", "gigabytes_per_second", gigabytes, "least_exchange_seconds",
                             (double)work_sent_bytes(work) / (gigabytes * 1e9));
    if (with_step)
        json_object_set_new(link, "least_step_seconds", json_real(work_seconds(work, rates)));
    return link;
}

/* `card` is null on the CPU. */
static void add_exchanges(json_t *object, const Options *o, const GpuSpec *card, const Work *work)
{
    if (o->ranks.count == 1)
        return;
    card = card ? card : gpu_like(TYPICAL_LINKS);
    bool named = o->origin.card != UNSET;
    json_t *links =
        json_pack("{s:o}", "pcie", link_json(work, card->rates, card->rates.link_gigabytes, named));
    if (gpu_has_nvlink(card, o->ranks.count))
        json_object_set_new(links, "nvlink", link_json(work, card->rates, card->nvlink.gigabytes, named));
    json_object_set_new(object, "exchanged_bytes", json_integer(work_sent_bytes(work)));
    json_object_set_new(object, "links", links);
}

static void add_times(json_t *object, const Options *o, const GpuSpec *card, const Work *work)
{
    int ranks = o->ranks.count;
    double seconds = work_seconds(work, gpu_rates(card, ranks)), price;
    json_object_set_new(object, o->inference ? "least_token_seconds" : "least_step_seconds",
                        json_real(seconds));
    if (!outlook_has_length(o))
        return;
    double micro_batches = o->origin.tokens != UNSET ? o->tokens / (double)work->tokens
                                                     : o->examples / (double)o->batch_size;
    double steps = ceil(micro_batches / (double)(o->grad_accum * ranks));
    double hours = steps * seconds / 3600;
    json_object_set_new(object, "least_hours", json_real(hours));
    if (read_price(&o->price, card, &price) == STATUS_OK && price != NO_PRICE)
        json_object_set_new(object, "least_cost", json_real(hours * price * ranks));
}

static void add_reach(json_t *object, const Job *job)
{
    if (!job->options.inference) {
        Fewest fewest = job_fewest_ranks(job);
        json_object_set_new(object, "largest_batch_size", json_integer(job_largest_batch(job)));
        json_object_set_new(object, "fewest_gpus", json_integer(fewest.ranks));
        json_object_set_new(object, "fewest_gpus_zero", json_integer(fewest.zero));
    }
    if (config_task(&job->source.config) == TASK_IMAGE_CLASSES)
        return;
    json_object_set_new(object, "longest_seq_len", json_integer(job_longest_sequence(job)));
    json_object_set_new(object, "max_positions", json_integer(job->source.config.max_positions));
}

Work job_work(const Job *job)
{
    const CompiledRun *compiled = job->compiled;
    return work_of(compiled, compiled->step ? job->options.grad_accum : 1, &job->device->target);
}

json_t *job_outlook(const Job *job)
{
    json_t *summary = job_summary(job, NULL);
    const GpuSpec *card = job_card(job);
    Work work = job_work(job);
    add_exchanges(summary, &job->options, card, &work);
    if (job->cards.count > 0) {
        json_object_set_new(summary, "card", card_json(card));
        json_object_set_new(summary, "headroom", json_integer(job->budget - job->compiled->predicted));
        add_times(summary, &job->options, card, &work);
        add_reach(summary, job);
    }
    work_free(&work);
    return summary;
}

#define KINDS_OF_CARD 4 /* with fp16, bf16 too, or FP8 too; and sm_90 */

/* One method's plans. They are the same for all cards with the same formats and overhead. */
typedef struct {
    const Job *job;
    const char *entry;             /* of --methods */
    Fitter fitters[KINDS_OF_CARD]; /* each starts when a card needs it */
    Path refusals[KINDS_OF_CARD];
} Contender;

/* The fitter that has such a target, or else the first that has not started. */
static int kind_of(const Contender *c, const Target *target)
{
    for (int kind = 0;; kind++) {
        assert(kind < KINDS_OF_CARD);
        const Target *known = &c->fitters[kind].target;
        if (!c->fitters[kind].source ||
            (known->slow_bf16 == target->slow_bf16 && known->lacks_fp8 == target->lacks_fp8 &&
             known->overhead == target->overhead))
            return kind;
    }
}

static Status start_fitter(const Contender *c, const Target *target, Fitter *fitter)
{
    const Job *job = c->job;
    *fitter = job_fitter(job, options_copy(&job->asked));
    fitter->target = *target;
    option_unset(&fitter->options.methods);
    if (job->asked.origin.methods != UNSET)
        TRY(options_set_method(&fitter->options, c->entry));
    options_imagine_ranks(&fitter->options);
    TRY(options_resolve(&fitter->options, job->command, &job->source, target, NULL));
    return fitter_leanest(fitter)->sizes ? STATUS_OK : STATUS_FAILED; /* the message is its plan's */
}

static Budget room_on(const Job *job, const GpuSpec *card, int ranks)
{
    Budget room = job_room(job);
    if (card)
        room = (Budget){job->asked.origin.memory != UNSET ? job->budget : gpu_usable_bytes(card), INT64_MAX,
                      gpu_rates(card, ranks)};
    return room;
}

static json_t *planned_row(const Job *job, Fitter *fitter, const GpuSpec *card)
{
    Budget room = room_on(job, card, fitter->options.ranks.count);
    bool as_given = !fitter->options.fit && fitter_fits_as_given(fitter, &room);
    const Candidate *chosen = as_given ? fitter_as_given(fitter) : fitter_choose(fitter, &room);
    Options o = fitter_options(fitter, chosen->choice);
    if (card)
        option_replace_text(&o, &o.card, card->name);
    json_t *row =
        summary_of(chosen->sizes, room.budget, candidate_fits(chosen, &room),
                   card ? card->title : job->device->description, options_json(&o, fitter->command));
    json_object_set_new(row, "headroom", json_integer(room.budget - chosen->predicted));
    json_object_set_new(row, "switches", json_string(fitter_flags(fitter, chosen->choice).text));
    if (options_train(&o, fitter->command))
        summary_add_flops(row, &chosen->work, o.ranks);
    add_exchanges(row, &o, card ? card : job_card(job), &chosen->work);
    if (card)
        add_times(row, &o, card, &chosen->work);
    options_free(&o);
    return row;
}

/* With no card, on the job's own device. */
static json_t *row_on(Contender *c, const GpuSpec *card)
{
    const Job *job = c->job;
    Target target = card ? cuda_target(card->architecture) : job->device->target;
    int kind = kind_of(c, &target);
    Fitter *fitter = &c->fitters[kind];
    Path *refusal = &c->refusals[kind];
    if (!fitter->source && start_fitter(c, &target, fitter) != STATUS_OK)
        *refusal = path_format("%s", status_message());
    json_t *row = refusal->text[0] ? json_pack("{s:b, s:s}", "fits", false, "error", refusal->text)
                                   : planned_row(job, fitter, card);
    json_object_set_new(row, "method", json_string(c->entry));
    if (card)
        json_object_set_new(row, "card", card_json(card));
    return row;
}

/* A slip in an entry stops everything, where a combination that cannot work is only a row. */
static Status check_entries(const char *entries)
{
    Path copy = path_format("%s", entries);
    Options o = options_create();
    const Option *common[] = {&o.model, &o.adapter, &o.memory, &o.device, &o.threads, &o.out, &o.config};
    Status status = STATUS_OK;
    for (char *rest = copy.text; rest && status == STATUS_OK;) {
        const char *entry = strsep(&rest, ",");
        status = options_set_method(&o, entry);
        for (int i = 0; status == STATUS_OK && i < COUNT_OF(common); i++)
            if (common[i]->origin == GIVEN)
                status = FAIL_USAGE("--methods %s: the rows of a plan share one model, device and budget; "
                                    "give that option on its own",
                                    entry);
    }
    options_free(&o);
    return status;
}

Status job_compare(const Job *job, json_t **rows)
{
    *rows = json_array();
    const Options *o = &job->asked;
    Path entries =
        path_format("%s", o->origin.methods != UNSET ? o->methods : method_name(o, &job->source));
    TRY(check_entries(entries.text));
    for (char *rest = entries.text; rest;) {
        Contender contender = {job, strsep(&rest, ",")};
        for (int64_t i = 0; i < MAX(job->cards.count, 1); i++)
            json_array_append_new(*rows, row_on(&contender, job->cards.count ? job->cards.items[i] : NULL));
        for (int i = 0; i < COUNT_OF(contender.fitters); i++)
            fitter_free(&contender.fitters[i]);
    }
    return STATUS_OK;
}

/* A row's options are a valid --config, from which its plan is made again. */
static Status add_to_report(const Job *job, const json_t *row, json_t *runs)
{
    if (json_member(row, "error")) {
        json_array_append_new(runs, json_deep_copy(row));
        return STATUS_OK;
    }
    Job again = {job->command, .options = options_create()};
    Status status = options_take_config(&again.options, json_object_get(row, "options"), job->command);
    options_imagine_ranks(&again.options);
    if (status == STATUS_OK)
        status = blueprint_create(&again.options, job->command, &job->workload, &job->source,
                                  &job->device->target, &again.compiled);
    if (status == STATUS_OK)
        json_array_append_new(runs, job_report_run(&again, row, NULL));
    compiled_free(again.compiled);
    options_free(&again.options);
    return status;
}

Status job_report_comparison(const Job *job, const json_t *rows)
{
    json_t *runs = json_array();
    Status status = STATUS_OK;
    size_t cards = (size_t)MAX(job->cards.count, 1);
    for (size_t first = 0; status == STATUS_OK && first < json_array_size(rows); first += cards) {
        size_t shown = first;
        while (shown + 1 < first + cards && !json_is_true(json_member(json_array_get(rows, shown), "fits")))
            shown++;
        status = add_to_report(job, json_array_get(rows, shown), runs);
    }
    if (status == STATUS_OK)
        status = job_report_save(&job->options, runs, job->reporter);
    json_decref(runs);
    return status;
}
