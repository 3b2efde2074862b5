/* The families that heft can build, and their presets: models by name, with no files and no weights. */
#pragma once

#include "models/config.h"

/* `path` is for messages. What heft cannot build is refused by name. `json` must outlive `config`. */
Status config_read(const char *path, const json_t *json, Config *config);

/* The config.json of a preset, whatever the case of its name; or null. */
json_t *preset_config(const char *name);

/* The Hub model that has this preset's sizes and trained weights, or null. */
const char *preset_hub_id(const char *name);

/* The presets' names, family by family; null past the last. */
const char *preset_name(int index);

/* The preset on which the bytes per parameter of each training method are measured. */
extern const char REFERENCE_PRESET[];

/* Every family's defaults for its tokenizer class; null past the last. */
const TokenizerDefault *tokenizer_default_at(int index);

/* Whether a module's name is that of a table of tokens, or of a classifier's last layers, in any family. */
bool is_table_or_head(const char *path);
