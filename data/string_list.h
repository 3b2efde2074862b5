/* Lists of strings: owned, constant, or spelled out for a message. */
#pragma once

#include "data/files.h"

void string_list_add(StringList *list, const char *text);
void string_list_free(StringList *list);

/* For messages: a lone path itself, or else "a.jsonl and 2 more". The list must not be empty. */
Path string_list_name(const StringList *paths);

/* A constant list, which ends with null. */
#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})
bool text_is_among(const char *text, const char *const *names);
bool text_is_among_any_case(const char *text, const char *const *names);

/* Names from a user's file, for a message. Empty when zeroed. */
typedef struct {
    char text[400];
    int count;
} NameList;

/* Adds a name in quotes, shortened and safe to print. A list that is full ends in "...". */
void name_list_add(NameList *list, const char *name);
NameList quoted(const char *name); /* a list of one */

#define PLURAL(count) ((count) == 1 ? "" : "s")
