#include "tools/train/checkpoint/fingerprint.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "data/files.h"
#include "data/weights/weight_files.h"
#include "models/io/classes.h"
#include "models/io/weights.h"

static uint32_t classes_checksum(const Classes *classes)
{
    uint32_t checksum = 0;
    for (int32_t i = 0; i < classes_count(classes); i++)
        checksum = checksum_add(checksum, classes_name(classes, i), strlen(classes_name(classes, i)) + 1);
    return checksum;
}

static json_t *describe_data(const Examples *examples, const Classes *classes)
{
    const Dataset *data = examples->dataset;
    if (!data)
        return json_null();
    DatasetCounts counts = dataset_counts(data);
    json_t *json = json_pack("{s:I, s:I, s:I}", "examples", (json_int_t)counts.examples, "tokens",
                             (json_int_t)counts.tokens, "crc32", (json_int_t)dataset_checksum(data));
    if (classes)
        json_object_set_new(json, "classes", json_integer(classes_checksum(classes)));
    if (examples->images)
        json_object_set_new(json, "images", json_integer(image_set_fingerprint(examples->images)));
    return json;
}

static uint32_t json_checksum(const json_t *value)
{
    size_t flags = JSON_ENCODE_ANY | JSON_COMPACT | JSON_SORT_KEYS | JSON_REAL_PRECISION(15),
           size = json_dumpb(value, NULL, 0, flags);
    char *text = host_zeroed(size, 1);
    json_dumpb(value, text, size, flags);
    uint32_t checksum = checksum_add(0, text, size);
    free(text);
    return checksum;
}

static uint32_t config_checksum(const Source *source)
{
    /* Saving a model rewrites these, and they change no step but through the data. */
    static const char *const idle[] = {"dtype",        "torch_dtype",          "bos_token_id",
                                       "eos_token_id", "transformers_version", "_name_or_path"};
    json_t *config = json_copy(source->json);
    for (int i = 0; i < COUNT_OF(idle); i++)
        json_object_del(config, idle[i]);
    if (source->has_preprocess)
        json_object_set_new(config, PREPROCESS_FILE, preprocess_to_json(&source->preprocess));
    uint32_t checksum = json_checksum(config);
    json_decref(config);
    return checksum;
}

json_t *fingerprint_create(const Settings *settings, const Data *data, int64_t total_steps)
{
    const Source *source = &settings->source;
    BatchOptions b = batch_options(settings);
    return json_pack("{s:I, s:{s:I, s:o, s:o, s:I}, s:o}", "steps", (json_int_t)total_steps, "inputs",
                     "rows_per_step", (json_int_t)b.batch_size * b.grad_accum * b.ranks, "data",
                     describe_data(&data->main, source->classes), "held_out",
                     describe_data(&data->held_out, source->classes), "config",
                     (json_int_t)config_checksum(source), "options", options_json(&settings->options));
}

/* A sum over the tensors, so that neither order nor shards matter. Null where there are no files. */
static Status add_sample(const Model *model, WeightSet set, const WeightFiles *files, json_t *inputs,
                         const char *key)
{
    if (files)
        TRY(weights_check(model, set, files, NULL));
    uint32_t sum = 0;
    for (int64_t i = 0; files && i < model->parameters.count; i++) {
        const Parameter *parameter = &model->parameters.items[i];
        uint32_t checksum = 0;
        if (is_read_from(parameter, set))
            TRY(tensor_fingerprint(weights_find(model, parameter, files), &checksum));
        sum += checksum;
    }
    json_object_set_new(inputs, key, files ? json_integer(sum) : json_null());
    return STATUS_OK;
}

/* Files that lack a classifier's pooler are sampled for the model that setup_load() will make of them. */
static Status add_base_sample(const CompiledRun *compiled, const WeightFiles *base, json_t *inputs)
{
    Settings settings = *compiled->settings;
    Source *source = &settings.source;
    if (!base ||
        !classes_supply_pooler(&source->config, base, source_has_adapter(source) ? &source->lora : NULL))
        return add_sample(&compiled->model, WEIGHTS_OF_BASE, base, inputs, "weights");
    CompiledRun *revised = NULL;
    Status status = compile(&settings, &revised);
    if (status == STATUS_OK)
        status = add_sample(&revised->model, WEIGHTS_OF_BASE, base, inputs, "weights");
    compiled_free(revised);
    return status;
}

