/* What a record is, by its keys. */
#pragma once

#include <jansson.h>

#include "data/dataset/intake.h"

/* Adds the examples of one JSON object. Keys match in any letter case and with "_", "-" or spaces between
 * words, and a null value counts as absent. A record that fits several kinds is the first of: "input_ids";
 * "prompt" and "completion"; "messages"; Alpaca's; "text"; a question and its answer. That choice, and keys
 * that go unused, are each noted once. record_marks.h has what a record may say about its own training. */
Status add_record(Intake *intake, json_t *record);

/* Copies what a conversation may have beside its turns, such as "tools", "system" and a rating. */
void copy_chat_setting(json_t *from, json_t *to);

/* Whether a record of some kind has this key. */
bool is_record_key(const char *key);

/* Whether a record may have this key alone: "text", "input_ids", "messages" and the like. */
bool is_whole_record_key(const char *key);
