/* Keys that heft passes over are each named once, so that a note on "id" cannot hide one that matters. */
#pragma once

#include "data/dataset/intake.h"

/* True the first time for each key, but for a limited number of those that do not hint at training. */
bool is_newly_ignored(Intake *intake, const char *key);

/* A warning or a note, with the record's file and line. */
void tell_ignored(Intake *intake, bool warns, const char *text);
