#include "data/examples/chat.h"
#include "data/examples/question.h"

static Status seek_template(Encoder *encoder)
{
    const DatasetOptions *options = encoder->options;
    if (!encoder->has_sought_chat && options->get_chat_template)
        TRY(options->get_chat_template(options->context, &encoder->chat));
    encoder->has_sought_chat = true;
    return STATUS_OK;
}

void note_unused_template(Encoder *encoder, const char *renaming)
{
    if (encoder->has_noted_chat)
        return;
    /* A template that cannot be read is no obstacle to records that do not use it. */
    if (seek_template(encoder) != STATUS_OK || encoder->chat)
        note_once(encoder->at,
                  "prompts and completions are trained as they stand, without the model's chat template, "
                  "as `heft generate --raw` asks; for a model that answers them in a chat, name %s",
                  renaming);
    encoder->has_noted_chat = true;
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

static Status append_history(json_t *given, json_t *messages)
{
    json_auto_t *history = NULL;
    if (unpack_json(given, &history) != STATUS_OK)
        return FAIL("\"history\": %s; fix it", status_message());
    bool is_valid = !history || json_is_array(history);
    for (size_t i = 0; is_valid && i < json_array_size(history); i++) {
        json_t *pair = json_array_get(history, i);
        json_t *question = json_array_get(pair, 0), *answer = json_array_get(pair, 1);
        is_valid = json_array_size(pair) == 2 && json_is_string(question) && json_is_string(answer);
        append_turn(messages, "user", question);
        append_turn(messages, "assistant", answer);
    }
    return is_valid
               ? STATUS_OK
               : FAIL("\"history\" holds no list of pairs; give it as [[\"question\", \"answer\"], ...]");
}

static void leave_untrained(json_t *messages, size_t first)
{
    for (size_t i = first; i < json_array_size(messages); i++)
        if (has_role(json_array_get(messages, i), "assistant"))
            json_object_set_new(json_array_get(messages, i), TRAINED_KEY, json_false());
}

static Status append_prompt(Encoder *encoder, const ChatRecord *record, json_t *messages)
{
    if (json_is_string(record->prompt)) {
        AUTO_FREE SpanBuffer joined = {0};
        append_paragraph(&joined, record->prompt);
        for (size_t i = 0; i < json_array_size(record->inputs); i++)
            append_paragraph(&joined, json_array_get(record->inputs, i));
        json_auto_t *text = json_of_span(SPAN_OF_BUFFER(joined));
        append_turn(messages, "user", text);
        return STATUS_OK;
    }
    size_t first = json_array_size(messages);
    TRY(append_messages(encoder, record->prompt, messages));
    leave_untrained(messages, first);
    return STATUS_OK;
}

static Status append_answer(Encoder *encoder, const ChatRecord *record, json_t *messages)
{
    json_t *last = json_array_get(messages, json_array_size(messages) - 1);
    if (record->messages && cell_is_blank(record->answer))
        return STATUS_OK;
    if (record->messages && has_role(last, "assistant")) {
        if (!cell_holds(last, record->answer))
            warn_once(encoder->at,
                      "these messages end with an answer, so the other one beside them is not trained; "
                      "if it should be, put it among them");
        return STATUS_OK;
    }
    if (!json_is_string(record->answer))
        return append_messages(encoder, record->answer, messages);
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

static Status collect_messages(Encoder *encoder, const ChatRecord *record, json_t *messages)
{
    TRY(append_messages(encoder, record->messages, messages));
    if (record->mask)
        TRY(apply_turn_mask(record->mask, messages));
    TRY(append_history(record->history, messages));
    if (encoder->holds_tokens) /* a pair's history is a part of its prompt */
        leave_untrained(messages, 0);
    TRY(append_prompt(encoder, record, messages));
    TRY(append_answer(encoder, record, messages));
    return prepend_system(record->system, messages);
}

/* ---- From messages to an example ---- */

/* Owns its values. */
typedef struct {
    json_t *messages, *tools, *extras;
} Chat;

static void chat_release(Chat *chat)
{
    json_decref(chat->messages);
    json_decref(chat->tools);
    json_decref(chat->extras);
}

/* An empty turn is more often a gap in the data than what the model should learn. */
static void report_on_turns(Encoder *encoder, const json_t *messages)
{
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *message = json_array_get(messages, i), *mark = json_object_get(message, TRAINED_KEY);
        bool is_answer = has_role(message, "assistant");
        if (!is_answer && json_is_true(mark))
            note_once(encoder->at, "message %zu is not the assistant's, but is trained, as its mark asks",
                      i + 1);
        if (!cell_is_blank(json_object_get(message, "content")) || json_object_get(message, "tool_calls"))
            continue;
        if (has_role(message, "user"))
            warn_once(encoder->at, "a question here is empty, and is used all the same");
        if (is_answer && !json_is_false(mark))
            warn_once(encoder->at, "an answer here is empty, and is used all the same");
    }
}

static Status collect(Encoder *encoder, const ChatRecord *record, Chat *chat)
{
    json_auto_t *lists = json_pack("[O*O*O*]", record->messages, record->prompt, record->answer);
    if (remove_arrow_padding(lists, record->tools))
        note_once(encoder->at,
                  "this file was padded by Arrow, so in tools and calls nulls are left out, and 5.0 is 5; "
                  "\"arguments\" that are given as a string of JSON stay exact");
    TRY(collect_messages(encoder, record, chat->messages));
    report_on_turns(encoder, chat->messages);
    if (unpack_json(record->extras, &chat->extras) != STATUS_OK ||
        (chat->extras && !json_is_object(chat->extras)))
        return FAIL("\"chat_template_kwargs\" is not an object; give it as in {\"enable_thinking\": false}");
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

static void report_on_loss(Encoder *encoder, ChatLoss loss)
{
    if (loss.is_stitched)
        note_once(encoder->at,
                  "the chat template drops text from a finished conversation, such as reasoning or the "
                  "system message; heft keeps it, by writing each answer in full after its own prompt");
    if (loss.cut_message >= 0)
        warn_once(encoder->at,
                  "the chat template drops some of the content or reasoning of message %d, which is "
                  "therefore not trained; see what is left with `heft data`, or give another --chat-template",
                  loss.cut_message + 1);
}

static Status add_templated(Encoder *encoder, const Chat *chat)
{
    bool is_answered = false;
    for (size_t i = 0; i < json_array_size(chat->messages); i++)
        is_answered |= has_role(json_array_get(chat->messages, i), "assistant") ||
                       json_is_true(json_object_get(json_array_get(chat->messages, i), TRAINED_KEY));
    if (!is_answered)
        return encoder->holds_tokens ? STATUS_OK
                                     : encoder->emit(encoder->context, (Encoded){OUTCOME_UNANSWERED});
    TRY(need_tokenizer(encoder));
    Conversation conversation = {chat->messages, chat->tools, chat->extras};
    TRY_AT(encoder->at,
           chat_encode(encoder->chat, encoder->tokenizer, conversation, &encoder->ids, &encoder->labels));
    report_on_loss(encoder, chat_last_loss(encoder->chat));
    TRY(check_vocabulary(encoder, encoder->ids.items, encoder->ids.count));
    return emit_tokens(encoder);
}

/* The last message is the completion, and those before it are the prompt's paragraphs. */
static Status add_untemplated(Encoder *encoder, const Chat *chat)
{
    if (chat->tools)
        return FAIL_AT(encoder->at,
                       "this record has tools, which need a chat template, but the model has none; give "
                       "one with --chat-template");
    note_once(encoder->at,
              "the model has no chat template, so instructions and answers are trained as prompts and "
              "completions; --chat-template would make them a chat");
    size_t last = json_array_size(chat->messages) - 1;
    AUTO_FREE SpanBuffer joined = {0};
    for (size_t i = 0; i < last; i++)
        append_paragraph(&joined, json_object_get(json_array_get(chat->messages, i), "content"));
    const json_t *answer = json_object_get(json_array_get(chat->messages, last), "content");
    return add_answer(encoder, (Span){joined.count ? joined.items : "", joined.count}, span_of_json(answer));
}

Status add_instruction(Encoder *encoder, const ChatRecord *record)
{
    TRY(seek_template(encoder));
    AUTO(chat_release) Chat chat = {json_array()};
    TRY_AT(encoder->at, collect(encoder, record, &chat));
    if (encoder->options->on_question)
        return ask(encoder, (Question){.chat = {chat.messages, chat.tools, chat.extras}});
    return (encoder->chat ? add_templated : add_untemplated)(encoder, &chat);
}

Status add_chat(Encoder *encoder, const ChatRecord *record)
{
    TRY(seek_template(encoder));
    TRY(need_tokenizer(encoder)); /* first, since a folder without one is not searched for a template */
    if (!encoder->chat)
        return FAIL_AT(encoder->at,
                       "this record is a conversation, but the model has no chat template; use its "
                       "Instruct version, or give --chat-template plain, chatml, a Jinja file or that model");
    return add_instruction(encoder, record);
}
