#include "models/source/publishable.h"

#include <stdlib.h>
#include <unistd.h>

#include "data/files.h"
#include "data/span.h"

#define BEFORE_PATH " \n\"'(="
#define AFTER_PATH " \n\"'),:;"

bool is_private_option(const char *name)
{
    return text_equal(name, "system") || text_equal(name, "prompt");
}

/* A path in a message may hold spaces, so only the disk can tell how far its folders reach. This is their
 * length, with the slash after them; 0 where the text starts with no path. */
static int folders_length(const char *text)
{
    int length = 0, first = (int)strcspn(text + 1, "/" AFTER_PATH);
    if (first > 0 && access(path_format("/%.*s", first, text + 1).text, F_OK) == 0)
        length = 1;
    for (const char *slash = strchr(text + 1, '/'); slash && !strchr(AFTER_PATH, slash[1]);
         slash = strchr(slash + 1, '/')) {
        if (!is_folder(path_format("%.*s", (int)(slash - text), text).text))
            break;
        length = (int)(slash - text) + 1;
    }
    return length;
}

/* Appends what stands for the folders at the start of `text`, and returns the rest. */
static const char *replace_folders(const char *text, SpanBuffer *out)
{
    int length = folders_length(text);
    for (int end = 2; end <= length; end++)
        if (text[end - 1] == '/' && same_file(path_format("%.*s", end, text).text, "."))
            return text + end;
    span_append_format(out, "%s", length > 0 ? WITHHELD "/" : "");
    return text + length;
}

char *publishable_text(const char *text)
{
    SpanBuffer out = {0};
    for (const char *at = text; *at; at++) {
        if (*at == '/' && (at == text || strchr(BEFORE_PATH, at[-1])))
            at = replace_folders(at, &out);
        ARRAY_PUSH(&out, *at);
    }
    ARRAY_PUSH(&out, '\0');
    return out.items;
}

static json_t *publishable_string(json_t *string)
{
    if (!strchr(json_string_value(string), '/'))
        return json_incref(string);
    char *text = publishable_text(json_string_value(string));
    json_t *copy = json_string(text);
    free(text);
    return copy;
}

/* What needs no change is shared, since a summary may list 100,000 classes. */
json_t *publishable_json(const json_t *whole)
{
    json_t *value = (json_t *)whole, *member;
    if (json_is_string(value))
        return publishable_string(value);
    json_t *copy = json_copy(value);
    const char *key;
    size_t i;
    json_array_foreach (copy, i, member)
        json_array_set_new(copy, i, publishable_json(member));
    json_object_foreach (copy, key, member)
        json_object_set_new(copy, key,
                            is_private_option(key) && json_is_string(member) ? json_string(WITHHELD)
                                                                             : publishable_json(member));
    bool changed = !json_equal(copy, value);
    json_decref(changed ? NULL : copy);
    return changed ? copy : json_incref(value);
}
