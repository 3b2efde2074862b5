/* What a conversation says about which of its turns, and which parts of them, are trained. */
#include "data/examples/chat.h"

typedef enum {
    SENSE_TRAINS, /* true trains the turn, whoever speaks */
    SENSE_WEIGHS, /* 0 leaves an answer out */
    SENSE_HIDES,  /* true leaves the turn out */
} Sense;

static const struct {
    const char *key;
    Sense sense;
} FLAGS[] = {
    {"train", SENSE_TRAINS},        {"training", SENSE_TRAINS},  {"trainable", SENSE_TRAINS},
    {"loss", SENSE_TRAINS},         {"loss_mask", SENSE_TRAINS}, {"loss_weight", SENSE_TRAINS},
    {"compute_loss", SENSE_TRAINS}, {"weight", SENSE_WEIGHS},    {"step_loss_mask", SENSE_WEIGHS},
    {"loss_scale", SENSE_WEIGHS},   {"masked", SENSE_HIDES},
};
static const char *const DETAIL_KEYS[] = {"train_detail", "training_detail", "train_details", NULL};

Verdict verdict_of(const json_t *value)
{
    Cell cell = cell_of(value);
    if (text_equal(cell.text, "0") || keys_match(cell.text, "false"))
        return VERDICT_SKIP;
    return text_equal(cell.text, "1") || keys_match(cell.text, "true") ? VERDICT_TRAIN : VERDICT_NONE;
}

static int flag_named(const char *key)
{
    int flag = 0;
    while (flag < COUNT_OF(FLAGS) && !keys_match(key, FLAGS[flag].key))
        flag++;
    return flag;
}

bool is_mark_key(const char *key)
{
    return flag_named(key) < COUNT_OF(FLAGS) || key_is_among(key, DETAIL_KEYS);
}

Status read_verdict(json_t *object, bool is_answer, Verdict *verdict)
{
    const char *key, *decider = NULL;
    json_t *value;
    *verdict = VERDICT_NONE;
    json_object_foreach (object, key, value) {
        int flag = flag_named(key);
        Verdict said = verdict_of(value);
        if (keys_match(key, "mask") && said != VERDICT_NONE)
            return FAIL(
                "its \"mask\" means \"train this\" to some tools and \"skip this\" to others; rename it "
                "\"train\" or \"masked\"");
        if (flag == COUNT_OF(FLAGS) || cell_is_blank(value))
            continue;
        if (said == VERDICT_NONE)
            return FAIL("its %s is neither 0 nor 1; a turn is trained or not, so give one of those, or true "
                        "or false",
                        quoted(key).text);
        if (FLAGS[flag].sense == SENSE_WEIGHS && !is_answer)
            continue;
        if (FLAGS[flag].sense == SENSE_HIDES)
            said = said == VERDICT_TRAIN ? VERDICT_SKIP : VERDICT_TRAIN;
        if (decider && said != *verdict)
            return FAIL("its %s and %s disagree on whether it is trained; keep one of the two",
                        quoted(decider).text, quoted(key).text);
        decider = key;
        *verdict = said;
    }
    return STATUS_OK;
}

/* The offsets count characters, and a range includes its last. What no range trains is untrained. */
static Status add_gaps(json_t *ranges, Span content, json_t *gaps)
{
    int64_t at = 0, characters = 0, trained_end = 0;
    for (size_t i = 0; i < json_array_size(ranges); i++) {
        json_t *range = json_array_get(ranges, i);
        json_t *first = record_value(range, "begin_offset"), *last = record_value(range, "end_offset");
        Verdict verdict;
        TRY(read_verdict(range, true, &verdict));
        if (!json_is_number(first) || !json_is_number(last) || verdict == VERDICT_NONE)
            return FAIL("range %zu lacks \"begin_offset\", \"end_offset\" or \"train\"; give all three",
                        i + 1);
        if (json_number_value(first) < (double)characters ||
            json_number_value(last) < json_number_value(first))
            return FAIL("range %zu overlaps another or runs backwards; give them in order", i + 1);
        for (; (double)characters < json_number_value(first) && at < content.size; characters++)
            span_next_character(content, &at);
        if (at == content.size)
            return FAIL("range %zu starts past the content's end; count characters from 0", i + 1);
        int64_t start = at;
        for (; (double)characters <= json_number_value(last) && at < content.size; characters++)
            span_next_character(content, &at);
        if (verdict == VERDICT_SKIP)
            continue;
        if (start > trained_end)
            json_array_append_new(gaps, json_pack("[II]", (json_int_t)trained_end, (json_int_t)start));
        trained_end = at;
    }
    if (content.size > trained_end)
        json_array_append_new(gaps, json_pack("[II]", (json_int_t)trained_end, (json_int_t)content.size));
    return STATUS_OK;
}

Status read_train_detail(json_t *message, Span content, json_t *gaps, bool *is_given)
{
    json_auto_t *ranges = NULL;
    Status status = unpack_json(record_value_among(message, DETAIL_KEYS), &ranges);
    *is_given = json_array_size(ranges) > 0;
    if (ranges && !json_is_array(ranges))
        status =
            FAIL("it is not a list; give [{\"begin_offset\": 0, \"end_offset\": 8, \"train\": false}, ...]");
    else if (*is_given && json_array_size(gaps) > 0)
        status = FAIL("the content's parts are marked too; keep one of the two");
    else if (*is_given)
        status = add_gaps(ranges, content, gaps);
    return status == STATUS_OK ? status : FAIL("its \"train_detail\": %s", status_message());
}

Status apply_turn_mask(const json_t *mask, json_t *messages)
{
    if (json_array_size(mask) != json_array_size(messages))
        return FAIL("the mask beside the %zu messages is not a list of as many flags; give a 0 or 1 for each",
                    json_array_size(messages));
    for (size_t i = 0; i < json_array_size(mask); i++) {
        json_t *message = json_array_get(messages, i);
        Verdict verdict = verdict_of(json_array_get(mask, i));
        if (verdict == VERDICT_NONE)
            return FAIL("the mask's flag for message %zu is neither 0 nor 1; give one of those", i + 1);
        if (verdict == VERDICT_SKIP || !json_object_get(message, TRAINED_KEY))
            json_object_set_new(message, TRAINED_KEY, json_boolean(verdict == VERDICT_TRAIN));
    }
    return STATUS_OK;
}
