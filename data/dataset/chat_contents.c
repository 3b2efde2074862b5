#include "data/dataset/chat_contents.h"

#include <stdlib.h>

#include "data/dataset/record_json.h"
#include "data/formats/records.h"
#include "data/string_list.h"
#include "data/tokenizer/part.h"

static const char *const TEXT_TYPES[] = {"text", "input_text", "output_text", NULL};
static const char *const REASONING_TYPES[] = {"reasoning", "thinking", "reasoning_text", NULL};
static const char *const CALL_TYPES[] = {"tool_call", "tool_use", "function_call", NULL};
static const char *const TEXT_KEYS[] = {"text", "value", "content", "thinking", "reasoning", NULL};

static Status add_part(json_t *part, bool is_answer, bool is_trained, Content *content)
{
    const char *type = json_string_value(record_value(part, "type"));
    json_t *text = json_is_string(part) ? part : record_value_among(part, TEXT_KEYS);
    bool is_call = key_is_among(type, CALL_TYPES), is_reasoning = key_is_among(type, REASONING_TYPES);
    if (type && !is_call && !is_reasoning && !key_is_among(type, TEXT_TYPES))
        return FAIL("its content has a part of type %s, but heft trains on text alone; remove that part",
                    quoted(type).text);
    if (!is_call && !json_is_string(text))
        return FAIL(
            "a part of its content has no \"text\"; give each as {\"type\": \"text\", \"text\": \"...\"}");
    Verdict verdict;
    TRY(read_verdict(part, is_answer, &verdict));
    bool trains = verdict == VERDICT_NONE ? is_trained : verdict == VERDICT_TRAIN;
    if ((is_call || is_reasoning) && trains != is_trained)
        return FAIL("its part of type %s is marked otherwise than the message, which only a text can be; "
                    "remove that mark",
                    quoted(type).text);
    if (is_call) {
        json_array_append(content->calls, text ? text : part);
        return STATUS_OK;
    }
    json_int_t start = content->text.count;
    span_append(is_reasoning ? &content->reasoning : &content->text, span_of_json(text));
    content->has_trained_part |= verdict == VERDICT_TRAIN;
    if (!trains && content->text.count > start)
        json_array_append_new(content->gaps, json_pack("[II]", start, (json_int_t)content->text.count));
    return STATUS_OK;
}

static bool starts_like_parts(json_t *content)
{
    const char *type = json_string_value(record_value(json_array_get(content, 0), "type"));
    return key_is_among(type, TEXT_TYPES) || (type && strstr(type, "image"));
}

/* As Python's json.dumps(), with the fewest digits that keep every number. */
static void append_json(SpanBuffer *out, const json_t *value)
{
    bool is_exact = false;
    for (int digits = 15; digits <= 17 && !is_exact; digits++) {
        char *dumped = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(digits));
        json_t *again = json_loads(dumped, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
        is_exact = json_equal(again, value);
        out->count = 0;
        span_append(out, span_of(dumped));
        json_decref(again);
        free(dumped);
    }
}

Status content_read(json_t *given, const char *role, Verdict verdict, Content *content)
{
    *content = (Content){.calls = json_array(), .gaps = json_array()};
    if (!given || json_is_string(given)) {
        span_append(&content->text, span_of_json(given));
        return STATUS_OK;
    }
    if (text_equal(role, "tool") && !starts_like_parts(given)) {
        append_json(&content->text, given);
        return check_numbers(given);
    }
    if (!json_is_array(given))
        return FAIL("its content is neither a string nor a list of parts; give one text in double quotes");
    bool is_answer = text_equal(role, "assistant");
    bool is_trained = verdict == VERDICT_NONE ? is_answer : verdict == VERDICT_TRAIN;
    for (size_t i = 0; i < json_array_size(given); i++)
        TRY(add_part(json_array_get(given, i), is_answer, is_trained, content));
    if (!is_trained && !content->has_trained_part)
        json_array_clear(content->gaps);
    return STATUS_OK;
}

void content_free(Content *content)
{
    free(content->text.items);
    free(content->reasoning.items);
    json_decref(content->calls);
    json_decref(content->gaps);
}