Status fingerprint_add_weights(const CompiledRun *compiled, json_t *fingerprint)
{
    json_t *inputs = json_object_get(fingerprint, "inputs");
    if (json_object_get(inputs, "weights"))
        return STATUS_OK;
    Source quiet = compiled->settings->source; /* setup_load() gives the warnings about these files */
    quiet.reporter = NULL;
    TRY(add_sample(&compiled->model, WEIGHTS_OF_ADAPTER, quiet.lora.files, inputs, "adapter"));
    BaseWeights base = {0};
    Status status = compiled->settings->random_weights ? STATUS_OK : source_open_weights(&quiet, &base);
    if (status == STATUS_OK)
        status = add_base_sample(compiled, base.files, inputs);
    weight_files_close(base.files);
    return status;
}

void fingerprint_imply_keep(json_t *fingerprint)
{
    json_t *options = json_object_get(fingerprint, "options");
    if (!json_object_get(options, "keep") && json_member(json_member(fingerprint, "inputs"), "held_out"))
        json_object_set_new(options, "keep", json_string("last"));
}

void fingerprint_migrate(json_t *fingerprint)
{
    json_t *options = json_object_get(fingerprint, "options"), *augment = json_member(options, "augment");
    bool classifies = json_member(json_member(json_member(fingerprint, "inputs"), "data"), "classes");
    const char *method = json_string_value(json_member(options, "method"));
    json_object_set_new(fingerprint, "version", json_integer(1));
    json_object_set_new(options, "eval-rows", json_string("even"));
    if (text_equal(json_string_value(json_member(options, "master-weights")), "on"))
        json_object_set_new(options, "rounding", json_string("nearest"));
    if (augment)
        json_object_set(options, "flip", augment);
    if (!classifies && method && text_ends_with(method, "lora"))
        json_object_set_new(options, "train-tokens", json_string("none"));
}

Status fingerprint_read_summary(const char *path, json_t **summary)
{
    TRY(json_read_object(path, summary));
    if (!json_member(*summary, "files"))
        fingerprint_migrate(*summary);
    fingerprint_imply_keep(*summary);
    if (json_member(*summary, "planned_steps"))
        json_object_set(*summary, "steps", json_member(*summary, "planned_steps"));
    return STATUS_OK;
}

/* Comparing. */

typedef struct {
    const Settings *settings;
    const json_t *then, *now;
    char lines[3000];
} Comparison;

#define DIFFERS(c, ...) text_append((c)->lines, sizeof((c)->lines), "\n  " __VA_ARGS__)

static const json_t *option_of(const json_t *run, const char *name)
{
    return json_object_get(json_object_get(run, "options"), name);
}

static const json_t *input_of(const json_t *run, const char *name)
{
    return json_object_get(json_object_get(run, "inputs"), name);
}

bool fingerprint_same_weights(const json_t *a, const json_t *b)
{
    return json_equal(input_of(a, "weights"), input_of(b, "weights")) &&
           json_equal(input_of(a, "adapter"), input_of(b, "adapter"));
}

/* A number has the digits that a file keeps of it. */
static Path as_text(const json_t *value)
{
    if (json_array_size(value) > 1)
        return path_format("%s and %zu more", as_text(json_array_get(value, 0)).text,
                           json_array_size(value) - 1);
    if (json_is_number(value))
        return path_format(json_is_integer(value) ? "%.0f" : "%.15g", json_number_value(value));
    return path_format("%s", json_is_string(value)  ? json_string_value(value)
                             : json_is_true(value)  ? "on"
                             : json_is_false(value) ? "off"
                                                    : "not given");
}

#define THEN(c, name) as_text(option_of((c)->then, name)).text
#define NOW(c, name) as_text(option_of((c)->now, name)).text

static bool input_changed(const Comparison *c, const char *name)
{
    return !json_equal(input_of(c->then, name), input_of(c->now, name));
}

