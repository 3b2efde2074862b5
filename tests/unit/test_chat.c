/* Conversations through templates: where templates are found, and which tokens are trained. */
#include "tests/unit/chat_support.h"

#define ADDED(id, content, more) "\"" #id "\": {\"content\": \"" content "\", \"special\": true" more "}"

typedef struct {
    Tokenizer *tokenizer;
    ChatTemplate *chat;
    TokenIds ids, labels;
} Model;

/* One of the tokenizers' fixtures with ChatML's tokens, and a template from the fixtures or as given. */
static Model open_model(const char *tokenizer, const char *template)
{
    Path config = scratch_file(
        "model/tokenizer_config.json",
        "{\"bos_token\": \"<|endoftext|>\", \"eos_token\": {\"content\": \"<|endoftext|>\"}, "
        "\"added_tokens_decoder\": {" ADDED(9000, "<|endoftext|>", "") "," ADDED(
            9001, "<|im_start|>", "") "," ADDED(9002, "<|im_end|>", "") "," ADDED(9003, "<|greedy|>",
                                                                                  ", \"rstrip\": true") "}}");
    Path folder = path_parent(config.text),
         original = fixture_path(path_format("tokenizers/%s/tokenizer.json", tokenizer).text);
    assert_ok(path_remove(path_join(folder.text, "tokenizer.json").text));
    assert_ok(file_copy(original.text, path_join(folder.text, "tokenizer.json").text));
    Path file = text_ends_with(template, ".jinja") ? fixture_path(path_join("chat", template).text)
                                                   : scratch_file("t.jinja", template);
    Model model = {0};
    assert_ok(tokenizer_open(folder.text, &model.tokenizer));
    assert_ok(chat_template_open(&(ChatSettings){folder.text, file.text, TEST_DATE}, &model.chat));
    return model;
}

static void close_model(Model *model)
{
    chat_template_close(model->chat);
    tokenizer_close(model->tokenizer);
    free(model->ids.items);
    free(model->labels.items);
}

static Conversation conversation_of(const json_t *record)
{
    return (Conversation){json_member(record, "messages"), json_member(record, "tools"),
                          json_member(record, "extras"), json_is_true(json_member(record, "asks"))};
}

/* `record` is JSON with ' for ". */
static Status encode(Model *model, const char *record)
{
    char *text = text_copy(record);
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    json_t *json = json_loads(text, 0, NULL);
    assert_non_null(json);
    Status status =
        chat_encode(model->chat, model->tokenizer, conversation_of(json), &model->ids, &model->labels);
    json_decref(json);
    free(text);
    return status;
}

#define TURN(role, content) "{'role': '" role "', 'content': '" content "'}"
#define EXCHANGE(question, answer) "{'messages': [" TURN("user", question) "," TURN("assistant", answer) "]}"

static void assert_trained(const Model *model, const char *expected)
{
    TokenIds trained = {0};
    assert_int_equal(model->labels.count, model->ids.count);
    for (int64_t i = 0; i < model->ids.count; i++)
        if (model->labels.items[i] != IGNORED_LABEL)
            ARRAY_PUSH(&trained, model->labels.items[i]);
    char *text = tokenizer_decode(model->tokenizer, trained.items, trained.count, false);
    assert_string_equal(text, expected);
    free(text);
    free(trained.items);
}

/* They hold a question that quotes the markers, an answer that starts with a newline, and empty turns. */
TEST(texts_are_those_of_transformers_and_just_the_answers_are_trained)
{
    json_t *expected = read_expected(), *record, *wanted;
    ChatText text = {0};
    size_t i, j;
    json_array_foreach (json_member(expected, "conversations"), i, record) {
        Model model = open_model("qwen2", json_string_value(json_member(record, "template")));
        assert_ok(chat_render(model.chat, model.tokenizer, conversation_of(record), &text));
        assert_span_equal(SPAN_OF_BUFFER(text.text), json_string_value(json_member(record, "text")));
        assert_int_equal(text.answers.count, json_array_size(json_member(record, "answers")));
        json_array_foreach (json_member(record, "answers"), j, wanted) {
            Answer answer = text.answers.items[j];
            assert_span_equal(span_slice(SPAN_OF_BUFFER(text.text), answer.start, answer.end),
                              json_string_value(wanted));
            const json_t *message = json_array_get(json_member(record, "messages"), answer.message);
            assert_string_equal(json_string_value(json_member(message, "role")), "assistant");
        }
        close_model(&model);
    }
    assert_true(i > 10);
    chat_text_free(&text);
    json_decref(expected);
}

