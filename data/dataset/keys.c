#include "data/dataset/keys.h"

#include <ctype.h>
#include <string.h>

#include "data/json.h"

static const char *skip_gaps(const char *text)
{
    while (*text == ' ' || *text == '_' || *text == '-' || *text == '\t' || *text == '\n')
        text++;
    return text;
}

bool keys_match(const char *a, const char *b)
{
    for (;; a++, b++) {
        a = skip_gaps(a);
        b = skip_gaps(b);
        if (tolower((unsigned char)*a) != tolower((unsigned char)*b))
            return false;
        if (*a == '\0')
            return true;
    }
}

json_t *record_value(json_t *record, const char *key)
{
    const char *other;
    json_t *value;
    if (json_object_get(record, key))
        return json_member(record, key);
    json_object_foreach (record, other, value) {
        if (!json_is_null(value) && keys_match(other, key))
            return value;
    }
    return NULL;
}

bool key_is_among(const char *key, const char *const *spellings)
{
    for (; key && *spellings; spellings++)
        if (keys_match(key, *spellings))
            return true;
    return false;
}

json_t *record_value_among(json_t *record, const char *const *spellings)
{
    json_t *value = NULL;
    for (; !value && *spellings; spellings++)
        value = record_value(record, *spellings);
    return value;
}

bool key_hints_at_training(const char *key)
{
    return strcasestr(key, "loss") || strcasestr(key, "mask") || strcasestr(key, "weight") ||
           strncasecmp(key, "train", 5) == 0 || strcasestr(key, "_train");
}