/* An option that the earlier release lacked was at its default. */
static void compare_options(Comparison *c)
{
    const Options *o = &c->settings->options;
    Options usual = options_create(o->sets);
    EACH_OPTION (info) {
        const char *name = info->name;
        bool follows_data =
            text_equal(name, "keep") && option_origin(o, info) != GIVEN; /* whose change is named */
        if (!option_of(c->now, name) || info->flags & MAY_CHANGE ||
            (follows_data && input_changed(c, "held_out")))
            continue;
        bool at_default = option_origin(o, info) <= DEFAULTED ||
                          text_equal(option_text(o, info).text, option_text(&usual, info).text);
        if (option_of(c->then, name) ? !text_equal(THEN(c, name), NOW(c, name)) : !at_default)
            DIFFERS(c, "--%s was %s, and is now %s", name, THEN(c, name), NOW(c, name));
    }
    options_free(&usual);
}

static bool is_of_version_1(const json_t *run)
{
    return json_integer_value(json_object_get(run, "version")) == 1;
}

bool fingerprint_is_old_run_of(const json_t *run, const Options *options)
{
    json_t *now = json_pack("{s:o}", "options", options_json(options));
    Comparison c = {NULL, run, now};
    bool same = is_of_version_1(run);
    EACH_OPTION (info) {
        bool counts =
            !(info->flags & MAY_CHANGE) || text_equal(info->name, "model") || text_equal(info->name, "data");
        if (counts && option_origin(options, info) > DEFAULTED && option_of(now, info->name))
            same &= text_equal(THEN(&c, info->name), NOW(&c, info->name));
    }
    json_decref(now);
    return same;
}

static long long ranks_of(const json_t *run)
{
    double rows_per_rank =
        json_number_value(option_of(run, "batch-size")) * json_number_value(option_of(run, "grad-accum"));
    return llround(json_number_value(input_of(run, "rows_per_step")) / fmax(rows_per_rank, 1));
}

static void compare_split(Comparison *c)
{
    long long ranks_then = ranks_of(c->then), ranks_now = ranks_of(c->now);
    if (input_changed(c, "rows_per_step") && (ranks_then > 1 || ranks_now > 1))
        DIFFERS(c,
                "--batch-size x --grad-accum x ranks was %s x %s x %lld, and is now %s x %s x %lld; their "
                "product must stay",
                THEN(c, "batch-size"), THEN(c, "grad-accum"), ranks_then, NOW(c, "batch-size"),
                NOW(c, "grad-accum"), ranks_now);
    else if (input_changed(c, "rows_per_step"))
        DIFFERS(c, "--batch-size x --grad-accum was %s x %s, and is now %s x %s; their product must stay",
                THEN(c, "batch-size"), THEN(c, "grad-accum"), NOW(c, "batch-size"), NOW(c, "grad-accum"));
    else if (trains_batch_norm(c->settings) && !text_equal(THEN(c, "batch-size"), NOW(c, "batch-size")))
        DIFFERS(c, "--batch-size was %s, and is now %s; it must stay, since BatchNorm works on a micro-batch",
                THEN(c, "batch-size"), NOW(c, "batch-size"));
}

static Path data_text(const json_t *run, const char *option, const char *input)
{
    const json_t *data = input_of(run, input);
    Path text = as_text(option_of(run, option));
    if (json_object_get(data, "images"))
        text_append(text.text, sizeof text.text, " (%s images)",
                    as_text(json_object_get(data, "examples")).text);
    else if (json_is_object(data))
        text_append(text.text, sizeof text.text, " (%s examples, %s tokens)",
                    as_text(json_object_get(data, "examples")).text,
                    as_text(json_object_get(data, "tokens")).text);
    return text;
}

static void compare_data(Comparison *c, const char *option, const char *input)
{
    static const char *const causes[] = {"chat-template", "chat-date", "subset", "split", "data-revision"};
    if (!input_changed(c, input))
        return;
    DIFFERS(c, "--%s gives other %s: it was %s, and is now %s", option,
            c->settings->source.classes ? "examples or labels" : "tokens",
            data_text(c->then, option, input).text, data_text(c->now, option, input).text);
    for (int i = 0; i < COUNT_OF(causes); i++)
        if (!text_equal(THEN(c, causes[i]), NOW(c, causes[i])))
            DIFFERS(c, "--%s was %s, and is now %s", causes[i], THEN(c, causes[i]), NOW(c, causes[i]));
}

static Path length_text(const json_t *run)
{
    const json_t *epochs = option_of(run, "epochs");
    Path steps = as_text(json_object_get(run, "steps"));
    return json_is_integer(epochs) ? path_format("--epochs %s (%s steps)", as_text(epochs).text, steps.text)
                                   : path_format("--steps %s", steps.text);
}

