#include "models/source/source.h"

#include <stdlib.h>
#include <string.h>

#include "data/weights/weight_files.h"
#include "models/families/families.h"
#include "models/io/classes.h"
#include "models/layers/tables.h"
#include "models/source/adapter_base.h"

static Status read_config(Source *source, const char *path)
{
    TRY(json_read_object(path, &source->json));
    TRY(config_read(path, source->json, &source->config));
    if (json_object_size(json_member(source->json, "auto_map")) > 0)
        report_warning(source->reporter,
                       "%s: its \"auto_map\" names code of its own, which heft does not run; it builds the "
                       "plain %s model",
                       path, source->config.family->model_type);
    return STATUS_OK;
}

/* For a place that has no configuration. */
static Status check_not_stopped_run(const Place *place)
{
    Steps steps = checkpoint_steps(place->folder.text);
    int64_t newest = steps.count > 0 ? steps.items[steps.count - 1] : 0;
    free(steps.items);
    if (newest == 0)
        return STATUS_OK;
    return FAIL("%s: its run has not finished; name its newest checkpoint, %s, or finish it with --resume",
                place_name(place), checkpoint_path(place->folder.text, newest).text);
}

static Status read_base(Source *source)
{
    const Place *base = &source->base;
    source->name = base->repo ? path_format("%s", hub_id(base->repo)) : path_resolved(base->folder.text);
    bool has;
    TRY(place_fetch(base, MODEL_CONFIG, &has));
    if (has)
        return read_config(source, path_join(base->folder.text, MODEL_CONFIG).text);
    if (base->repo && hub_offline_reason(base->repo))
        return FAIL("%s: its " MODEL_CONFIG " is not in the cache, and %s", place_name(base),
                    hub_offline_reason(base->repo));
    TRY(check_not_stopped_run(base));
    TRY(weight_files_check_format(base->folder.text, base->repo));
    return FAIL("%s: it has no " MODEL_CONFIG "; name the folder that save_pretrained() or heft train wrote",
                place_name(base));
}

/* PEFT passes over a name that the model lacks, so another family's does no harm. */
static Status check_whole_modules(const Source *source)
{
    size_t i;
    const json_t *entry;
    json_array_foreach (json_member(source->lora.config, "modules_to_save"), i, entry)
        if (!json_is_string(entry) || !is_table_or_head(json_string_value(entry)))
            return FAIL("%s: \"modules_to_save\" is not supported, but for the embeddings and the "
                        "head; " MERGE_IN_PEFT,
                        path_join(source->adapter.folder.text, ADAPTER_CONFIG).text);
    return STATUS_OK;
}

static Status read_adapter(Source *source)
{
    bool has;
    TRY(place_fetch(&source->adapter, ADAPTER_CONFIG, &has));
    if (!has) {
        TRY(check_not_stopped_run(&source->adapter));
        return FAIL("%s: it has no " ADAPTER_CONFIG "; name the folder of a PEFT adapter",
                    place_name(&source->adapter));
    }
    TRY(place_fetch(&source->adapter, ADAPTER_WEIGHTS, &has));
    TRY(place_fetch(&source->adapter, MODEL_CONFIG, &has));
    TRY(lora_open(source->adapter.folder.text, &source->lora));
    return check_whole_modules(source);
}

/* --model named an adapter, which names its base. */
static Status open_through_adapter(Source *source)
{
    if (source_has_adapter(source))
        return FAIL_USAGE(
            "--model %s is an adapter already; with --adapter, give the base model that its " ADAPTER_CONFIG
            " names",
            place_name(&source->base));
    source->adapter = source->base;
    source->base = (Place){0};
    TRY(read_adapter(source));
    const char *adapter = place_name(&source->adapter);
    Path base = adapter_base_find(source);
    if (!base.text[0])
        return FAIL("%s: the adapter names no base model; give --model BASE --adapter %s", adapter, adapter);
    if (place_open(base.text, lora_base_revision(&source->lora), source->reporter, &source->base) !=
        STATUS_OK)
        return FAIL("%s: cannot find the adapter's base model; give --model BASE --adapter %s\n%s", adapter,
                    adapter, status_message());
    if (read_base(source) != STATUS_OK)
        return FAIL("%s: cannot use the adapter's base model, %s; give --model BASE --adapter %s\n%s",
                    adapter, base.text, adapter, status_message());
    return STATUS_OK;
}

/* Opens --model at the revision that --adapter was trained against, if it is that repository and still has
 * it. */
static bool open_recorded_base(Source *source, const char *name)
{
    const Reporter *reporter = source->reporter;
    const char *revision = lora_base_revision(&source->lora);
    if (!revision || !text_equal(name, lora_base_name(&source->lora)) || is_folder(name) ||
        place_open(name, revision, reporter, &source->base) != STATUS_OK)
        return false;
    report_note(reporter, "%s: using revision %s, which the adapter was trained against", name, revision);
    return true;
}

