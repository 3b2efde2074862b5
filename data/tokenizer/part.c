#include "data/tokenizer/part.h"

typedef struct {
    const char *list_key;
    PartReader *read;
    void *target;
    int parts;
} Walk;

static Status walk_part(Walk *walk, const json_t *part, int depth)
{
    if (!part_is(part, "Sequence"))
        return walk->read(walk->target, part);
    if (depth == MAX_SEQUENCE_DEPTH)
        return FAIL("Sequences of \"%s\" are nested more than %d deep; " REMEDY_DAMAGED, walk->list_key,
                    MAX_SEQUENCE_DEPTH);
    const json_t *list = json_member(part, walk->list_key);
    if (!json_is_array(list))
        return FAIL("a Sequence has no list of \"%s\"; " REMEDY_DAMAGED, walk->list_key);
    for (size_t i = 0; i < json_array_size(list); i++) {
        if (++walk->parts > MAX_PARTS)
            return FAIL("it has more than %d \"%s\"; " REMEDY_DAMAGED, MAX_PARTS, walk->list_key);
        TRY(walk_part(walk, json_array_get(list, i), depth + 1));
    }
    return STATUS_OK;
}

Status part_read_each(const json_t *part, const char *list_key, PartReader *read, void *target)
{
    return part ? walk_part(&(Walk){list_key, read, target}, part, 0) : STATUS_OK;
}

bool part_is(const json_t *part, const char *type)
{
    return text_equal(json_string_value(json_member(part, "type")), type);
}

Status part_refuse(const json_t *part, const char *role)
{
    const char *type = json_string_value(json_member(part, "type"));
    if (!type)
        return FAIL("the %s has no \"type\"; " REMEDY_DAMAGED, role);
    return FAIL("the %s \"%s\" is not supported; " REMEDY_UNSUPPORTED, role, type);
}

Status part_flag(const json_t *part, const char *key, bool *flag)
{
    const json_t *value = json_member(part, key);
    if (value && !json_is_boolean(value))
        return FAIL("\"%s\" must be true or false; " REMEDY_DAMAGED, key);
    if (value)
        *flag = json_is_true(value);
    return STATUS_OK;
}

Status part_text(const json_t *part, const char *key, Span *text)
{
    const json_t *value = json_member(part, key);
    if (!json_is_string(value))
        return FAIL("\"%s\" is missing or not a string; " REMEDY_DAMAGED, key);
    *text = span_of_json(value);
    return STATUS_OK;
}

Status part_character(const json_t *part, const char *key, Span *character)
{
    TRY(part_text(part, key, character));
    int64_t end = 0;
    if (character->size > 0)
        span_next_character(*character, &end);
    if (end == 0 || end != character->size)
        return FAIL("\"%s\" must be one character; " REMEDY_DAMAGED, key);
    return STATUS_OK;
}

Status part_choice(const json_t *part, const char *key, const char *const *names, int count, int *choice)
{
    if (!json_member(part, key))
        return STATUS_OK;
    Span name;
    TRY(part_text(part, key, &name));
    for (int i = 0; i < count; i++) {
        if (text_equal(name.bytes, names[i])) {
            *choice = i;
            return STATUS_OK;
        }
    }
    return FAIL("the %s \"%s\" is not supported; " REMEDY_UNSUPPORTED, key, name.bytes);
}

Status metaspace_read(Metaspace *metaspace, const json_t *part)
{
    static const char *const schemes[] = {
        [PREPEND_ALWAYS] = "always", [PREPEND_FIRST] = "first", [PREPEND_NEVER] = "never"};
    int scheme = PREPEND_ALWAYS;
    bool add_prefix_space = true; /* what older files have in place of a scheme */
    TRY(part_choice(part, "prepend_scheme", schemes, COUNT_OF(schemes), &scheme));
    TRY(part_flag(part, "add_prefix_space", &add_prefix_space));
    *metaspace = (Metaspace){.scheme = add_prefix_space ? scheme : PREPEND_NEVER, .split = true};
    TRY(part_flag(part, "split", &metaspace->split));
    return part_character(part, "replacement", &metaspace->mark);
}
