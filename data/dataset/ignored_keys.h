/* Keys that heft passes over are each named once, so that a note on "id" cannot hide one that matters. */
#pragma once

#include "data/dataset/intake.h"

/* True the first time for each key, but for a limited number of those that do not hint at training. */
bool is_newly_ignored(Intake *intake, const char *key);

/* A warning or a note, with the record's file and line. */
void tell_ignored(Intake *intake, bool warns, const char *text);

/* Whether a member looks like part of a question or an answer, and is neither within the list of `used`
 * values nor made from the first of them. */
bool may_be_lost_part(const char *key, json_t *value, json_t *used);

/* Fails for a record that is read for its `text` alone, but has an answer which is not in it. */
Status check_answer_beside_text(Intake *intake, json_t *record, json_t *text, bool has_question);
