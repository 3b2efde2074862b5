#include "data/dataset/chat_examples.h"

#include <stdlib.h>

#include "data/dataset/chat_marks.h"
#include "data/dataset/chat_messages.h"
#include "data/dataset/chat_tools.h"
#include "data/dataset/record_json.h"
#include "data/dataset/text_examples.h"
#include "data/formats/records.h"
#include "data/tokenizer/part.h"

static Status seek_template(Intake *intake)
{
    const DatasetOptions *options = intake->options;
    if (!intake->has_sought_chat && options->get_chat_template)
        TRY(options->get_chat_template(options->context, &intake->chat));
    intake->has_sought_chat = true;
    return STATUS_OK;
}

void remark_on_unused_template(Intake *intake)
{
    if (intake->remarked[REMARK_TEMPLATE_UNUSED])
        return;
    /* A template that cannot be read is no obstacle to records that do not use it. */
    if (seek_template(intake) != STATUS_OK || intake->chat)
        intake_remark(intake, REMARK_TEMPLATE_UNUSED,
                      "prompts and completions are trained as they stand, without the model's chat template, "
                      "as `heft generate --raw` asks; for a model that answers them in a chat, name the two "
                      "\"instruction\" and \"output\"");
    intake->remarked[REMARK_TEMPLATE_UNUSED] = true;
}

/* ---- From a record to messages ---- */

static void append_turn(json_t *messages, const char *role, json_t *text)
{
    json_array_append_new(messages, json_pack("{ss sO}", "role", role, "content", text));
}

static bool has_role(const json_t *message, const char *role)
{
    return text_equal(json_string_value(json_object_get(message, "role")), role);
}

static void append_paragraph(SpanBuffer *out, const json_t *text)
{
    if (out->count > 0)
        span_append(out, span_of("\n\n"));
    span_append(out, span_of_json(text));
}

/* A new string, which frees the buffer. */
static json_t *take_string(SpanBuffer *text)
{
    json_t *string = json_stringn(text->count ? text->items : "", text->count);
    free(text->items);
    return string;
}

static Status append_history(json_t *given, json_t *messages)
{
    json_t *history;
    if (unpack_json(given, &history) != STATUS_OK)
        return FAIL("\"history\": %s; mend it", status_message());
    bool is_sound = !history || json_is_array(history);
    for (size_t i = 0; is_sound && i < json_array_size(history); i++) {
        json_t *pair = json_array_get(history, i);
        json_t *question = json_array_get(pair, 0), *answer = json_array_get(pair, 1);
        is_sound = json_array_size(pair) == 2 && json_is_string(question) && json_is_string(answer);
        if (is_sound) {
            append_turn(messages, "user", question);
            append_turn(messages, "assistant", answer);
        }
    }
    json_decref(history);
    return is_sound ? STATUS_OK
                    : FAIL("\"history\" is no list of pairs; give it as [[\"question\", \"answer\"], ...]");
}

static Status append_prompt(Intake *intake, const ChatRecord *record, json_t *messages)
{
    if (json_is_string(record->prompt)) {
        SpanBuffer joined = {0};
        append_paragraph(&joined, record->prompt);
        for (size_t i = 0; i < json_array_size(record->inputs); i++)
            append_paragraph(&joined, json_array_get(record->inputs, i));
        json_t *text = take_string(&joined);
        append_turn(messages, "user", text);
        json_decref(text);
        return STATUS_OK;
    }
    size_t first = json_array_size(messages);
    TRY(append_messages(intake, record->prompt, messages));
    for (size_t i = first; i < json_array_size(messages); i++)
        if (has_role(json_array_get(messages, i), "assistant"))
            json_object_set_new(json_array_get(messages, i), TRAINED_KEY, json_false());
    return STATUS_OK;
}

static Status append_answer(Intake *intake, const ChatRecord *record, json_t *messages)
{
    json_t *last = json_array_get(messages, json_array_size(messages) - 1);
    if (record->messages && cell_is_blank(record->answer))
        return STATUS_OK;
    if (record->messages && has_role(last, "assistant")) {
        if (!cell_holds(last, record->answer))
            intake_warn(intake, REMARK_IGNORED_ANSWER,
                        "these messages end with an answer, so the other one beside them is not trained; "
                        "if it should be, put it among them");
        return STATUS_OK;
    }
    if (!json_is_string(record->answer))
        return append_messages(intake, record->answer, messages);
    append_turn(messages, "assistant", record->answer);
    return STATUS_OK;
}

/* Some files have the system's text both in a column and as the first message. */
static Status prepend_system(json_t *system, json_t *messages)
{
    const json_t *first = json_array_get(messages, 0);
    if (cell_is_blank(system) ||
        (has_role(first, "system") && json_equal(json_object_get(first, "content"), system)))
        return STATUS_OK;
    if (!json_is_string(system))
        return FAIL("\"system\" is not a string; give one text in double quotes");
    json_array_insert_new(messages, 0, json_pack("{ss sO}", "role", "system", "content", system));
    return STATUS_OK;
}

static Status collect_messages(Intake *intake, const ChatRecord *record, json_t *messages)
{
    TRY(append_messages(intake, record->messages, messages));
    if (record->mask)
        TRY(apply_turn_mask(record->mask, messages));
    TRY(append_history(record->history, messages));
    TRY(append_prompt(intake, record, messages));
    TRY(append_answer(intake, record, messages));
    return prepend_system(record->system, messages);
}

/* ---- From messages to an example ---- */

/* Owns its values. */
typedef struct {
    json_t *messages, *tools, *extras;
} Chat;

