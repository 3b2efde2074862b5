/* What --profile gives: the rows of its table, and a trace. */
#pragma once

#include "data/json.h"
#include "engine/base/reporter.h"
#include "engine/profile.h"

/* Adds "profile" to an object, unless the profile is null. The manual lists its keys. */
void profile_summarise(const Profile *profile, json_t *summary);

/* Writes the first steps in Chrome's JSON trace format, which Perfetto opens, and returns whether it did. A
 * profile that is null or has no steps has no trace. A failure is only noted, so that it costs no result. */
bool profile_write_trace(const Profile *profile, const char *path, const Reporter *reporter);