/* A fingerprint settles later whether the weights are the same. */
static void note_other_base(const Source *source)
{
    const char *trained_on = lora_base_name(&source->lora), *revision = lora_base_revision(&source->lora);
    HubName used;
    bool on_hub = place_hub_name(&source->base, &used);
    if (!trained_on || !revision || (on_hub && text_equal(used.commit.text, revision)))
        return;
    (adapter_has_fingerprint(source) ? report_note : report_warning)(
        source->reporter, "the adapter was trained against %s at revision %s, and is applied to %s%s%s",
        trained_on, revision, on_hub ? used.id.text : place_name(&source->base), on_hub ? " at " : "",
        on_hub ? used.commit.text : "");
}

static Status open_file(Source *source, const char *path)
{
    if (!text_ends_with(path, ".json"))
        return FAIL(
            "%s: this is one file; give the model's folder, with its " MODEL_CONFIG " and safetensors", path);
    if (text_equal(path_name(path), MODEL_CONFIG))
        source->base.folder = path_parent(path);
    source->name = path_resolved(source->base.folder.text[0] ? source->base.folder.text : path);
    return read_config(source, path);
}

static Status open_adapter(Source *source, const char *name)
{
    TRY(place_open(name, NULL, source->reporter, &source->adapter));
    return read_adapter(source);
}

static Status open_model(Source *source, const char *name, const char *revision)
{
    if (is_file(name))
        return open_file(source, name);
    /* A folder that merely shares a preset's name, such as a run's --out, does not hide the preset. */
    bool is_model =
        is_file(path_join(name, MODEL_CONFIG).text) || is_file(path_join(name, ADAPTER_CONFIG).text);
    if (!is_model && (source->json = preset_config(name))) {
        source->name = path_format("%s", name);
        return config_read(name, source->json, &source->config);
    }
    if (!revision && open_recorded_base(source, name))
        return read_base(source);
    TRY(place_open(name, revision, source->reporter, &source->base));
    bool is_adapter;
    TRY(place_fetch(&source->base, ADAPTER_CONFIG, &is_adapter));
    if (is_adapter && !holds_model(name))
        return open_through_adapter(source);
    if (is_adapter && !source_has_adapter(source)) {
        TRY(open_adapter(source, name));
        TRY(check_shared_folder(source));
    } else {
        note_other_base(source);
    }
    return read_base(source);
}

static Status read_class_names(Source *source)
{
    json_t *names, *name;
    TRY(classes_read(source->json, source_has_adapter(source) ? &source->lora : NULL, &source->config,
                     &names));
    Classes *classes = classes_create();
    size_t i;
    json_array_foreach (names, i, name)
        classes_add(classes, json_string_value(name));
    source->classes = classes;
    json_decref(names);
    return STATUS_OK;
}

/* The adapter's settings, or else the base model's. */
static Status read_preprocess(Source *source)
{
    Config *config = &source->config;
    ImageShape shape = {config->image.height, config->image.width, config->image.channels};
    const Place *places[] = {&source->adapter, &source->base};
    for (int i = 0; i < COUNT_OF(places) && !source->has_preprocess; i++) {
        const char *folder = places[i]->folder.text;
        bool has;
        SettingsPlace found;
        TRY(place_fetch(places[i], PROCESSOR_FILE, &has));
        TRY(place_fetch(places[i], PREPROCESS_FILE, &has));
        TRY(preprocess_read(folder[0] ? folder : NULL, shape, &source->preprocess, &found));
        source->has_preprocess = found != SETTINGS_NONE;
        if (found == SETTINGS_OF_PREPROCESSOR)
            source->preprocess_file = path_join(folder, PREPROCESS_FILE);
    }
    shape = source->preprocess.shape;
    return config_set_image(config, shape.height, shape.width, shape.channels) == STATUS_OK
               ? STATUS_OK
               : FAIL("%s: its " PREPROCESS_FILE " does not suit it: %s", source->name.text,
                      status_message());
}

void source_assume_preprocess(Source *source, const Reporter *reporter)
{
    if (source->has_preprocess || !source->base.folder.text[0] || !source->config.takes_images)
        return;
    bool imagenet = source->config.image.imagenet_normalised;
    if (imagenet)
        preprocess_use_imagenet(&source->preprocess);
    source->has_preprocess = imagenet; /* so that a checkpoint of a run on other values is told apart */
    report_warning(reporter,
                   "%s has no " PREPROCESS_FILE ", so heft assumes %s, as most such models take; if this "
                   "one was trained otherwise, add that file",
                   source->name.text,
                   imagenet ? "ImageNet's mean and deviation" : "a mean and a deviation of 0.5");
}

static Status check_revision(const char *model)
{
    json_t *shape = preset_config(model);
    bool is_local = shape || is_folder(model) || is_file(model);
    json_decref(shape);
    return is_local ? FAIL_USAGE("--revision is for a model on the Hub, and --model %s is not; leave it out",
                                 model)
                    : STATUS_OK;
}

