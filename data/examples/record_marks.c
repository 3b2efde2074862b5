/* What a record says, beside its text, about whether and where it is to be trained. */
#include <limits.h>

#include "data/examples/chat.h"

#define MAX_IGNORED_KEYS 32 /* that are named, since every record may have keys of its own */

/* Of several spellings in one record, the first here is read. ms-swift's "rejected_response" and
 * "rejected_messages" stand beside the usual keys. */
static const char *const CHOSEN[] = {
    "chosen_ids",       "chosen", "chosen_messages", "chosen_response", "chosen_input_ids",
    "preferred_output", NULL};
static const char *const REJECTED[] = {
    "rejected_ids",         "rejected", "rejected_messages", "rejected_response", "rejected_input_ids",
    "non_preferred_output", NULL};
static const char *const RATINGS[] = {"label", "kto_tag", NULL};
static const char *const WEIGHTS[] = {"weight", "sample_weight", "loss_weight", NULL};
static const char *const MASKS[] = {"completion_mask",       "assistant_masks", "assistant_mask",
                                    "assistant_tokens_mask", "loss_mask",       "loss_masks",
                                    "loss_weights",          "label_mask",      "labels_mask",
                                    "response_mask",         "train_mask",      NULL};

bool is_preference_key(const char *key)
{
    return key_is_among(key, CHOSEN) || key_is_among(key, REJECTED);
}

static const char *key_with_value(json_t *record, const char *const *spellings)
{
    const char *key;
    json_t *value;
    const char *found = NULL;
    int limit = INT_MAX;
    json_object_foreach (record, key, value)
        for (int i = 0; i < limit && spellings[i] && !json_is_null(value); i++)
            if (keys_match(key, spellings[i]))
                found = key, limit = i;
    return found;
}

const char *chosen_answer_key(json_t *record)
{
    return key_with_value(record, CHOSEN);
}

static bool is_flag_or_blank(const json_t *value)
{
    return cell_is_blank(value) || verdict_of(value) != VERDICT_NONE;
}

/* "chosen" and "rejected" may also be flags on an ordinary record, while a prompt's answers may be 0 and 1.
 */
const char *rejected_answer_key(json_t *record)
{
    const char *key = key_with_value(record, REJECTED);
    if (!key)
        return NULL;
    const char *partner = chosen_answer_key(record);
    const json_t *rejected = json_object_get(record, key), *chosen = json_object_get(record, partner);
    if (!partner)
        return !is_flag_or_blank(rejected) && !keys_match(key, "rejected") ? key : NULL;
    bool is_whole = key_with_value(record, NAMES("text", "input_ids", "messages", "conversations",
                                                 "completion", "output", "response", "answer"));
    bool are_flags = is_flag_or_blank(chosen) && is_flag_or_blank(rejected);
    if (is_whole && cell_is_blank(rejected))
        return NULL;
    return are_flags && (is_whole || json_is_boolean(rejected)) ? NULL : key;
}

bool is_record_verdict(const char *key, const json_t *value)
{
    if (key_is_among(key, WEIGHTS))
        return verdict_of(value) != VERDICT_NONE;
    return key_is_among(key, RATINGS) && verdict_of(value) != VERDICT_NONE &&
           !(keys_match(key, "label") && is_number(cell_of(value).text));
}

bool is_rejected(Encoder *encoder, json_t *record, bool has_kto_form)
{
    const char *key;
    json_t *value;
    json_object_foreach (record, key, value) {
        bool rates = is_record_verdict(key, value) || (has_kto_form && key_is_among(key, RATINGS));
        if (rates && verdict_of(value) == VERDICT_SKIP) {
            note_once(encoder->at,
                      "dropping the records whose %s is %s, which marks an answer as one not to learn",
                      quoted(key).text, cell_of(value).text);
            return true;
        }
    }
    return false;
}

json_t *unpack_member(json_t *record, const char *key)
{
    json_t *list;
    if (unpack_json(json_object_get(record, key), &list) == STATUS_OK && list)
        json_object_set_new(record, key, list);
    return json_object_get(record, key);
}

json_t *record_masks(json_t *record)
{
    json_t *masks = NULL, *value;
    const char *key;
    json_object_foreach (record, key, value) {
        if (cell_is_blank(value) || !key_is_among(key, MASKS))
            continue;
        masks = masks ? masks : json_object();
        json_object_set(masks, key, unpack_member(record, key));
    }
    return masks;
}

bool key_hints_at_training(const char *key)
{
    return strcasestr(key, "loss") || strcasestr(key, "mask") || strcasestr(key, "weight") ||
           strncasecmp(key, "train", 5) == 0 || strcasestr(key, "_train");
}

bool is_newly_ignored(Encoder *encoder, const char *key)
{
    if (json_object_get(encoder->ignored_keys, key))
        return false;
    size_t limit = key_hints_at_training(key) ? 2 * MAX_IGNORED_KEYS : MAX_IGNORED_KEYS;
    return json_object_size(encoder->ignored_keys) < limit && json_set_add(&encoder->ignored_keys, key);
}
