/* What a record says, beside its text, about whether and where it is to be trained. */
#pragma once

#include "data/dataset/intake.h"

/* Fails for a record that has a chosen and a rejected answer. */
Status refuse_preferences(const Intake *intake, json_t *record);
bool is_preference_key(const char *key);

/* Whether the record says that it is not to be learned, as by KTO's "label": false. That is noted. A
 * label of 0 may as well be a class, so it counts only in a record of KTO's form. */
bool is_rejected(Intake *intake, json_t *record, bool has_kto_form);
bool is_record_verdict(const char *key, const json_t *value); /* a member that says yes or no to that */

/* The part of the dataset that the record says it is in, as by "split": "test". */
Part record_part(json_t *record);
bool is_part_key(const char *key);

/* A new object of the record's masks, such as "completion_mask"; null where it has none. */
json_t *record_masks(json_t *record);

/* The member, in which a list that a table's cell spells has replaced the string. */
json_t *unpack_member(json_t *record, const char *key);
