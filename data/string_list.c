#include <ctype.h>
#include <strings.h>

#include "data/string_list.h"

void string_list_add(StringList *list, const char *text)
{
    ARRAY_PUSH(list, text_copy(text));
}

void string_list_free(StringList *list)
{
    for (int64_t i = 0; i < list->count; i++)
        free(list->items[i]);
    free(list->items);
    *list = (StringList){0};
}

Path string_list_name(const StringList *paths)
{
    return paths->count == 1 ? path_format("%s", paths->items[0])
                             : path_format("%s and %lld more", paths->items[0], (long long)paths->count - 1);
}

#define SHOWN_BYTES 48

bool text_is_among(const char *text, const char *const *names)
{
    while (*names && !text_equal(text, *names))
        names++;
    return *names != NULL;
}

bool text_is_among_any_case(const char *text, const char *const *names)
{
    while (*names && strcasecmp(text, *names) != 0)
        names++;
    return *names != NULL;
}

void name_list_add(NameList *list, const char *name)
{
    const char *comma = list->count++ ? ", " : "";
    size_t start = strlen(list->text);
    if (start + SHOWN_BYTES + sizeof ", \"...\", ..." > sizeof list->text) {
        if (!text_ends_with(list->text, "..."))
            text_append(list->text, sizeof list->text, ", ...");
        return;
    }
    int shown = (int)span_valid_size((Span){name, (int64_t)strnlen(name, SHOWN_BYTES)});
    text_append(list->text, sizeof list->text, "%s\"%.*s%s\"", comma, shown, name, name[shown] ? "..." : "");
    for (char *at = list->text + start; *at; at++)
        if (iscntrl((unsigned char)*at))
            *at = '?';
}

NameList quoted(const char *name)
{
    NameList list = {0};
    name_list_add(&list, name);
    return list;
}
