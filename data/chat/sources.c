#include "data/chat/sources.h"

#include "data/chat/jinja/machine.h"
#include "data/encoding.h"
#include "data/tokenizer/part.h"

#define CONFIG_FILE "tokenizer_config.json"

/* For base models. The second is examples/plain.jinja. */
static const struct {
    const char *name, *text;
} BUILT_IN[] = {
    {"chatml", "{%- for message in messages -%}\n"
               "    {{- '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' -}}\n"
               "{%- endfor -%}\n"
               "{%- if add_generation_prompt -%}\n"
               "    {{- '<|im_start|>assistant\\n' -}}\n"
               "{%- endif -%}\n"},
    {"plain", "{{- bos_token or '' -}}\n"
              "{%- for message in messages -%}\n"
              "    {%- if message.role == 'assistant' -%}\n"
              "        {{- 'Assistant:\\n' + message.content + eos_token + '\\n' -}}\n"
              "    {%- else -%}\n"
              "        {{- message.role | capitalize + ':\\n' + message.content + '\\n' -}}\n"
              "    {%- endif -%}\n"
              "{%- endfor -%}\n"
              "{%- if add_generation_prompt -%}\n"
              "    {{- 'Assistant:\\n' -}}\n"
              "{%- endif -%}\n"},
};

static const char *built_in(const char *name)
{
    for (int i = 0; i < COUNT_OF(BUILT_IN); i++)
        if (text_equal(name, BUILT_IN[i].name))
            return BUILT_IN[i].text;
    return NULL;
}

static void add_tokens(json_t *tokens, json_t *settings)
{
    const char *key;
    json_t *value;
    json_object_foreach (settings, key, value) {
        const char *content = part_token_content(value);
        if (text_ends_with(key, "_token") && (content || json_is_null(value)))
            json_object_set_new(tokens, key, content ? json_string(content) : json_null());
        else if (text_equal(key, "extra_special_tokens"))
            add_tokens(tokens, value);
    }
}

/* The two files rank as they do for the tokenizer. */
static Status read_tokens(const char *folder, json_t *tokens)
{
    json_auto_t *config = NULL, *map = NULL;
    TRY(json_read_if_present(path_join(folder, CONFIG_FILE).text, &config));
    TRY(json_read_if_present(path_join(folder, "special_tokens_map.json").text, &map));
    bool is_recent = json_member(config, "added_tokens_decoder");
    add_tokens(tokens, is_recent ? map : config);
    add_tokens(tokens, is_recent ? config : map);
    return STATUS_OK;
}

static Status read_jinja(const char *path, TemplateSource *source)
{
    source->name = path_format("%s", path);
    if (file_bytes(path) > TEMPLATE_SIZE_LIMIT)
        return FAIL("%s: the template is larger than %d MiB, the limit; " REMEDY_TEMPLATE, path,
                    (int)(TEMPLATE_SIZE_LIMIT / MIB));
    SpanBuffer text = {0};
    Status status = text_file_read(path, TEMPLATE_SIZE_LIMIT, &text);
    source->text = text.items;
    source->size = text.count;
    return status;
}

/* Several templates are a list of {"name", "template"}, or an object. */
static const json_t *named(const json_t *templates, const char *name)
{
    for (size_t i = 0; i < json_array_size(templates); i++)
        if (text_equal(json_string_value(json_member(json_array_get(templates, i), "name")), name))
            return json_member(json_array_get(templates, i), "template");
    return json_member(templates, name);
}

static void take_string(const json_t *string, Path name, TemplateSource *source)
{
    size_t size = json_string_length(string);
    if (size > 0)
        *source =
            (TemplateSource){name, memcpy(host_zeroed(size + 1, 1), json_string_value(string), size), size};
}

static Status read_config(const char *path, ChatSources *sources)
{
    json_auto_t *config = NULL;
    TRY(json_read_object(path, &config));
    const json_t *templates = json_member(config, "chat_template");
    bool is_one = json_is_string(templates);
    take_string(is_one ? templates : named(templates, "default"), path_format("%s, chat_template", path),
                &sources->usual);
    take_string(named(templates, "tool_use"), path_format("%s, chat_template tool_use", path),
                &sources->tool_use);
    bool lacks_default = !sources->usual.text && (json_array_size(templates) || json_object_size(templates));
    return lacks_default ? FAIL("%s: no chat template is named \"default\"; " REMEDY_TEMPLATE, path)
                         : STATUS_OK;
}

static Status replace_if_present(const char *folder, const char *name, TemplateSource *source)
{
    Path path = path_join(folder, name);
    if (!is_file(path.text))
        return STATUS_OK;
    free(source->text);
    *source = (TemplateSource){0};
    return read_jinja(path.text, source);
}

/* A default in a file of its own hides all of the config's templates. */
static Status read_folder(const char *folder, ChatSources *sources)
{
    TRY(replace_if_present(folder, "chat_template.jinja", &sources->usual));
    TRY(replace_if_present(folder, "additional_chat_templates/default.jinja", &sources->usual));
    Path config = path_join(folder, CONFIG_FILE);
    if (!sources->usual.text && is_file(config.text))
        TRY(read_config(config.text, sources));
    return replace_if_present(folder, "additional_chat_templates/tool_use.jinja", &sources->tool_use);
}

Status chat_sources_read(const ChatSettings *settings, ChatSources *sources)
{
    const char *file = settings->file;
    sources->tokens = json_object();
    if (settings->folder)
        TRY(read_tokens(settings->folder, sources->tokens));
    if (!file)
        return settings->folder ? read_folder(settings->folder, sources) : STATUS_OK;
    const char *text = built_in(file);
    if (is_folder(file))
        TRY(read_folder(file, sources));
    else if (!text || is_file(file))
        TRY(text_ends_with(file, ".json") ? read_config(file, sources) : read_jinja(file, &sources->usual));
    if (text && !sources->usual.text)
        sources->usual =
            (TemplateSource){path_format("the template %s", file), text_copy(text), strlen(text)};
    if (sources->usual.size == 0)
        return FAIL("%s holds no chat template; give --chat-template chatml, plain, a Jinja file, or a model "
                    "that chats",
                    file);
    return STATUS_OK;
}

void chat_sources_free(ChatSources *sources)
{
    free(sources->usual.text);
    free(sources->tool_use.text);
    json_decref(sources->tokens);
}
