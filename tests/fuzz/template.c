/* A chat template. A second part, if it is a JSON object, gives "messages", "tools" and "extras". */
#include <stdlib.h>

#include "data/chat/chat.h"
#include "tests/fuzz/frame/fuzz.h"

#define ENCODED_SIZE (16 * KIB) /* a longer text would only exercise the tokenizer */

const int FUZZ_MUTATIONS = 1000;

static const char USUAL[] =
    "{\"messages\": [{\"role\": \"user\", \"content\": \" \xc3\xa9t\xc3\xa9 <|endoftext|>\\n\"},"
    "{\"role\": \"assistant\", \"content\": \"<think>a</think>\\nb c\"}, {\"role\": \"user\", \"content\": "
    "\"\"},"
    "{\"role\": \"assistant\", \"content\": \"\"}]}";

static void check_text(const ChatText *text, Conversation conversation)
{
    Span span = SPAN_OF_BUFFER(text->text);
    REQUIRE(span_valid_size(span) == span.size);
    for (int64_t i = 0; i < text->answers.count; i++) {
        Answer answer = text->answers.items[i];
        REQUIRE(answer.start >= (i ? text->answers.items[i - 1].end : 0));
        REQUIRE(answer.start < answer.end && answer.end <= span.size);
        REQUIRE(answer.message >= 0 &&
                (size_t)answer.message < MAX(json_array_size(conversation.messages), 1));
    }
}

static void check_labels(const ChatTemplate *chat, Tokenizer *tokenizer, Conversation conversation)
{
    TokenIds ids = {0}, labels = {0};
    if (ACCEPTS(chat_encode(chat, tokenizer, conversation, &ids, &labels))) {
        REQUIRE(ids.count == labels.count);
        for (int64_t i = 0; i < ids.count; i++)
            REQUIRE(labels.items[i] == IGNORED_LABEL || labels.items[i] == ids.items[i]);
    }
    free(ids.items);
    free(labels.items);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static Tokenizer *tokenizer;
    if (!tokenizer)
        tokenizer = tokenizer_for_bytes();
    FuzzBytes rest = {data, size};
    Path file = fuzz_file("template.jinja", fuzz_next_part(&rest));
    ChatTemplate *chat;
    if (!ACCEPTS(chat_template_open(&(ChatSettings){.file = file.text, .date = "2025-03-09"}, &chat))) {
        REQUIRE(strstr(status_message(), file.text));
        return 0;
    }
    json_t *given = rest.size ? json_loadb((const char *)rest.data, rest.size, JSON_ALLOW_NUL, NULL) : NULL;
    if (!given)
        given = json_loads(USUAL, 0, NULL);
    Conversation conversation = {json_member(given, "messages"), json_member(given, "tools"),
                                 json_member(given, "extras"), size % 2};
    ChatText text = {0};
    if (ACCEPTS(chat_render(chat, tokenizer, conversation, &text))) {
        check_text(&text, conversation);
        if (text.text.count <= ENCODED_SIZE)
            check_labels(chat, tokenizer, conversation);
    }
    chat_text_free(&text);
    json_decref(given);
    chat_template_close(chat);
    return 0;
}
