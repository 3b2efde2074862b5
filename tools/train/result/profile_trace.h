/* A profile's first steps in Chrome's JSON trace format, which Perfetto opens. */
#pragma once

#include "engine/base/reporter.h"
#include "engine/profile.h"

#define TRACE_FILE "profile-trace.json"

/* Returns whether it wrote one. There is none of a profile that is null or has no steps. A failure is only
 * noted, so that it costs no result. */
bool trace_write(const Profile *profile, const char *path, const Reporter *reporter);