TEST(the_bos_comes_once)
{
    Model model = open_model("llama3", "{{ '<s>' }}{% for m in messages %}{{ m.content }}</s>{% endfor %}");
    int32_t bos = tokenizer_added_bos(model.tokenizer);
    assert_ok(encode(&model, EXCHANGE("a", "b")));
    assert_int_equal(model.ids.items[0], bos);
    assert_int_not_equal(model.ids.items[1], bos);
    assert_trained(&model, "b</s>");
    close_model(&model);
}

TEST(labels_are_appended_and_a_turn_may_be_untrained)
{
    const char *const templates[][2] = {{"closing.jinja", "b<|im_end|>e<|im_end|>"},
                                        {"marked.jinja", "b<|im_end|>\ne<|im_end|>\n"}};
    for (int i = 0; i < COUNT_OF(templates); i++) {
        Model model = open_model("qwen2", templates[i][0]);
        assert_ok(encode(&model, EXCHANGE("a", "b")));
        assert_ok(encode(&model,
                         "{'messages': [" TURN(
                             "user", "c") ", {'role': 'assistant', 'content': 'd', 'train': "
                                          "false}," TURN("user", "c") ", {'role': 'assistant', 'content': "
                                                                      "'e', 'train': true}]}"));
        assert_trained(&model, templates[i][1]);
        close_model(&model);
    }
}

#define HEADED(header)                                                                                       \
    "{% for m in messages %}{% if m.role == 'assistant' %}" header                                           \
    "{% endif %}{{ m.content ~ eos_token }}{% endfor %}{% if add_generation_prompt %}" header "{% endif %}"

TEST(a_token_across_the_start_is_trained_unless_it_is_special)
{
    Model model = open_model("qwen2", HEADED("Bot: "));
    assert_ok(encode(&model, EXCHANGE("a", "the")));
    assert_trained(&model, " the<|endoftext|>");
    close_model(&model);

    model = open_model("qwen2", HEADED("<|greedy|>"));
    assert_ok(encode(&model, EXCHANGE("a", "\\n the")));
    assert_trained(&model, "the<|endoftext|>");
    close_model(&model);
}

TEST(the_end_token_is_the_turns_own)
{
    Model model = open_model("qwen2", "closing.jinja");
    assert_int_equal(chat_end_token(model.chat, model.tokenizer), tokenizer_eos(model.tokenizer) + 2);
    close_model(&model);

    model = open_model("qwen2", "{% for m in messages %}{{ m.content }};{% endfor %}{{ eos_token }}");
    assert_int_equal(chat_end_token(model.chat, model.tokenizer), tokenizer_eos(model.tokenizer));
    assert_ok(encode(&model, "{'messages': [" TURN("user", "1") "," TURN("assistant", "2") "," TURN(
                                 "user", "3") "," TURN("assistant", "4") "]}"));
    assert_trained(&model, "2;4;<|endoftext|>");
    close_model(&model);

    model = open_model("qwen2", "{% for m in messages %}{{ m.content }}<|unknown|>{% endfor %}");
    assert_int_equal(chat_end_token(model.chat, model.tokenizer), NO_TOKEN);
    assert_fails(encode(&model, EXCHANGE("a", "b")), "t.jinja", "learn to stop", "{{ eos_token }}");
    close_model(&model);
}

