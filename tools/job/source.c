#include "tools/job/source.h"

#include <stdlib.h>
#include <string.h>

#include "models/classes.h"
#include "models/shapes.h"
#include "tools/job/classify/preprocessor.h"
#include "tools/job/suggest.h"

Status place_fetch(const Place *place, const char *name, bool *has)
{
    if (!place->repo) {
        *has = place->folder.text[0] && is_file(path_join(place->folder.text, name).text);
        return STATUS_OK;
    }
    TRY(hub_has(place->repo, name, has));
    return *has ? hub_fetch(place->repo, name) : STATUS_OK;
}

static Status refuse_unknown(const char *name, const char *hub_says)
{
    Suggestion suggestion = {name};
    for (int i = 0; shape_name(i); i++)
        suggest(&suggestion, shape_name(i));
    if (suggestion.best)
        return FAIL("%s: no such folder or built-in shape; did you mean %s?", name, suggestion.best);
    if (hub_says)
        return FAIL("%s (there is no folder or built-in shape of that name either)", hub_says);
    return FAIL(
        "%s: no such folder; give a model's folder, a Hub id (ORG/NAME), a config.json or a built-in shape",
        name);
}

static Status place_open(const char *name, const char *revision, const Reporter *reporter, Place *place)
{
    if (is_folder(name)) {
        place->folder = path_format("%s", name);
        return STATUS_OK;
    }
    if (!hub_is_repo_id(name) || text_ends_with(name, ".json"))
        return refuse_unknown(name, NULL);
    if (hub_open(name, revision, reporter, &place->repo) != STATUS_OK)
        return refuse_unknown(name, status_message());
    place->folder = path_format("%s", hub_folder(place->repo));
    return STATUS_OK;
}

static const char *place_name(const Place *place)
{
    return place->repo ? hub_id(place->repo) : place->folder.text;
}

static Status read_config(Source *source, const char *path)
{
    TRY(json_read_object(path, &source->json));
    return config_read(path, source->json, &source->config);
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
    TRY(weight_files_check_format(base->folder.text, base->repo));
    return FAIL("%s: it has no " MODEL_CONFIG "; name the folder that save_pretrained() or heft train wrote",
                place_name(base));
}

static Status read_adapter(Source *source)
{
    bool has;
    TRY(place_fetch(&source->adapter, ADAPTER_CONFIG, &has));
    if (!has)
        return FAIL("%s: it has no " ADAPTER_CONFIG "; name the folder of a PEFT adapter",
                    place_name(&source->adapter));
    TRY(place_fetch(&source->adapter, ADAPTER_WEIGHTS, &has));
    TRY(place_fetch(&source->adapter, MODEL_CONFIG, &has));
    return lora_open(source->adapter.folder.text, &source->lora);
}

/* --model named an adapter, which names its base. */
static Status open_through_adapter(Source *source, const Reporter *reporter)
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
    const char *base = lora_base_name(&source->lora), *revision = lora_base_revision(&source->lora);
    if (!base)
        return FAIL("%s: the adapter names no base model; give --model BASE --adapter %s", adapter, adapter);
    if (place_open(base, revision, reporter, &source->base) != STATUS_OK)
        return FAIL("%s: cannot find the adapter's base model; give --model BASE --adapter %s\n%s", adapter,
                    adapter, status_message());
    return read_base(source);
}

/* Opens --model at the revision that --adapter was trained against, if it is that repository and still has
 * it. */
static bool open_recorded_base(Source *source, const char *name, const Reporter *reporter)
{
    const char *revision = lora_base_revision(&source->lora);
    if (!revision || !text_equal(name, lora_base_name(&source->lora)) || is_folder(name) ||
        place_open(name, revision, reporter, &source->base) != STATUS_OK)
        return false;
    report_note(reporter, "%s: using revision %s, which the adapter was trained against", name, revision);
    return true;
}

