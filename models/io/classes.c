#include "models/io/classes.h"

#include <string.h>

#include "data/files.h"

#define DEFAULT_CLASSES 2 /* transformers', which it leaves out of a config.json */

static int32_t count_labels(Fields f)
{
    size_t named = json_object_size(field_object(f, "id2label").object);
    return named ? (int32_t)MIN(named, MAX_CLASSES) : field_count(f, "num_labels", 0, 0, MAX_CLASSES);
}

static void write_labels(const Config *c, const json_t *names, json_t *json)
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
    if (c->takes_images)
        json_object_set_new(json, "num_channels", json_integer(c->image.channels));
}

static const ClassFormat *format_of(const Config *c)
{
    static const ClassFormat of_transformers = {"id2label", count_labels, write_labels};
    return c->family->class_format ? c->family->class_format : &of_transformers;
}

void read_classes(Fields f, Config *c)
{
    const char *class = json_string_value(json_array_get(json_member(f.object, "architectures"), 0));
    int32_t stated = format_of(c)->count(f);
    c->classes = stated ? stated : DEFAULT_CLASSES;
    c->new_head = class ? !text_equal(class, c->family->architecture) : !stated;
    const char *problem = field_text(f, "problem_type", "single_label_classification");
    if (!c->new_head && (c->classes == 1 || !text_equal(problem, "single_label_classification")))
        fields_refuse(f,
                      "a head for %s is not supported, only one that picks one class; use the model that it "
                      "was trained from",
                      text_starts_with(problem, "single") ? "regression (it has one label)" : problem);
}

static json_t *name_of(const Config *c, const json_t *json, int32_t number)
{
    Path key = path_format("%d", number);
    const json_t *listed = json_member(json, format_of(c)->names);
    json_t *name = json_is_array(listed) ? json_array_get(listed, number) : json_member(listed, key.text);
    if (json_is_integer(name))
        return json_sprintf("%lld", (long long)json_integer_value(name));
    return json_is_string(name) ? json_incref(name) : json_sprintf("LABEL_%d", number);
}

static bool has_classes(const Config *c, const json_t *json)
{
    Status status = STATUS_OK;
    return format_of(c)->count((Fields){"", json, &status}) == c->classes;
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
        if (has_classes(c, adapter->model_config))
            json = adapter->model_config;
        else if (!has_classes(c, json))
            json = NULL;
    }
    *names = json_array();
    for (int32_t number = 0; number < c->classes; number++)
        json_array_append_new(*names, name_of(c, json, number));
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

json_t *classes_config_json(const Config *c, const json_t *json, const json_t *names)
{
    json_t *copy = json_deep_copy(json);
    format_of(c)->write(c, names, copy);
    return copy;
}