/* An empty turn is more often a gap in the data than what the model should learn. */
static void remark_on_turns(Intake *intake, const json_t *messages)
{
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *message = json_array_get(messages, i), *mark = json_object_get(message, TRAINED_KEY);
        bool is_answer = has_role(message, "assistant");
        if (!is_answer && json_is_true(mark))
            intake_remark(intake, REMARK_TRAINED_QUESTION,
                          "message %zu is not the assistant's, but is trained, as its mark asks", i + 1);
        if (!cell_is_blank(json_object_get(message, "content")) || json_object_get(message, "tool_calls"))
            continue;
        if (has_role(message, "user"))
            intake_warn(intake, REMARK_EMPTY_QUESTION, "a question here is empty, and is used all the same");
        if (is_answer && !json_is_false(mark))
            intake_warn(intake, REMARK_EMPTY_ANSWER, "an answer here is empty, and is used all the same");
    }
}

static Status collect(Intake *intake, const ChatRecord *record, Chat *chat)
{
    json_t *lists = json_pack("[O*O*O*]", record->messages, record->prompt, record->answer);
    if (remove_arrow_padding(lists, record->tools))
        intake_remark(
            intake, REMARK_ARROW_NULLS,
            "this file was padded by Arrow, so in tools and calls nulls are left out, and 5.0 is 5; "
            "\"arguments\" that are given as a string of JSON stay exact");
    json_decref(lists);
    TRY(collect_messages(intake, record, chat->messages));
    remark_on_turns(intake, chat->messages);
    if (unpack_json(record->extras, &chat->extras) != STATUS_OK ||
        (chat->extras && !json_is_object(chat->extras)))
        return FAIL("\"chat_template_kwargs\" is no object; give it as in {\"enable_thinking\": false}");
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe(chat->extras, next, key, value)
    {
        if (json_is_null(value))
            json_object_del(chat->extras, key);
    }
    json_t *tools = json_object_get(chat->extras, "tools");
    if (normalise_tools(tools ? tools : record->tools, &chat->tools) != STATUS_OK)
        return FAIL("\"tools\": %s", status_message());
    return check_numbers(chat->extras);
}

static void remark_on_loss(Intake *intake, ChatLoss loss)
{
    if (loss.is_stitched)
        intake_remark(intake, REMARK_STITCHED,
                      "the chat template drops text from a finished conversation, such as reasoning or the "
                      "system message; heft keeps it, by writing each answer in full after its own prompt");
    if (loss.cut_message >= 0)
        intake_warn(
            intake, REMARK_ANSWER_CUT,
            "the chat template drops some of the content or reasoning of message %d, which is "
            "therefore not trained; see what is left with `heft data`, or give another --chat-template",
            loss.cut_message + 1);
}

static Status add_templated(Intake *intake, const Chat *chat)
{
    bool is_answered = false;
    for (size_t i = 0; i < json_array_size(chat->messages); i++)
        is_answered |= has_role(json_array_get(chat->messages, i), "assistant") ||
                       json_is_true(json_object_get(json_array_get(chat->messages, i), TRAINED_KEY));
    if (!is_answered) {
        intake_drop_unanswered(intake);
        return STATUS_OK;
    }
    TRY(need_tokenizer(intake));
    Conversation conversation = {chat->messages, chat->tools, chat->extras};
    if (chat_encode(intake->chat, intake->tokenizer, conversation, &intake->ids, &intake->labels) !=
        STATUS_OK)
        return REFUSE(intake, "%s", status_message());
    remark_on_loss(intake, chat_last_loss(intake->chat));
    TRY(check_vocabulary(intake, intake->ids.items, intake->ids.count));
    return intake_submit_draft(intake);
}

/* The last message is the completion, and those before it are the prompt's paragraphs. */
static Status add_untemplated(Intake *intake, const Chat *chat)
{
    if (chat->tools)
        return REFUSE(intake,
                      "this record has tools, which need a chat template, but the model has none; give "
                      "one with --chat-template");
    intake_remark(intake, REMARK_NO_TEMPLATE,
                  "the model has no chat template, so instructions and answers are trained as prompts and "
                  "completions; --chat-template would make them a chat");
    size_t last = json_array_size(chat->messages) - 1;
    SpanBuffer joined = {0};
    for (size_t i = 0; i < last; i++)
        append_paragraph(&joined, json_object_get(json_array_get(chat->messages, i), "content"));
    json_t *prompt = take_string(&joined);
    Status status =
        add_answer(intake, prompt, json_object_get(json_array_get(chat->messages, last), "content"));
    json_decref(prompt);
    return status;
}

Status add_instruction(Intake *intake, const ChatRecord *record)
{
    TRY(seek_template(intake));
    Chat chat = {json_array()};
    Status status = collect(intake, record, &chat);
    if (status == STATUS_OK)
        status = (intake->chat ? add_templated : add_untemplated)(intake, &chat);
    else
        intake_locate_failure(intake);
    json_decref(chat.messages);
    json_decref(chat.tools);
    json_decref(chat.extras);
    return status;
}

Status add_chat(Intake *intake, const ChatRecord *record)
{
    TRY(seek_template(intake));
    TRY(need_tokenizer(intake)); /* first, since a folder without one is not searched for a template */
    if (!intake->chat)
        return REFUSE(intake,
                      "this record is a conversation, but the model has no chat template; use its "
                      "Instruct version, or give --chat-template plain, chatml, a Jinja file or that model");
    return add_instruction(intake, record);
}