TEST(nothing_is_dropped_in_silence)
{
#define CALL "{'function': {'name': 'f', 'arguments': {}}}"
    static const char *const cases[][3] = {
        {"closing.jinja", "{'messages': [" TURN("user", "a") "," TURN("tool", "b") "]}",
         "message 2, whose role is \"tool\""},
        {"closing.jinja", "{'messages': [" TURN("user", "a") "], 'tools': [{'name': 'f'}]}",
         "tool 1 of \"tools\""},
        {"closing.jinja", "{'messages': [{'role': 'assistant', 'tool_calls': [" CALL "]}]}",
         "tool call 1 of message 1"},
        {"headers.jinja", "{'messages': [{'role': 'assistant', 'tool_calls': [" CALL "," CALL "]}]}",
         "tool call 2 of message 1"},
        {"headers.jinja", "{'messages': [{'role': 'assistant', 'content': 'a', 'tool_calls': [" CALL "]}]}",
         "the content of message 1"},
        {"{% for m in messages if m.content %}{{ m.content ~ eos_token }}{% endfor %}", EXCHANGE("a", ""),
         "message 2, an empty answer"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Model model = open_model("qwen2", cases[i][0]);
        assert_fails(encode(&model, cases[i][1]), "leaves out", cases[i][2], "--chat-template");
        assert_int_equal(model.ids.count, 0);
        close_model(&model);
    }
}

/* Turns of user and assistant, each with the same content. */
static json_t *repeated_turns(int count, const char *content)
{
    json_t *messages = json_array();
    for (int i = 0; i < count; i++)
        json_array_append_new(messages,
                              json_pack("{ssss}", "role", i % 2 ? "assistant" : "user", "content", content));
    return messages;
}

TEST(a_long_conversation_renders_within_the_limits)
{
    enum { TURNS = 4096, SIZE = 2048 };
    char *content = memset(host_zeroed(SIZE + 1, 1), 'a', SIZE);
    json_t *messages = repeated_turns(TURNS, content);
    static const char *const templates[] = {"thinking.jinja", "summed.jinja", "rebuilt.jinja",
                                            "marked.jinja"};
    ChatText text = {0};
    for (int i = 0; i < COUNT_OF(templates); i++) {
        Model model = open_model("qwen2", templates[i]);
        assert_ok(chat_render(model.chat, model.tokenizer, (Conversation){messages}, &text));
        assert_true(text.text.count > 8 * MIB);
        assert_int_equal(text.answers.count, TURNS / 2);
        close_model(&model);
    }
    chat_text_free(&text);
    json_decref(messages);
    free(content);
}

static void assert_renders(ChatSettings settings, const json_t *tools, const char *expected)
{
    ChatTemplate *chat;
    ChatText text = {0};
    Tokenizer *tokenizer = tokenizer_for_bytes();
    assert_ok(chat_template_open(&settings, &chat));
    assert_ok(chat_render(chat, tokenizer, (Conversation){.tools = tools}, &text));
    assert_span_equal(SPAN_OF_BUFFER(text.text), expected);
    chat_text_free(&text);
    chat_template_close(chat);
    tokenizer_close(tokenizer);
}

TEST(templates_and_tokens_are_found_where_transformers_finds_them)
{
    Path folder = path_parent(
        scratch_file("own/special_tokens_map.json", "{\"pad_token\": {\"content\": \"P\"}}").text);
    ChatTemplate *chat;
    assert_ok(chat_template_open(&(ChatSettings){folder.text}, &chat));
    assert_null(chat);
    assert_fails(chat_template_open(&(ChatSettings){.file = folder.text}, &chat),
                 "own holds no chat template");

    Path config =
        scratch_file("own/tokenizer_config.json",
                     "{\"bos_token\": null, \"chat_template\": ["
                     "{\"name\": \"tool_use\", \"template\": \"tools\"},"
                     "{\"name\": \"default\", \"template\": \"{{ bos_token ~ pad_token ~ eos_token }}\"}]}");
    json_t *tools = json_array();
    assert_renders((ChatSettings){folder.text}, NULL, "P<|endoftext|>");
    assert_renders((ChatSettings){folder.text}, tools, "tools");
    scratch_file("own/chat_template.jinja", "file");
    assert_renders((ChatSettings){folder.text}, tools, "file");
    assert_renders((ChatSettings){.file = folder.text}, NULL, "file");
    scratch_file("own/additional_chat_templates/tool_use.jinja", "more");
    assert_renders((ChatSettings){folder.text}, tools, "more");
    assert_renders((ChatSettings){folder.text}, NULL, "file");
    scratch_file("own/additional_chat_templates/default.jinja", "named");
    assert_renders((ChatSettings){folder.text}, NULL, "named");
    assert_renders((ChatSettings){folder.text, config.text}, NULL, "P<|endoftext|>");
    assert_renders(
        (ChatSettings){folder.text, scratch_file("t.jinja", "\xef\xbb\xbf{{ pad_token }}\r\n").text}, NULL,
        "P");
    json_decref(tools);
}

TEST(the_date_is_the_given_one)
{
    ChatTemplate *chat;
    assert_ok(open_source("{{ strftime_now('%a %j %Y') }}", &chat));
    assert_true(chat_template_reads_date(chat));
    chat_template_close(chat);
    Path file = scratch_path("t.jinja");
    assert_renders((ChatSettings){NULL, file.text, "2024-02-29"}, NULL, "Thu 060 2024");
    assert_fails(chat_template_open(&(ChatSettings){NULL, file.text, "2023-02-29"}, &chat), "YYYY-MM-DD");
    assert_ok(open_source("strftime_now", &chat));
    assert_false(chat_template_reads_date(chat));
    chat_template_close(chat);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(texts_are_those_of_transformers_and_just_the_answers_are_trained),
        cmocka_unit_test(the_bos_comes_once),
        cmocka_unit_test(labels_are_appended_and_a_turn_may_be_untrained),
        cmocka_unit_test(a_token_across_the_start_is_trained_unless_it_is_special),
        cmocka_unit_test(the_end_token_is_the_turns_own),
        cmocka_unit_test(nothing_is_dropped_in_silence),
        cmocka_unit_test(a_long_conversation_renders_within_the_limits),
        cmocka_unit_test(templates_and_tokens_are_found_where_transformers_finds_them),
        cmocka_unit_test(the_date_is_the_given_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
