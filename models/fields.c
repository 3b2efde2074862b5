#include "models/fields.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>

#include "engine/base/util.h"

void fields_refuse(Fields fields, const char *format, ...)
{
    if (*fields.status != STATUS_OK)
        return;
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    *fields.status = FAIL("%s: %s", fields.path, text);
}

double field_number(Fields fields, const char *key, double fallback, double least, double most)
{
    const json_t *member = json_member(fields.object, key);
    if (!member && fallback != REQUIRED)
        return fallback;
    double value = json_number_value(member);
    if (json_is_number(member) && value >= least && value <= most)
        return value;
    fields_refuse(fields, "\"%s\" %s a number from %.10g to %.10g", key,
                  member ? "must be" : "is missing; add it, as", least, most);
    return fmin(fmax(1, least), most); /* harmless to go on with */
}

int32_t field_count(Fields fields, const char *key, int32_t fallback, int32_t least, int32_t most)
{
    double value = field_number(fields, key, fallback, least, most);
    if (value != floor(value))
        fields_refuse(fields, "\"%s\" must be a whole number", key);
    return (int32_t)value;
}

int field_counts(Fields fields, const char *key, int32_t *counts, int capacity, int32_t most)
{
    const json_t *list = json_member(fields.object, key);
    int length = (int)MIN(json_array_size(list), (size_t)capacity);
    bool valid = !list || (length > 0 && json_array_size(list) == (size_t)length);
    for (int i = 0; i < length; i++) {
        json_int_t value = json_integer_value(json_array_get(list, i));
        counts[i] = (int32_t)MIN(MAX(value, 1), most);
        valid &= counts[i] == value;
    }
    if (!valid)
        fields_refuse(fields, "\"%s\" must be a list of up to %d whole numbers from 1 to %d", key, capacity,
                      most);
    return length;
}

bool field_flag(Fields fields, const char *key, bool fallback)
{
    const json_t *member = json_member(fields.object, key);
    if (member && !json_is_boolean(member))
        fields_refuse(fields, "\"%s\" must be true or false", key);
    return member ? json_is_true(member) : fallback;
}

const char *field_text(Fields fields, const char *key, const char *fallback)
{
    const json_t *member = json_member(fields.object, key);
    if (member && !json_is_string(member))
        fields_refuse(fields, "\"%s\" must be a string", key);
    return json_is_string(member) ? json_string_value(member) : fallback;
}

Fields field_object(Fields fields, const char *key)
{
    fields.object = json_member(fields.object, key);
    if (fields.object && !json_is_object(fields.object))
        fields_refuse(fields, "\"%s\" must be an object, {...}", key);
    return fields;
}

bool field_is_set(Fields fields, const char *key)
{
    const json_t *member = json_member(fields.object, key);
    if (json_is_array(member) || json_is_object(member))
        return json_array_size(member) + json_object_size(member) > 0;
    return member && !json_is_false(member);
}
