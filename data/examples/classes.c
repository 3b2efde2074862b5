#include "data/examples/classes.h"

#include <assert.h>
#include <jansson.h>

#include "data/string_list.h"

struct Classes {
    StringList names;
    json_t *numbers; /* by name */
};

Classes *classes_create(void)
{
    Classes *classes = host_zeroed(1, sizeof *classes);
    classes->numbers = json_object();
    return classes;
}

Classes *classes_numbered(int32_t count)
{
    Classes *classes = classes_create();
    for (int32_t number = 0; number < count; number++)
        classes_add(classes, path_format("LABEL_%d", number).text);
    return classes;
}

Classes *classes_copy(const Classes *classes)
{
    Classes *copy = classes_create();
    for (int32_t number = 0; number < classes_count(classes); number++)
        classes_add(copy, classes_name(classes, number));
    return copy;
}

void classes_close(Classes *classes)
{
    if (!classes)
        return;
    string_list_free(&classes->names);
    json_decref(classes->numbers);
    free(classes);
}

int32_t classes_add(Classes *classes, const char *name)
{
    int32_t number = classes_count(classes);
    if (classes_find(classes, name) == NO_CLASS)
        json_object_set_new_nocheck(classes->numbers, name, json_integer(number));
    string_list_add(&classes->names, name);
    return number;
}

int32_t classes_count(const Classes *classes)
{
    return (int32_t)classes->names.count;
}

const char *classes_name(const Classes *classes, int32_t number)
{
    assert(number >= 0 && number < classes->names.count);
    return classes->names.items[number];
}

int32_t classes_find(const Classes *classes, const char *name)
{
    const json_t *number = json_object_get(classes->numbers, name);
    return number ? (int32_t)json_integer_value(number) : NO_CLASS;
}

bool classes_equal(const Classes *a, const Classes *b)
{
    bool equal = classes_count(a) == classes_count(b);
    for (int32_t number = 0; equal && number < classes_count(a); number++)
        equal = text_equal(classes_name(a, number), classes_name(b, number));
    return equal;
}
