#include "data/dataset/record_marks.h"

#include "data/dataset/chat_marks.h"
#include "data/dataset/chat_tools.h"
#include "data/formats/records.h"
#include "data/string_list.h"

static const char *const CHOSEN[] = {"chosen",     "chosen_messages",  "chosen_response",
                                     "chosen_ids", "chosen_input_ids", "preferred_output",
                                     NULL};
/* ms-swift's "rejected_response" and "rejected_messages" stand beside the usual keys. */
static const char *const REJECTED[] = {"rejected",
                                       "rejected_messages",
                                       "rejected_response",
                                       "rejected_ids",
                                       "rejected_input_ids",
                                       "non_preferred_output",
                                       NULL};
static const char *const PARTS[] = {"split", "data_split", "dataset_split", "partition", NULL};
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

Status refuse_preferences(const Intake *intake, json_t *record)
{
    const char *key;
    json_t *value;
    json_object_foreach (record, key, value) {
        if (!key_is_among(key, REJECTED) || cell_is_blank(value) || verdict_of(value) != VERDICT_NONE ||
            (keys_match(key, "rejected") && !record_value_among(record, CHOSEN)))
            continue;
        return REFUSE(
            intake,
            "this record is a preference pair, with a chosen answer and one under %s, and heft has no "
            "preference objective such as DPO; to fine-tune on the chosen answers, name the key of "
            "the whole chosen conversation with --text-column, or give --text-column prompt,chosen",
            quoted(key).text);
    }
    return STATUS_OK;
}

bool is_record_verdict(const char *key, const json_t *value)
{
    if (key_is_among(key, WEIGHTS))
        return verdict_of(value) != VERDICT_NONE;
    double number;
    return key_is_among(key, RATINGS) && verdict_of(value) != VERDICT_NONE &&
           !(keys_match(key, "label") && read_number(cell_of(value).text, &number));
}

bool is_rejected(Intake *intake, json_t *record, bool has_kto_form)
{
    const char *key;
    json_t *value;
    json_object_foreach (record, key, value) {
        bool rates = is_record_verdict(key, value) || (has_kto_form && key_is_among(key, RATINGS));
        if (rates && verdict_of(value) == VERDICT_SKIP) {
            intake_remark(intake, REMARK_REJECTED,
                          "dropping the records whose %s is %s, which marks an answer as one not to learn",
                          quoted(key).text, cell_of(value).text);
            return true;
        }
    }
    return false;
}

Part record_part(json_t *record)
{
    return part_by_first_word(cell_of(record_value_among(record, PARTS)).text);
}

bool is_part_key(const char *key)
{
    return key_is_among(key, PARTS);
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