static void compare_length(Comparison *c)
{
    json_int_t then = json_integer_value(json_object_get(c->then, "steps")),
               now = json_integer_value(json_object_get(c->now, "steps"));
    const Options *o = &c->settings->options;
    if (now < then || (now > then && (o->schedule != SCHEDULE_CONSTANT || o->warmup_ratio > 0)))
        DIFFERS(c, "the length was %s, and is now %s; it can only grow, and only with --schedule constant%s",
                length_text(c->then).text, length_text(c->now).text,
                o->warmup_ratio > 0 ? " and no --warmup-ratio" : "");
}

/* `place` is where the input is read from. A run that writes its result there has changed it itself. */
static void compare_model(Comparison *c, const char *input, const char *option, const Place *place,
                          const char *what)
{
    if (input_changed(c, input) && !same_file(place->folder.text, c->settings->options.out))
        DIFFERS(c, "--%s gives %s: it was %s, and is now %s", option, what, THEN(c, option), NOW(c, option));
}

static bool differs(const Comparison *c)
{
    return c->lines[0] != '\0';
}

/* By stages, since a change in one would show again in the next, and hide its cause. */
Status fingerprint_compare(const CompiledRun *compiled, json_t *fingerprint, const json_t *earlier)
{
    const Source *source = &compiled->settings->source;
    const Options *o = &compiled->settings->options;
    Comparison c = {compiled->settings, earlier, fingerprint};
    compare_options(&c);
    compare_split(&c);
    bool same_options = !differs(&c);
    bool same_preset = source_is_preset(source) && text_equal(THEN(&c, "model"), NOW(&c, "model"));
    if (!same_preset) /* a later release may spell it otherwise */
        compare_model(&c, "config", "model", &source->base, "another configuration");
    if (!differs(&c))
        compare_data(&c, "data", "data");
    bool from_data =
        o->eval_split > 0 || (json_is_object(input_of(fingerprint, "held_out")) && !o->eval_data.name);
    if (!differs(&c))
        compare_data(&c, from_data ? "data" : "eval-data", "held_out");
    if (same_options && differs(&c) && is_of_version_1(earlier))
        DIFFERS(&c, "if the files are the same, that is because this heft has corrected how 0.1.0 read them");
    if (!differs(&c))
        compare_length(&c);
    if (!differs(&c)) {
        TRY(fingerprint_add_weights(compiled, fingerprint));
        bool through_model = source_has_adapter(source) && o->origin.adapter == UNSET;
        compare_model(&c, "weights", "model", &source->base, "other weights");
        compare_model(&c, "adapter", through_model ? "model" : "adapter", &source->adapter,
                      "another adapter");
    }
    return differs(&c) ? FAIL("it was saved by a run that differs from this one:%s", c.lines) : STATUS_OK;
}

/* Comparing ranks. */

static Status check_input(Communicator *communicator, const json_t *fingerprint, const char *input,
                          const char *what)
{
    int count = communicator->ranks.count;
    uint32_t own = json_checksum(input_of(fingerprint, input)), *all = host_zeroed(count, sizeof own);
    Status status = communicator_gather(communicator, &own, sizeof own, all);
    for (int rank = 1; status == STATUS_OK && rank < count; rank++)
        if (all[rank] != all[0])
            status = FAIL("rank %d differs from rank 0 in %s; give every host the same files", rank, what);
    free(all);
    return status;
}

static Status check_inputs(const CompiledRun *compiled, Communicator *communicator, json_t *fingerprint)
{
    TRY(check_input(communicator, fingerprint, "config", "the configuration of --model"));
    TRY(check_input(communicator, fingerprint, "data", "the examples of --data"));
    TRY(check_input(communicator, fingerprint, "held_out", "the held-out examples"));
    TRY(fingerprint_add_weights(compiled, fingerprint));
    TRY(check_input(communicator, fingerprint, "weights", "the weights of --model"));
    return check_input(communicator, fingerprint, "adapter", "the adapter's weights");
}

Status fingerprint_check_ranks(const CompiledRun *compiled, const Machine *machine, const Data *data)
{
    if (!machine->communicator)
        return STATUS_OK;
    json_t *fingerprint = fingerprint_create(compiled->settings, data, 0);
    Status status = check_inputs(compiled, machine->communicator, fingerprint);
    json_decref(fingerprint);
    return status;
}
