#include "data/hub/card.h"

#include <yaml.h>

#include "data/string_list.h"

#define CARD_LIMIT (16 * MIB)

typedef struct {
    yaml_parser_t parser;
    json_t *anchors;
    int64_t values;
    const char *problem; /* null until something is wrong */
    size_t line;
} YamlReader;

static json_t *read_value(YamlReader *r, int depth);

static json_t *scalar_of(const yaml_event_t *event)
{
    const char *text = (const char *)event->data.scalar.value;
    bool is_null =
        event->data.scalar.plain_implicit && text_is_among(text, NAMES("", "~", "null", "Null", "NULL"));
    return is_null ? json_null() : json_text(text);
}

static json_t *read_sequence(YamlReader *r, int depth)
{
    json_t *list = json_array();
    for (json_t *item; (item = read_value(r, depth));)
        json_array_append_new(list, item);
    return list;
}

static json_t *read_mapping(YamlReader *r, int depth)
{
    json_t *object = json_object();
    for (json_t *key; (key = read_value(r, depth)); json_decref(key)) {
        json_auto_t *value = read_value(r, depth);
        if (!text_equal(json_string_value(key), "<<")) {
            json_object_set(object, json_string_value(key), value);
            continue;
        }
        for (size_t i = 0; i < MAX(json_array_size(value), 1) && r->values <= JSON_VALUE_LIMIT; i++) {
            json_t *merged = json_is_array(value) ? json_array_get(value, i) : value;
            r->values += 1 + (int64_t)json_object_size(merged);
            json_object_update_missing(object, merged);
        }
    }
    return object;
}

static json_t *anchored(YamlReader *r, const yaml_char_t *anchor, json_t *value)
{
    if (anchor)
        json_object_set(r->anchors, (const char *)anchor, value);
    return value;
}

/* A new value; or null at the end of a sequence, a mapping or the text, and after a problem. */
static json_t *read_value(YamlReader *r, int depth)
{
    if (!r->problem && (depth > JSON_DEPTH_LIMIT || ++r->values > JSON_VALUE_LIMIT))
        r->problem = "it is too large or too deeply nested";
    if (r->problem)
        return NULL;
    AUTO(yaml_event_delete) yaml_event_t event = {0};
    bool is_parsed = yaml_parser_parse(&r->parser, &event);
    r->line = 1 + (is_parsed ? event.start_mark.line : r->parser.problem_mark.line);
    if (!is_parsed)
        r->problem = r->parser.problem ? r->parser.problem : "it is too large";
    switch (event.type) {
    case YAML_STREAM_START_EVENT:
    case YAML_DOCUMENT_START_EVENT:
        return read_value(r, depth);
    case YAML_SCALAR_EVENT:
        return anchored(r, event.data.scalar.anchor, scalar_of(&event));
    case YAML_SEQUENCE_START_EVENT:
        return anchored(r, event.data.sequence_start.anchor, read_sequence(r, depth + 1));
    case YAML_MAPPING_START_EVENT:
        return anchored(r, event.data.mapping_start.anchor, read_mapping(r, depth + 1));
    case YAML_ALIAS_EVENT: {
        json_t *value = json_object_get(r->anchors, (const char *)event.data.alias.anchor);
        r->problem = value ? NULL : "an alias has no anchor";
        return json_incref(value);
    }
    default:
        return NULL;
    }
}

static bool is_fence(const char *line)
{
    return text_starts_with(line, "---") && strchr("\r\n", line[3 + strspn(line + 3, " \t")]);
}

/* From the file's start to its second line of dashes, so that lines keep their numbers. Empty if it has none.
 */
static Span front_matter(const char *text)
{
    const char *line = text + (text_starts_with(text, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0);
    line += strspn(line, " \t\r\n");
    if (is_fence(line))
        while ((line = strpbrk(line, "\r\n")))
            if (is_fence(++line))
                return (Span){text, line - text};
    return span_of("");
}

static Status add_file(HubRepo *repo, const char *name, json_t *card)
{
    if (!hub_is_listed(repo, name))
        return STATUS_OK;
    TRY(hub_fetch(repo, name));
    AUTO_FREE char *text = NULL;
    TRY(file_read(path_join(hub_folder(repo), name).text, CARD_LIMIT, &text, NULL));
    Span yaml = text_ends_with(name, ".md") ? front_matter(text) : span_of(text);

    json_auto_t *anchors = json_object();
    YamlReader r = {.anchors = anchors};
    if (!yaml_parser_initialize(&r.parser))
        return FAIL("libyaml failed to start; check its installation");
    yaml_parser_set_input_string(&r.parser, (const unsigned char *)yaml.bytes, yaml.size);
    json_auto_t *keys = read_value(&r, 0);
    yaml_parser_delete(&r.parser);
    if (r.problem)
        return FAIL("%s: %s:%zu: its YAML cannot be read (%s); " DOWNLOAD_BY_HAND, hub_id(repo), name, r.line,
                    r.problem);
    json_object_update(card, keys);
    return STATUS_OK;
}

Status card_read(HubRepo *repo, json_t *card)
{
    TRY(add_file(repo, "README.md", card));
    return add_file(repo, ".huggingface.yaml", card);
}