Status source_open(const char *model, const char *revision, const char *adapter, const Reporter *reporter,
                   Source *source)
{
    source->reporter = reporter;
    source->base_is_named = adapter != NULL;
    if (revision)
        TRY(check_revision(model));
    if (adapter) /* first, since it names its base's revision */
        TRY(open_adapter(source, adapter));
    TRY(open_model(source, model, revision));
    if (source_has_adapter(source)) {
        TRY(check_not_merged(source));
        TRY(tables_read(&source->lora, &source->config));
    }
    if (!source->config.causal)
        TRY(read_class_names(source));
    return source->config.takes_images ? read_preprocess(source) : STATUS_OK;
}

void source_close(Source *source)
{
    hub_close(source->base.repo);
    hub_close(source->adapter.repo);
    json_decref(source->json);
    lora_close(&source->lora);
    classes_close((Classes *)source->classes);
}

Status source_check_has_files(const Source *source)
{
    if (source->base.folder.text[0])
        return STATUS_OK;
    const char *trained = preset_hub_id(source->name.text);
    return FAIL("%s is a preset with no weights; train it with --from-scratch%s%s", source->name.text,
                trained ? ", or use --model " : "", trained ? trained : "");
}

static Status open_weight_files(const Source *source, WeightFiles **files)
{
    const Place *base = &source->base;
    const json_t *member = json_member(source->json, WEIGHTS_KEY);
    const char *name = json_is_string(member) ? json_string_value(member) : "";
    if (!member)
        return weight_files_open(base->folder.text, base->repo, files);
    if (!name_stays_inside(name) ||
        !(text_ends_with(name, ".safetensors") || text_ends_with(name, ".safetensors.index.json")))
        return FAIL("%s: the \"" WEIGHTS_KEY "\" in its " MODEL_CONFIG
                    " must name a safetensors file or index in its folder",
                    place_name(base));
    return weight_files_open_named(base->folder.text, base->repo, name, files);
}

Status source_open_weights(const Source *source, BaseWeights *base)
{
    *base = (BaseWeights){0};
    TRY(source_check_has_files(source));
    TRY(open_weight_files(source, &base->files));
    TRY(weights_fingerprint(base->files, &base->fingerprint));
    return adapter_base_check(source, base->fingerprint);
}

Status source_tokenizer_folder(const Source *source, const char **folder)
{
    bool has;
    TRY(place_fetch_tokenizer(&source->adapter, &has));
    *folder = source->adapter.folder.text;
    if (has && is_file(path_join(*folder, "tokenizer.json").text))
        return STATUS_OK;
    TRY(place_fetch_tokenizer(&source->base, &has));
    *folder = has ? source->base.folder.text : NULL;
    return STATUS_OK;
}

/* The built-in templates' names have no slash. */
static bool names_hub_template(const char *option)
{
    return strchr(option, '/') && hub_is_repo_id(option) && !is_file(option) && !is_folder(option) &&
           !text_ends_with(option, ".jinja") && !text_ends_with(option, ".json");
}

static Status fetch_hub_template(const Source *source, const char *id, Path *folder)
{
    Place place = {0};
    if (hub_open(id, NULL, source->reporter, &place.repo) != STATUS_OK)
        return FAIL("--chat-template %s (there is no file or folder of that name either)", status_message());
    *folder = place.folder = path_format("%s", hub_folder(place.repo));
    Status status = place_fetch_templates(&place);
    hub_close(place.repo);
    return status;
}

Status source_open_chat_template(const Source *source, const char *option, const char *date,
                                 ChatTemplate **chat, Path *given)
{
    ChatSettings settings = {.date = date};
    *given = path_format("%s", option ? option : "");
    if (option && names_hub_template(option))
        TRY(fetch_hub_template(source, option, given));
    TRY(source_tokenizer_folder(source, &settings.folder));
    const char *adapter = source->adapter.folder.text; /* it may bring a template, and no tokenizer */
    if (!option && source_has_adapter(source) && settings.folder != adapter &&
        is_file(path_join(adapter, CHAT_TEMPLATE_FILE).text))
        *given = source->adapter.folder;
    settings.file = given->text[0] ? given->text : NULL;
    return chat_template_open(&settings, chat);
}

Status source_generation_config(const Source *source, Path *path)
{
    const Place *places[] = {&source->adapter, &source->base};
    bool has = false;
    for (int i = 0; i < COUNT_OF(places) && !has; i++) {
        TRY(place_fetch(places[i], GENERATION_CONFIG, &has));
        *path = has ? path_join(places[i]->folder.text, GENERATION_CONFIG) : (Path){""};
    }
    return STATUS_OK;
}

Status source_stop_tokens(const Source *source, StopTokens *stops)
{
    *stops = source->config.eos;
    Path path;
    TRY(source_generation_config(source, &path));
    if (!path.text[0])
        return STATUS_OK;
    json_t *json;
    TRY(json_read_object(path.text, &json));
    Status status = STATUS_OK;
    read_stop_tokens((Fields){path.text, json, &status}, stops);
    json_decref(json);
    return status;
}
