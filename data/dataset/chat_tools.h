/* Tools and calls of them, in the form that chat templates expect: {"type": "function", "function": {...}}.
 * Each argument may be a list, one object, or either spelt in a string. The result is a new array, or null
 * where there is none. A failure leaves it to the caller to name the record. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "engine/base/status.h"

Status normalise_tools(json_t *given, json_t **tools);

/* A call's "arguments" become an object, though OpenAI's files spell them in a string. */
Status normalise_tool_calls(json_t *given, json_t **calls);

/* A new reference to `given`, or to what it spells if it is a string. Null for nothing and for a blank. */
Status unpack_json(json_t *given, json_t **value);

/* Arrow gives each call the arguments of all the others, as nulls, and pandas then writes 5 as 5.0. If the
 * record's lists show that they were padded, this undoes both, and tells whether anything changed. JSON that
 * is spelt in a string is exact, and stays. */
bool remove_arrow_padding(json_t *messages, json_t *tools);
