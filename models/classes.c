#include "models/classes.h"

#include <string.h>

#include "data/files.h"

#define DEFAULT_CLASSES 2 /* transformers', which it leaves out of a config.json */

/* 0 where it does not say. */
static int32_t stated_classes(Fields f)
{
    if (is_timm_config(f.object))
        return field_count(f, "num_classes", 0, 0, MAX_CLASSES);
    size_t named = json_object_size(field_object(f, "id2label").object);
    return named ? (int32_t)MIN(named, MAX_CLASSES) : field_count(f, "num_labels", 0, 0, MAX_CLASSES);
}

void read_classes(Fields f, Config *c)
{
    const char *class = json_string_value(json_array_get(json_member(f.object, "architectures"), 0));
    int32_t stated = stated_classes(f);
    c->classes = stated ? stated : DEFAULT_CLASSES;
    c->new_head = class ? !text_equal(class, c->family->architecture) : !stated;
    const char *problem = field_text(f, "problem_type", "single_label_classification");
    if (!c->new_head && (c->classes == 1 || !text_equal(problem, "single_label_classification")))
        fields_refuse(f,
                      "a head for %s is not supported, only one that picks one class; use the model that it "
                      "was trained from",
                      text_starts_with(problem, "single") ? "regression (it has one label)" : problem);
}

static json_t *name_of(const json_t *json, int32_t number)
{
    Path key = path_format("%d", number);
    const json_t *listed = json_member(json, is_timm_config(json) ? "label_names" : "id2label");
    json_t *name = json_is_array(listed) ? json_array_get(listed, number) : json_member(listed, key.text);
    if (json_is_integer(name))
        return json_sprintf("%lld", (long long)json_integer_value(name));
    return json_is_string(name) ? json_incref(name) : json_sprintf("LABEL_%d", number);
}

static bool has_classes(const json_t *json, int32_t count)
{
    Status status = STATUS_OK;
    return stated_classes((Fields){"", json, &status}) == count;
}

Status classes_read(const json_t *json, const Lora *adapter, Config *c, json_t **names)
{
    const StoredTensor *head = adapter ? lora_whole_weight(adapter, c->family->head) : NULL;
    if (head) {
        if (head->rank != 2 || head->shape[0] < 2 || head->shape[0] > MAX_CLASSES)
            return FAIL("%s: %s is no head that picks one of several classes; regression is not supported",
                        head->path, head->name);
        c->classes = (int32_t)head->shape[0];
        c->new_head = false;
        if (has_classes(adapter->model_config, c->classes))
            json = adapter->model_config;
        else if (!has_classes(json, c->classes))
            json = NULL;
    }
    *names = json_array();
    for (int32_t number = 0; number < c->classes; number++)
        json_array_append_new(*names, name_of(json, number));
    return STATUS_OK;
}

void classes_replace(Config *c, int32_t count)
{
    c->classes = count;
    c->new_head = true;
}

bool classes_supply_pooler(Config *c, const WeightFiles *base, const Lora *adapter)
{
    const char *pooler = c->family->pooler;
    if (!pooler || c->new_pooler || (adapter && lora_whole_weight(adapter, pooler)))
        return false;
    Path name = path_format("%s.weight", pooler);
    c->new_pooler = !weight_files_find(base, name.text) &&
                    !weight_files_find(base, name.text + strlen(c->family->prefix));
    return c->new_pooler;
}

static void describe_for_timm(const Config *c, const json_t *names, json_t *json)
{
    json_object_set_new(json, "num_classes", json_integer(c->classes));
    json_object_set_new(json, "label_names", json_deep_copy(names));
    if (c->new_head)
        json_object_del(json, "label_descriptions");
    json_t *pretrained = json_member(json, "pretrained_cfg");
    json_object_set_new(pretrained, "num_classes", json_integer(c->classes));
    json_t *arguments = json_member(json, "model_args");
    json_object_del(arguments, "num_classes");
    if (arguments)
        json_object_set_new(arguments, "in_chans", json_integer(c->image.channels));
    else if (c->image.channels != 3)
        json_object_set_new(json, "model_args", json_pack("{s:i}", "in_chans", c->image.channels));
}

static void describe_for_transformers(const Config *c, const json_t *names, json_t *json)
{
    json_t *by_number = json_object(), *by_name = json_object();
    for (int32_t number = 0; number < c->classes; number++) {
        json_t *name = json_array_get(names, number);
        json_object_set(by_number, path_format("%d", number).text, name);
        json_object_set_new(by_name, json_string_value(name), json_integer(number));
    }
    json_object_set_new(json, "id2label", by_number);
    json_object_set_new(json, "label2id", by_name);
    json_object_del(json, "num_labels");
    json_object_set_new(json, "problem_type", json_string("single_label_classification"));
    if (c->family->architecture)
        json_object_set_new(json, "architectures", json_pack("[s]", c->family->architecture));
    if (config_task(c) == TASK_IMAGE_CLASSES)
        json_object_set_new(json, "num_channels", json_integer(c->image.channels));
}

json_t *classes_config_json(const Config *c, const json_t *json, const json_t *names)
{
    json_t *copy = json_deep_copy(json);
    (is_timm_config(json) ? describe_for_timm : describe_for_transformers)(c, names, copy);
    return copy;
}
