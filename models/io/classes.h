/* A classifier's classes: how many its head has, their names, and how a result records them. Names are a JSON
 * array of strings, by class number. */
#pragma once

#include "models/layers/lora.h"

/* How a config.json records them. */
struct ClassFormat {
    const char *names;          /* the member that lists them, as an array or by number */
    int32_t (*count)(Fields f); /* 0 where it does not say */
    void (*write)(const Config *config, const json_t *names, json_t *json);
};

/* The names of the classes of a `config` that was read from `json`; LABEL_0 and so on where it gives none.
 * Names may repeat, as two of ImageNet's do. Release them with json_decref().
 *
 * An `adapter` (or null) that holds a head puts it in the model's place, which changes `config`. Its names
 * come from a config.json in its folder, so fetch that file, if there is one, before lora_open(). */
Status classes_read(const json_t *json, const Lora *adapter, Config *config, json_t **names);

/* Gives the model a new head. */
void classes_replace(Config *config, int32_t count);

/* Gives the model a new pooler if it needs one and neither `base` nor the `adapter` (or null) has it. Returns
 * whether that changed `config`, whose plan must then be made again, since a new pooler is always trained. */
bool classes_supply_pooler(Config *config, const WeightFiles *base, const Lora *adapter);

/* A result's config.json: a copy of `json` with these classes, the images' channels and the classifier's
 * architecture, in the family's format. It goes into an adapter's folder too. */
json_t *classes_config_json(const Config *config, const json_t *json, const json_t *names);

/* Sets `classes`, and `new_head` if the configuration is of a model with none. */
void read_classes(Fields fields, Config *config);
