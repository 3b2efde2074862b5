#include "data/dataset/ignored_keys.h"

#include "data/formats/records.h"
#include "data/string_list.h"

#define MAX_NAMED 32 /* since every record may have keys of its own */

static const char *const ANSWERS[] = {"output",     "response", "answer",  "assistant",
                                      "completion", "target",   "summary", NULL};
static const char *const OTHER_PARTS[] = {
    "instruction", "prompt",   "question",    "query",    "input",     "context",           "passage",
    "text",        "document", "article",     "table",    "schema",    "choices",           "options",
    "option_a",    "A",        "hint",        "history",  "reasoning", "reasoning_content", "rationale",
    "thinking",    "cot",      "explanation", "solution", NULL};

bool may_be_lost_part(const char *key, json_t *value, json_t *used)
{
    return (key_is_among(key, ANSWERS) || key_is_among(key, OTHER_PARTS)) && !cell_holds(used, value) &&
           !cell_holds(value, json_array_get(used, 0));
}

Status check_answer_beside_text(Intake *intake, json_t *record, json_t *text, bool has_question)
{
    const char *key;
    json_t *value;
    json_object_foreach (record, key, value) {
        if (cell_is_blank(value) || !key_is_among(key, ANSWERS))
            continue;
        if (!cell_holds(text, value))
            return REFUSE(intake,
                          "this record has %s beside \"text\", which may be its answer; learn it with "
                          "--text-column text,%s, or the text alone with --text-column text",
                          quoted(key).text, key);
        if (!has_question)
            intake_warn(intake, REMARK_IGNORED_ANSWER,
                        "%s is only trained as a part of \"text\"; if it is the answer, give "
                        "--text-column text,%s",
                        quoted(key).text, key);
    }
    return STATUS_OK;
}

bool is_newly_ignored(Intake *intake, const char *key)
{
    if (!intake->ignored_keys)
        intake->ignored_keys = json_object();
    if (json_object_get(intake->ignored_keys, key))
        return false;
    size_t limit = key_hints_at_training(key) ? 2 * MAX_NAMED : MAX_NAMED;
    return json_object_size(intake->ignored_keys) < limit &&
           json_object_set_new_nocheck(intake->ignored_keys, key, json_true()) == 0;
}

void tell_ignored(Intake *intake, bool warns, const char *text)
{
    (warns ? intake_warn : intake_remark)(intake, REMARK_IGNORED_KEY, "%s", text);
    intake->remarked[REMARK_IGNORED_KEY] = false;
}
