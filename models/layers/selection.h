/* Which modules an adapter_config.json selects, by PEFT's rules: "target_modules", "exclude_modules",
 * "layers_to_transform" and "layers_pattern". And which ones bitsandbytes leaves unquantised. */
#pragma once

#include "models/fields.h"

#define ALL_LINEAR "all-linear"
#define SKIP_LIST "llm_int8_skip_modules"

/* Refuses any of those settings that is malformed. */
void selection_check(Fields fields);

/* `usual` tells whether ALL_LINEAR selects the module. The settings must have been checked. */
bool selection_has(const json_t *config, const char *module, bool usual);

/* Whether a name is the module's whole path, or its end after a dot; and whether one in a list is. */
bool names_module(const char *name, size_t length, const char *module);
bool list_names_module(const json_t *names, const char *module);

/* Refuses a SKIP_LIST that is malformed. */
void skip_list_check(Fields fields);

/* Whether either transformers 4 or 5 would skip the module. The list, which may be null, must have been
 * checked. */
bool skip_list_has(const json_t *list, const char *module);