static void note_other_base(const Source *source, const Reporter *reporter)
{
    const Place *base = &source->base;
    const char *trained_on = lora_base_name(&source->lora), *revision = lora_base_revision(&source->lora);
    if (!trained_on || !revision || text_ends_with(path_resolved(base->folder.text).text, revision))
        return; /* a snapshot's folder is named after its commit */
    if (base->repo && text_equal(hub_id(base->repo), trained_on))
        report_note(reporter,
                    "%s: the adapter was trained against revision %s, which is unavailable; using %s, whose "
                    "weights may differ",
                    trained_on, revision, hub_commit(base->repo));
    else
        report_note(reporter,
                    "the adapter was trained against %s at revision %s; check that %s has the same weights",
                    trained_on, revision, place_name(base));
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

/* Whether a folder has a whole model, as opposed to only an adapter. */
static bool holds_model(const char *folder)
{
    return is_file(path_join(folder, MODEL_CONFIG).text) &&
           (is_file(path_join(folder, MODEL_WEIGHTS).text) ||
            is_file(path_join(folder, MODEL_WEIGHTS ".index.json").text));
}

static Status open_adapter(Source *source, const char *name, const Reporter *reporter)
{
    TRY(place_open(name, NULL, reporter, &source->adapter));
    return read_adapter(source);
}

static Status open_model(Source *source, const char *name, const Reporter *reporter)
{
    if (is_file(name))
        return open_file(source, name);
    /* A folder that merely shares a shape's name, such as a run's --out, does not hide the shape. */
    bool is_model =
        is_file(path_join(name, MODEL_CONFIG).text) || is_file(path_join(name, ADAPTER_CONFIG).text);
    if (!is_model && (source->json = shape_config(name))) {
        source->name = path_format("%s", name);
        return config_read(name, source->json, &source->config);
    }
    if (open_recorded_base(source, name, reporter))
        return read_base(source);
    TRY(place_open(name, NULL, reporter, &source->base));
    bool is_adapter;
    TRY(place_fetch(&source->base, ADAPTER_CONFIG, &is_adapter));
    if (is_adapter && !holds_model(name))
        return open_through_adapter(source, reporter);
    if (is_adapter && !source_has_adapter(source)) {
        report_note(reporter, "%s holds a model and an adapter, which is applied to it", name);
        TRY(open_adapter(source, name, reporter));
    } else {
        note_other_base(source, reporter);
    }
    return read_base(source);
}

static Status read_class_names(Source *source)
{
    json_t *names, *name;
    TRY(classes_read(source->json, source_has_adapter(source) ? &source->lora : NULL, &source->config,
                     &names));
    source->classes = classes_create();
    size_t i;
    json_array_foreach (names, i, name)
        classes_add(source->classes, json_string_value(name));
    json_decref(names);
    return STATUS_OK;
}

Status source_open(const char *model, const char *adapter, const Reporter *reporter, Source *source)
{
    if (adapter) /* first, since it names its base's revision */
        TRY(open_adapter(source, adapter, reporter));
    TRY(open_model(source, model, reporter));
    if (config_classifies(&source->config))
        TRY(read_class_names(source));
    return config_task(&source->config) == TASK_IMAGE_CLASSES ? source_read_preprocess(source) : STATUS_OK;
}

void source_close(Source *source)
{
    hub_close(source->base.repo);
    hub_close(source->adapter.repo);
    json_decref(source->json);
    lora_close(&source->lora);
    classes_close(source->classes);
}

Status source_check_not_shape(const Source *source)
{
    if (source->base.folder.text[0])
        return STATUS_OK;
    const char *trained = shape_hub_id(source->name.text);
    return FAIL("%s is a shape with no weights; train it with --from-scratch%s%s", source->name.text,
                trained ? ", or use --model " : "", trained ? trained : "");
}

Status source_open_weights(const Source *source, WeightFiles **files)
{
    TRY(source_check_not_shape(source));
    return weight_files_open(source->base.folder.text, source->base.repo, files);
}

/* Fetches the place's tokenizer files, and tells whether a vocabulary is among them. */
static Status fetch_tokenizer(const Place *place, bool *has_vocabulary)
{
    *has_vocabulary = false;
    for (const char *const *name = TOKENIZER_FILES; *name; name++) {
        bool has;
        TRY(place_fetch(place, *name, &has));
        *has_vocabulary |=
            has && (text_starts_with(*name, "tokenizer.") || text_starts_with(*name, "vocab."));
    }
    return STATUS_OK;
}

Status source_tokenizer_folder(const Source *source, const char **folder)
{
    bool has;
    TRY(fetch_tokenizer(&source->adapter, &has));
    *folder = source->adapter.folder.text;
    if (has && is_file(path_join(*folder, "tokenizer.json").text))
        return STATUS_OK;
    TRY(fetch_tokenizer(&source->base, &has));
    *folder = has ? source->base.folder.text : NULL;
    return STATUS_OK;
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
