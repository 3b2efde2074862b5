#include "tools/job/result/model_files.h"

#include "models/classes.h"
#include "tools/job/chat_date.h"
#include "tools/job/result/out_folder.h"

#define TIMM_PREPROCESS "pretrained_cfg"
#define TOKENIZER_CONFIG "tokenizer_config.json"

Status result_chat_open(const Source *source, const Options *options, ChatTemplate **chat)
{
    TRY(chat_date_check(options));
    ChatDate today = chat_date_today();
    ChatSettings settings = {NULL, options->chat_template.text,
                             options->chat_date.text ? options->chat_date.text : today.text};
    TRY(source_tokenizer_folder(source, &settings.folder));
    return chat_template_open(&settings, chat);
}

SavedChat saved_chat_of(const Options *options, const ChatTemplate *chat, Tokenizer *tokenizer)
{
    if (!chat)
        return (SavedChat){NULL, NO_TOKEN};
    return (SavedChat){options->chat_template.text ? text_copy(chat_template_source(chat)) : NULL,
                       chat_end_token(chat, tokenizer)};
}

static Status copy_in(const ModelFiles *files, const char *from, const char *name)
{
    return file_copy(from, path_join(files->folder, name).text);
}

static Status write_and_release(const ModelFiles *files, const char *name, json_t *json)
{
    Status status = json_write_file(path_join(files->folder, name).text, json);
    json_decref(json);
    return status;
}

/* transformers finds a tokenizer's class, and with it the special tokens, through config.json if need be.
 * An adapter's folder has none, so there the class is written down. */
static Status name_tokenizer_class(const ModelFiles *files)
{
    static const char name[] = TOKENIZER_CONFIG, key[] = "tokenizer_class";
    json_t *settings = NULL;
    if (is_file(path_join(files->folder, name).text))
        TRY(json_read_object(path_join(files->folder, name).text, &settings));
    if (json_member(settings, key)) {
        json_decref(settings);
        return STATUS_OK;
    }
    const char *given = json_string_value(json_member(files->source->json, key));
    settings = settings ? settings : json_object();
    json_object_set_new(settings, key,
                        json_string(given ? given : files->source->config.family->tokenizer_class));
    return write_and_release(files, name, settings);
}

static Status write_tokenizer(const ModelFiles *files)
{
    if (files->uses_bytes)
        return tokenizer_write_for_bytes(files->folder);
    const char *folder;
    TRY(source_tokenizer_folder(files->source, &folder));
    for (const char *const *name = TOKENIZER_FILES; folder && *name; name++)
        if (is_file(path_join(folder, *name).text))
            TRY(copy_in(files, path_join(folder, *name).text, *name));
    return folder && files->adapted ? name_tokenizer_class(files) : STATUS_OK;
}

/* transformers reads the template's own file first, and its older versions only the tokenizer's settings. */
static Status write_chat_template(const ModelFiles *files)
{
    const char *source = files->chat.source;
    TRY(file_write(path_join(files->folder, CHAT_TEMPLATE_FILE).text, source, strlen(source)));
    Path path = path_join(files->folder, TOKENIZER_CONFIG);
    if (!is_file(path.text))
        return STATUS_OK;
    json_t *settings;
    TRY(json_read_object(path.text, &settings));
    json_object_set_new(settings, "chat_template", json_text(source));
    return write_and_release(files, TOKENIZER_CONFIG, settings);
}

/* The settings' own file is copied where the run has not changed them. timm has them in config.json. */
static Status write_preprocessor(const ModelFiles *files)
{
    const Source *source = files->source;
    const Path *original = &source->preprocess_file;
    if (original->text[0] && source->preprocess_as_read)
        return copy_in(files, original->text, PREPROCESS_FILE);
    if (!original->text[0] && json_is_object(json_object_get(source->json, TIMM_PREPROCESS)))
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
    json_t *timm = json_object_get(config, TIMM_PREPROCESS);
    if (json_is_object(timm))
        preprocess_to_timm(&source->preprocess, timm);
    if (!source->preprocess_as_read) { /* timm's scripts would test at the base model's size */
        json_object_del(timm, "test_input_size");
        json_object_del(timm, "test_crop_pct");
    }
    return config;
}

static Status write_model_config(const ModelFiles *files)
{
    const Source *source = files->source;
    json_t *config = source->classes ? classifier_config(source) : json_deep_copy(source->json);
    static const char *const names[] = {
        [DTYPE_F32] = "float32", [DTYPE_BF16] = "bfloat16", [DTYPE_F16] = "float16"};
    const char *dtype = names[files->dtype];
    json_object_set_new(config, "dtype", json_string(dtype));       /* transformers 5 */
    json_object_set_new(config, "torch_dtype", json_string(dtype)); /* and 4 */
    if (files->uses_bytes) {
        json_object_set_new(config, "bos_token_id", json_integer(BYTE_TOKENIZER_SIZE - 1));
        json_object_set_new(config, "eos_token_id", json_integer(BYTE_TOKENIZER_SIZE - 1));
    }
    if (files->unties_head)
        json_object_set_new(config, "tie_word_embeddings", json_false());
    return write_and_release(files, MODEL_CONFIG, config);
}

/* Where there is a generation_config.json, transformers stops at its tokens alone. */
static Status add_end_token(const ModelFiles *files, const char *path, json_t *generation)
{
    Status status = STATUS_OK;
    StopTokens stops = {0};
    read_stop_tokens((Fields){path, generation, &status}, &stops);
    if (stops.count == 0 && !files->uses_bytes)
        stops = files->source->config.eos;
    if (files->uses_bytes)
        add_stop_token(&stops, BYTE_TOKENIZER_SIZE - 1);
    add_stop_token(&stops, files->chat.end_token);
    json_t *ids = json_array();
    for (int i = 0; i < stops.count; i++)
        json_array_append_new(ids, json_integer(stops.ids[i]));
    json_object_set_new(generation, "eos_token_id", ids);
    json_object_del(generation, "_from_model_config"); /* it would let config.json's tokens win */
    return status;
}

static Status write_generation_config(const ModelFiles *files)
{
    Path path = {""};
    if (!files->uses_bytes)
        TRY(source_generation_config(files->source, &path));
    if (files->chat.end_token == NO_TOKEN)
        return path.text[0] && !files->adapted ? copy_in(files, path.text, GENERATION_CONFIG) : STATUS_OK;
    json_t *generation = path.text[0] ? NULL : json_object();
    if (!generation)
        TRY(json_read_object(path.text, &generation));
    Status status = add_end_token(files, path.text, generation);
    if (status == STATUS_OK)
        return write_and_release(files, GENERATION_CONFIG, generation);
    json_decref(generation);
    return status;
}

static Status write_adapter_config(const ModelFiles *files)
{
    const HubRepo *repo = files->source->base.repo;
    const char *base = files->random_base ? NULL : files->source->name.text;
    return write_and_release(
        files, ADAPTER_CONFIG,
        model_adapter_config(files->adapted, base, repo && base ? hub_commit(repo) : NULL));
}

Status model_files_write(const ModelFiles *files)
{
    const Config *config = &files->source->config;
    TRY(config_task(config) == TASK_IMAGE_CLASSES ? write_preprocessor(files) : write_tokenizer(files));
    if (files->chat.source)
        TRY(write_chat_template(files));
    if (files->adapted)
        TRY(write_adapter_config(files));
    if (!files->adapted || config_classifies(config))
        TRY(write_model_config(files));
    return write_generation_config(files);
}
