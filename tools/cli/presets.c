#include "tools/cli/presets.h"

#include <stdlib.h>
#include <string.h>

#include "data/size_text.h"
#include "models/families/families.h"
#include "models/layers/layers.h"
#include "tools/cli/commands.h"
#include "tools/cli/compare.h"
#include "tools/train/dry_run.h"
#include "tools/train/preset_data.h"

#define USUAL_METHODS "qlora,lora,adam8,mixed"
#define SHOWN 3     /* presets for each method, beside one that needs offload */
#define HOST_GIB 24 /* of RAM for that, which a machine with 32 can spare */

/* A preset may take fewer bytes per parameter than a larger one, where much of it is offloaded embeddings;
 * but not fewer than this share. */
#define LEAST_SHARE 0.5

typedef struct {
    const char *name;
    Config config;
    int64_t parameters;
} Sized;

typedef ARRAY(Sized) SizedPresets;

static int64_t count_parameters(const Config *config)
{
    Graph *graph = graph_create(1, 1, 1);
    Recipe recipe = {DTYPE_BF16, DTYPE_BF16, .seq_len = 1, .head = language_head};
    Model model = model_create(graph, config, recipe);
    model_add_program(&model, "evaluate", PASS_EVALUATE);
    int64_t count = model_parameter_count(&model);
    model_free(&model);
    graph_free(graph);
    return count;
}

static int larger_first(const void *a, const void *b)
{
    const Sized *x = a, *y = b;
    return x->parameters == y->parameters ? strcmp(x->name, y->name) : x->parameters < y->parameters ? 1 : -1;
}

/* Those that have trained weights on the Hub, largest first. */
static SizedPresets language_presets(void)
{
    SizedPresets presets = {0};
    for (int i = 0; preset_name(i); i++) {
        Sized preset = {preset_name(i)};
        if (!preset_hub_id(preset.name) || !read_language_preset(preset.name, &preset.config))
            continue;
        preset.parameters = count_parameters(&preset.config);
        ARRAY_PUSH(&presets, preset);
    }
    if (presets.items)
        qsort(presets.items, presets.count, sizeof *presets.items, larger_first);
    return presets;
}

typedef struct {
    const Setup *setup;
    SizedPresets presets;
    json_t *rows;
} Listing;

/* A walk down the presets, for one method. */
typedef struct {
    const char *entry;          /* of --methods */
    int64_t host_bytes;         /* 0 allows only the offload that was asked for */
    double bytes_per_parameter; /* the least of the plans so far, in VRAM and RAM, batch apart; 0 at first */
    int64_t first;              /* the index of the largest that fits */
    json_t *rows;
} Walk;

static Status try_preset(const Listing *l, const Sized *preset, Walk *walk)
{
    Machine machine = l->setup->machine;
    Settings common = l->setup->settings, chosen;
    common.source.config = preset->config;
    common.source.name = path_format("%s", preset->name);
    CHOOSE(&common.asked, model, preset->name);
    if (common.asked.offload_dir) /* which would else mean all the weights */
        CHOOSE(&common.asked, fit, true);
    if (walk->host_bytes)
        machine.budget.host_bytes = walk->host_bytes;
    Fitter fitter = {.keeps_offload = !walk->host_bytes};
    Status status = STATUS_OK;
    if (start_fitter(&common, walk->entry, &fitter) == STATUS_OK) { /* another family may take the options */
        const Candidate *leanest = fitter_leanest(&fitter);
        double own =
            (double)(leanest->predicted - leanest->arena + leanest->host) / (double)preset->parameters;
        walk->bytes_per_parameter = walk->bytes_per_parameter > 0 ? MIN(walk->bytes_per_parameter, own) : own;
        if (fitter_can_fit(&fitter, machine.budget)) {
            json_t *row = json_pack("{s:s, s:s, s:s}", "method", walk->entry, "preset", preset->name,
                                    "hub_id", preset_hub_id(preset->name));
            json_array_append_new(walk->rows, row);
            status = plan_row(&machine, &fitter, machine.gpu, &chosen, row);
        }
    }
    fitter_free(&fitter);
    return status;
}

/* What 4-bit weights alone would take on each rank, unless they were asked to go elsewhere. */
static double least_bytes_per_parameter(const Listing *l, const char *entry)
{
    Options o = l->setup->settings.asked;
    return options_set_method(&o, entry) == STATUS_OK && !o.offload && !o.offload_dir &&
                   o.origin.offload_layers == UNSET
               ? 0.5 / (double)MAX(o.gpus, 1)
               : 0;
}

/* Adds rows for the `most` largest that fit, of the first `count` presets. One that is far too large gets no
 * plan, unless it is the last. */
