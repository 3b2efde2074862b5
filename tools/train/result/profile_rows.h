/* A profile as the rows of its table. The keys are a contract: docs/profile.md lists them. */
#pragma once

#include "data/json.h"
#include "engine/profile.h"

/* Adds "profile" to an object, unless the profile is null. */
void profile_summarise(const Profile *profile, json_t *summary);

/* "forward", "backward", "both", "recompute" or "update". */
const char *node_pass(const Node *node);
