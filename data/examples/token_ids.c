/* Examples that come as token ids already. */
#include <math.h>

#include "data/examples/kinds.h"

typedef struct {
    size_t first, end;
} Range;

static Status check_aligned(const Encoder *encoder, const char *key, const json_t *list, const json_t *ids)
{
    if (list && !json_is_array(list))
        return FAIL_AT(encoder->at, "\"%s\" is not a list; give a number for each token, as in [1, 2, 3]",
                       key);
    if (list && json_array_size(list) != json_array_size(ids))
        return FAIL_AT(encoder->at,
                       "\"%s\" has length %zu, but \"input_ids\" has length %zu; give one for each id", key,
                       json_array_size(list), json_array_size(ids));
    return STATUS_OK;
}

/* NaN, which equals nothing, unless the element is a number or a boolean. */
static double number_at(const json_t *list, size_t index)
{
    const json_t *value = json_array_get(list, index);
    if (json_is_boolean(value))
        return json_is_true(value);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

static Status trim_padding(Encoder *encoder, const json_t *mask, Range *range)
{
    while (range->first < range->end && number_at(mask, range->first) == 0)
        range->first++;
    while (range->first < range->end && number_at(mask, range->end - 1) == 0)
        range->end--;
    for (size_t i = range->first; i < range->end; i++) {
        if (number_at(mask, i) == 0)
            return FAIL_AT(encoder->at,
                           "attention_mask[%zu] is 0 inside the example, but only padding at either end may "
                           "be; remove that token, or leave it untrained with the label %d",
                           i, IGNORED_LABEL);
        if (number_at(mask, i) != 1)
            return FAIL_AT(encoder->at,
                           "attention_mask[%zu] is neither 0 nor 1; give one of those, without quotes", i);
    }
    if (range->end - range->first < json_array_size(mask))
        note_once(encoder->at, "leaving out the padding that \"attention_mask\" marks with 0");
    return STATUS_OK;
}

static Status read_token(const Encoder *encoder, const char *key, const json_t *list, size_t index,
                         TokenIds *out)
{
    const json_t *value = json_array_get(list, index);
    double token = json_number_value(value);
    if (!json_is_number(value) || token != floor(token))
        return FAIL_AT(encoder->at,
                       "%s[%zu] is not a whole number; give one flat list of token ids, without quotes", key,
                       index);
    if (token < 0 || token >= encoder->options->vocab_size)
        return FAIL_AT(encoder->at, "%s[%zu] is %.15g, outside the model's vocabulary of 0 to %d; %s", key,
                       index, token, encoder->options->vocab_size - 1,
                       token < 0 ? "only a label of -100 marks a token as untrained"
                                 : "tokenise the data with this model's tokenizer");
    ARRAY_PUSH(out, (int32_t)token);
    return STATUS_OK;
}

/* Checks the lists, and finds the part of them that is no padding. */
static Status find_range(Encoder *encoder, const json_t *ids, const char *key, const json_t *second,
                         const json_t *mask, Range *range)
{
    TRY(check_aligned(encoder, "input_ids", ids, ids));
    TRY(check_aligned(encoder, key, second, ids));
    TRY(check_aligned(encoder, "attention_mask", mask, ids));
    *range = (Range){0, json_array_size(ids)};
    return mask ? trim_padding(encoder, mask, range) : STATUS_OK;
}

Status read_typed_ids(Encoder *encoder, const json_t *ids, const json_t *types, const json_t *mask)
{
    Range range;
    TRY(find_range(encoder, ids, "token_type_ids", types, mask, &range));
    for (size_t i = range.first; i < range.end; i++) {
        TRY(read_token(encoder, "input_ids", ids, i, &encoder->ids));
        double type = types ? number_at(types, i) : 0;
        if (type != floor(type) || type < 0 || type > INT32_MAX)
            return FAIL_AT(encoder->at,
                           "token_type_ids[%zu] is not a token type; give 0, or 1 in a pair's second text",
                           i);
        ARRAY_PUSH(&encoder->types, (int32_t)type);
    }
    return STATUS_OK;
}

Status append_ids(Encoder *encoder, const char *key, const json_t *list, bool is_trained)
{
    TRY(check_aligned(encoder, key, list, list));
    for (size_t i = 0; i < json_array_size(list); i++) {
        TRY(read_token(encoder, key, list, i, &encoder->ids));
        ARRAY_PUSH(&encoder->labels, is_trained ? encoder->ids.items[encoder->ids.count - 1] : IGNORED_LABEL);
    }
    return STATUS_OK;
}

static Status read_masks(const Encoder *encoder, json_t *masks, size_t index, bool *is_trained)
{
    const char *key;
    json_t *mask;
    json_object_foreach (masks, key, mask) {
        double flag = number_at(mask, index);
        if (flag != 0 && flag != 1)
            return FAIL_AT(encoder->at,
                           "%s[%zu] is neither 0 nor 1; a token is trained or not, so give one of those", key,
                           index);
        *is_trained &= flag == 1;
    }
    return STATUS_OK;
}

static void warn_if_shifted(Encoder *encoder)
{
    const int32_t *ids = encoder->ids.items, *labels = encoder->labels.items;
    int64_t moved = 0;
    for (int64_t i = 0; i + 1 < encoder->ids.count; i++) {
        if (labels[i] != IGNORED_LABEL && labels[i] != ids[i + 1])
            return;
        moved += labels[i] != IGNORED_LABEL && labels[i] != ids[i];
    }
    if (moved > 1)
        warn_once(encoder->at,
                  "each label is the next id, but heft shifts labels itself, as transformers does, so the "
                  "model would learn to skip a token; align \"labels\" with \"input_ids\"");
}

static Status add_range(Encoder *encoder, const IdRecord *record, Range range)
{
    const json_t *labels = record->labels ? record->labels : record->ids;
    for (size_t i = range.first; i < range.end; i++) {
        TRY(read_token(encoder, "input_ids", record->ids, i, &encoder->ids));
        bool is_trained = json_number_value(json_array_get(labels, i)) != IGNORED_LABEL;
        TRY(read_masks(encoder, record->masks, i, &is_trained));
        if (is_trained)
            TRY(read_token(encoder, "labels", labels, i, &encoder->labels));
        else
            ARRAY_PUSH(&encoder->labels, IGNORED_LABEL);
    }
    warn_if_shifted(encoder);
    return emit_tokens(encoder);
}

static Status add_by_lengths(Encoder *encoder, const IdRecord *record, Range range)
{
    for (size_t i = 0; i < json_array_size(record->lengths); i++) {
        double length = number_at(record->lengths, i);
        if (length != floor(length) || length < 1 || length > (double)(range.end - range.first))
            return FAIL_AT(encoder->at,
                           "seq_lengths[%zu] is not a length within \"input_ids\"; fix or remove it", i);
        TRY(add_range(encoder, record, (Range){range.first, range.first + (size_t)length}));
        range.first += (size_t)length;
    }
    if (range.first < range.end)
        return FAIL_AT(encoder->at,
                       "\"seq_lengths\" is not a list that adds up to the ids' count; fix or remove it");
    return STATUS_OK;
}

Status add_ids(Encoder *encoder, const IdRecord *record)
{
    Range range;
    TRY(find_range(encoder, record->ids, "labels", record->labels, record->attention, &range));
    TRY(check_aligned(encoder, "position_ids", record->positions, record->ids));
    const char *key;
    json_t *mask;
    json_object_foreach (record->masks, key, mask) {
        TRY(check_aligned(encoder, key, mask, record->ids));
    }
    if (record->lengths)
        return add_by_lengths(encoder, record, range);
    for (size_t i = range.first + 1; record->positions && i < range.end; i++) {
        if (number_at(record->positions, i) == 0) {
            TRY(add_range(encoder, record, (Range){range.first, i}));
            range.first = i;
        }
    }
    return add_range(encoder, record, range);
}