static Status walk_presets(const Listing *l, int64_t count, size_t most, Walk *walk)
{
    double lowest = least_bytes_per_parameter(l, walk->entry);
    for (int64_t i = 0; i < count && json_array_size(walk->rows) < most; i++) {
        const Sized *preset = &l->presets.items[i];
        if (json_array_size(walk->rows) == 0)
            walk->first = i;
        double least = LEAST_SHARE * MAX(walk->bytes_per_parameter, lowest) * (double)preset->parameters;
        if (least <= (double)(l->setup->machine.budget.bytes + walk->host_bytes) || i + 1 == l->presets.count)
            TRY(try_preset(l, preset, walk));
    }
    return STATUS_OK;
}

static Status add_method(const Listing *l, const char *entry)
{
    json_auto_t *on_gpu = json_array(), *rows = json_array();
    Walk plain = {entry, .rows = on_gpu}, offloading = {entry, HOST_GIB * GIB, .rows = rows};
    TRY(walk_presets(l, l->presets.count, SHOWN, &plain));
    bool planned = plain.bytes_per_parameter > 0;
    Path why = path_format("%s", planned ? "no preset fits" : status_message());
    if (planned)
        TRY(walk_presets(l, json_array_size(on_gpu) ? plain.first : l->presets.count, 1, &offloading));
    json_array_extend(rows, on_gpu);
    if (json_array_size(rows) == 0)
        json_array_append_new(rows,
                              json_pack("{s:s, s:o, s:b, s:s}", "method", entry, "card",
                                        gpu_json(l->setup->machine.gpu), "fits", false, "error", why.text));
    json_array_extend(l->rows, rows);
    return STATUS_OK;
}

static void print_listing(const Listing *l, const Options *o)
{
    const Settings *s = &l->setup->settings;
    printf("device   %s\n", l->setup->machine.device->description);
    printf("budget   %s\n", size_text(l->setup->machine.budget.bytes).text);
    printf("step     %lld%s x %d tokens%s\n\n", (long long)o->batch_size * o->grad_accum,
           has_pairs(s) ? " pairs of 2" : "", example_tokens(s), s->ranks.count > 1 ? " per rank" : "");
    print_plans(l->rows, o);
    int64_t host = 0; /* offload that was asked for has no limit */
    for (size_t i = 0; i < json_array_size(l->rows); i++)
        host = MAX(
            host, json_integer_value(json_member(json_member(json_array_get(l->rows, i), "memory"), "host")));
    printf("\nThese are each method's largest presets that fit. Sizes are in GiB, and host is the RAM for "
           "offload%s.\n",
           host > HOST_GIB * GIB ? "" : path_format(", up to %d", HOST_GIB).text);
    puts("Times are lower bounds, estimated from the GPU's peak rates: a real run takes more.");
    puts("Add --model and --method for the whole plan of one.");
}

static Status check_listing(const Options *o)
{
    static const char *const need_model[] = {"adapter", "revision", "out", "inference", "steps"};
    GpuList gpus = {0};
    Status status = gpus_named(o->card, &gpus);
    free(gpus.items);
    TRY(status);
    if (gpus.count > 1)
        return FAIL_USAGE("with no --model, --card lists what fits on one GPU; name one, or add --model");
    for (int i = 0; i < COUNT_OF(need_model); i++)
        if (!option_is_zero(o, option_named(need_model[i])))
            return FAIL_USAGE("--%s is for the plan of one model; add --model, or leave it out",
                              need_model[i]);
    return STATUS_OK;
}

Status list_presets(const Options *options, Goal goal, Setup **setup)
{
    Options o = *options;
    TRY(check_listing(&o));
    Path entries = o.methods || o.origin.method == UNSET
                       ? path_format("%s", o.methods ? o.methods : USUAL_METHODS)
                       : option_text(&o, option_named("method"));
    TRY(check_methods(entries));
    if (o.origin.data != UNSET && !has_run_length(&o))
        TRY(count_data_for_presets(&o, &CONSOLE));
    Options opened = o;
    CHOOSE(&opened, model, REFERENCE_PRESET); /* each plan puts its own in its place */
    DEFAULT(&opened, methods, USUAL_METHODS); /* so each takes its entry */
    goal.compares = true;
    TRY(open_run(&opened, goal, setup));

    Listing l = {*setup, language_presets(), json_array()};
    json_auto_t *result = json_pack("{s:o}", "runs", l.rows);
    Status status = STATUS_OK;
    for (char *rest = entries.text; rest && status == STATUS_OK;)
        status = add_method(&l, strsep(&rest, ","));
    if (status == STATUS_OK && o.json)
        print_json(result);
    else if (status == STATUS_OK)
        print_listing(&l, &o);
    free(l.presets.items);
    return status;
}
