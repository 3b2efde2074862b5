#include "tools/train/result/model_files.h"

#include "models/io/classes.h"
#include "models/source/adapter_base.h"

static Status write_and_release(const ModelFiles *files, const char *name, json_t *json)
{
    Status status = json_write_file(path_join(files->folder, name).text, json);
    json_decref(json);
    return status;
}

/* The settings' own file is copied where the run has not changed them. */
static Status write_preprocessor(const ModelFiles *files)
{
    const Source *source = files->source;
    const Path *original = &source->preprocess_file;
    if (original->text[0] && source->preprocess_as_read)
        return file_copy(original->text, path_join(files->folder, PREPROCESS_FILE).text);
    if (!original->text[0] && preprocess_is_in_config(source->json))
        return STATUS_OK;
    return write_and_release(files, PREPROCESS_FILE, preprocess_to_json(&source->preprocess));
}

static json_t *classifier_config(const Source *source)
{
    json_t *names = json_array();
    for (int32_t i = 0; i < classes_count(source->classes); i++)
        json_array_append_new(names, json_text(classes_name(source->classes, i)));
    json_t *config = classes_config_json(&source->config, source->json, names);
    json_decref(names);
    if (preprocess_is_in_config(config))
        preprocess_to_config(&source->preprocess, !source->preprocess_as_read, config);
    return config;
}

static void update_config(const ModelFiles *files, json_t *config)
{
    static const char *const names[] = {
        [DTYPE_F32] = "float32", [DTYPE_BF16] = "bfloat16", [DTYPE_F16] = "float16"};
    const char *dtype = names[files->dtype];
    json_object_set_new(config, "dtype", json_string(dtype));       /* transformers 5 */
    json_object_set_new(config, "torch_dtype", json_string(dtype)); /* and 4 */
    /* These name the base's folder, and files and a format that the result lacks. */
    static const char *const stale[] = {"_name_or_path", WEIGHTS_KEY, "auto_map", QUANTISATION};
    for (int i = 0; i < COUNT_OF(stale); i++)
        json_object_del(config, stale[i]);
    if (files->text->uses_bytes) {
        json_object_set_new(config, "bos_token_id", json_integer(BYTE_TOKENIZER_SIZE - 1));
        json_object_set_new(config, "eos_token_id", json_integer(BYTE_TOKENIZER_SIZE - 1));
    }
    if (files->unties_head)
        json_object_set_new(config, "tie_word_embeddings", json_false());
}

static Status write_model_config(const ModelFiles *files)
{
    const Source *source = files->source;
    json_t *config = source->classes ? classifier_config(source) : json_deep_copy(source->json);
    update_config(files, config);
    if (source->config.multimodal)
        update_config(files, text_settings(&source->config, config));
    return write_and_release(files, MODEL_CONFIG, config);
}

static Status copy_from_base(const ModelFiles *files, const char *name)
{
    const Place *base = &files->source->base;
    bool has;
    TRY(place_fetch(base, name, &has));
    return has ? file_copy(path_join(base->folder.text, name).text, path_join(files->folder, name).text)
               : STATUS_OK;
}

/* What prepares the inputs of a multimodal model's towers. That passes over a template in the tokenizer's
 * settings, and its own must not hide the one that the model was trained with. */
static Status copy_processor(const ModelFiles *files)
{
    static const char *const names[] = {PREPROCESS_FILE, VIDEO_PREPROCESS_FILE, PROCESSOR_FILE};
    for (int i = 0; i < COUNT_OF(names); i++)
        TRY(copy_from_base(files, names[i]));
    bool has_template = is_file(path_join(files->folder, CHAT_TEMPLATE_FILE).text);
    return has_template ? STATUS_OK : copy_from_base(files, PROCESSOR_TEMPLATE_FILE);
}

/* Where there is a generation_config.json, transformers stops at its tokens alone, so it lists all of heft's.
 */
static Status list_stop_tokens(const ModelFiles *files, json_t *generation)
{
    StopTokens stops = {0};
    if (files->text->uses_bytes)
        add_stop_token(&stops, BYTE_TOKENIZER_SIZE - 1);
    else
        TRY(source_stop_tokens(files->source, &stops));
    add_stop_token(&stops, files->text->eos);
    add_stop_token(&stops, files->text->end_token);
    json_t *ids = json_array();
    for (int i = 0; i < stops.count; i++)
        json_array_append_new(ids, json_integer(stops.ids[i]));
    json_object_set(generation, "eos_token_id",
                    stops.count > 1 ? ids
                    : stops.count   ? json_array_get(ids, 0)
                                    : json_null());
    json_decref(ids);
    json_object_del(generation, "_from_model_config"); /* it would let config.json's tokens win */
    return STATUS_OK;
}

static Status write_generation_config(const ModelFiles *files)
{
    Path path = {""};
    if (!files->text->uses_bytes)
        TRY(source_generation_config(files->source, &path));
    bool reads_text = files->text->uses_bytes || files->text->has_tokenizer;
    if (!reads_text && (files->adapted || !path.text[0]))
        return STATUS_OK;
    json_t *generation = path.text[0] ? NULL : json_object();
    if (!generation)
        TRY(json_read_object(path.text, &generation));
    Status status = list_stop_tokens(files, generation);
    if (status == STATUS_OK)
        return write_and_release(files, GENERATION_CONFIG, generation);
    json_decref(generation);
    return status;
}

static Status write_adapter_config(const ModelFiles *files)
{
    HubName base = {0};
    if (!files->random_base)
        base = adapter_base_name(files->source, path_parent(path_resolved(files->folder).text).text);
    return write_and_release(files, ADAPTER_CONFIG,
                             model_adapter_config(files->adapted, base.id.text[0] ? base.id.text : NULL,
                                                  base.commit.text[0] ? base.commit.text : NULL));
}

Status model_files_write(const ModelFiles *files)
{
    const Source *source = files->source;
    TRY(source->config.takes_images ? write_preprocessor(files)
                                    : tokenizer_files_write(source, files->text, files->folder));
    if (files->adapted)
        TRY(write_adapter_config(files));
    if (!files->adapted && source->config.multimodal)
        TRY(copy_processor(files));
    if (!files->adapted || source->classes)
        TRY(write_model_config(files));
    return source->classes ? STATUS_OK : write_generation_config(files);
}
