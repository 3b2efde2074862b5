#include "data/dataset/name_list.h"

#include <ctype.h>
#include <string.h>

#include "data/span.h"

#define SHOWN_BYTES 48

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
