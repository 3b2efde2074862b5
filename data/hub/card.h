/* A repository's metadata: the YAML at the top of its README.md, and its .huggingface.yaml. */
#pragma once

#include "data/hub/hub.h"
#include "data/json.h"

/* Fetches both, and adds their keys to the object `card`. Every scalar but null becomes a string. An alias
 * shares its anchor's value, so do not walk the whole tree. */
Status card_read(HubRepo *repo, json_t *card);
