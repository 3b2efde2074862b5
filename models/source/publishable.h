/* Users publish a result's files, which so hold neither this machine's folders nor the texts of prompts. */
#pragma once

#include "data/json.h"

#define WITHHELD "..."

/* Whether an option's value is a text to withhold. */
bool is_private_option(const char *name);

/* A new text, in which each absolute path is made relative if it is within the current folder, and else
 * becomes WITHHELD/NAME. */
char *publishable_text(const char *text);

/* A new reference to a value with that done to each string, and the private options withheld. */
json_t *publishable_json(const json_t *whole);
