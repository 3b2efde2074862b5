#pragma once

#include "engine/device.h"
#include "tools/job/options/options.h"
#include "tools/job/source.h"

/* Refuses options that are missing or that contradict each other. It needs no model, and so no network. */
Status options_check(const Options *options, Command command);

/* Fills in defaults that depend on the model or other options, and refuses what the model cannot do. */
Status options_resolve(Options *options, Command command, const Source *source, const Target *target,
                       const Reporter *reporter);

/* Only those that decide how data is read, which need no device. */
Status options_resolve_reading(Options *options, const Config *config, const Reporter *reporter);

/* --method, or its default. */
const char *method_name(const Options *options, const Source *source);
