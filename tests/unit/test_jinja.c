/* The language of chat templates: its results beside jinja2's, its refusals and its limits. */
#include "data/chat/jinja/machine.h"
#include "tests/unit/chat_support.h"

static Status render(const char *source, const json_t *variables, ChatText *text)
{
    ChatTemplate *chat;
    TRY(open_source(source, &chat));
    Tokenizer *tokenizer = tokenizer_for_bytes();
    Status status = chat_render(chat, tokenizer, (Conversation){.extras = variables}, text);
    tokenizer_close(tokenizer);
    chat_template_close(chat);
    return status;
}

static Status try_source(const char *source)
{
    ChatText text = {0};
    Status status = render(source, NULL, &text);
    chat_text_free(&text);
    return status;
}

static Status try_repeated(const char *before, const char *repeated, int count, const char *after)
{
    SpanBuffer source = {0};
    span_append(&source, span_of(before));
    for (int i = 0; i < count; i++)
        span_append(&source, span_of(repeated));
    span_append(&source, span_of(after));
    span_append(&source, ZERO_BYTE);
    Status status = try_source(source.items);
    free(source.items);
    return status;
}

TEST(snippets_give_what_transformers_gives)
{
    json_t *expected = read_expected(), *snippet;
    ChatText text = {0};
    size_t i;
    json_array_foreach (json_member(expected, "snippets"), i, snippet) {
        assert_ok(
            render(json_string_value(json_array_get(snippet, 0)), json_member(expected, "variables"), &text));
        assert_span_equal(SPAN_OF_BUFFER(text.text), json_string_value(json_array_get(snippet, 1)));
    }
    assert_true(i > 30);
    chat_text_free(&text);
    json_decref(expected);
}

TEST(what_is_lacking_or_broken_is_refused_by_name_and_line)
{
    static const char *const cases[][2] = {
        {"{% include 'a' %}", "the tag {% include %}"},
        {"{% call f() %}{% endcall %}", "the tag {% call %}"},
        {"{% for a in [] recursive %}{% endfor %}", "recursive loop"},
        {"{{ 1 | wordwrap }}", "the filter \"wordwrap\""},
        {"{% if true %}{{ 1 | batch }}{% endif %}", "the filter \"batch\""},
        {"{{ [1] | map('urlize') }}", "the filter \"urlize\""},
        {"{{ 1 is escaped }}", "the test \"escaped\""},
        {"{{ 'a'.zfill(2) }}", "the method \"zfill\""},
        {"{{ [].append(2) }}", "the method \"append\""},
        {"{{ lipsum() }}", "the function \"lipsum\""},
        {"{{ 1.5 | round(method='floor') }}", "\"method\" of round()"},
        {"{{ range(*1) }}", "has no items"},
        {"{{ dict(**[1]) }}", "cannot be unpacked"},
        {"{{ dict(**{1: 2}) }}", "a string"},
        {"{% macro f(a) %}{{ kwargs }}{% endmacro %}{{ f(1, 2) }}", "an argument that it does not take"},
        {"{% macro f(a) %}{{ varargs }}{% endmacro %}{{ f(1, a=2) }}", "an argument that it does not take"},
        {"{{ '%5s' % 1 }}", "\"%5s\""},
        {"{{ 2 ** 64 }}", "64 bits"},
        {"{% if true %}\n\n", "never ended"},
        {"{% endif %}", "{% endif %} belongs to no block"},
        {"{% if true %}{% endfor %}", "\"endif\""},
        {"{% break %}", "outside a loop"},
        {"{{ 'a }}\n\n", "string is not closed"},
        {"{{ a", "not closed with }}"},
        {"{# a", "comment is not closed"},
        {"{{ 1 + }}", "an expression"},
        {"caf\xe9", "not UTF-8"},
        {"{{ nothing.at_all }}", "\"nothing\" is undefined"},
        {"{{ 'a' + none }}", "a string and none"},
        {"{{ 1 // 0 }}", "division by zero"},
        {"{{ raise_exception('No ' ~ 1) }}", "says \"No 1\""},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_fails(try_repeated("one\r\n{{ 2 }}\n", cases[i][0], 1, ""), "t.jinja:3: ", cases[i][1],
                     "--chat-template");
}

TEST(a_source_past_a_limit_is_refused)
{
    assert_fails(try_repeated("", "12345678", MIB / 8, "9"), "t.jinja", "larger than 1 MiB");
    static const char *const openings[] = {"(", "[", "not ", "-", "f(", "1 if 1 else "};
    for (int i = 0; i < COUNT_OF(openings); i++)
        assert_fails(try_repeated("{{ ", openings[i], 200, "1 }}"), "more than 100 deep");
    assert_fails(try_repeated("", "{% if 1 %}", 200, ""), "more than 100 deep");
    assert_fails(try_repeated("{% set ", "(", 200, " %}"), "more than 100 deep");
    assert_fails(try_repeated("{{ 1", " + 1", 2000, " }}"), "more than 1000 deep");
    assert_ok(try_repeated("{% if 0 %}", "{% elif 0 %}", 2000, "{% endif %}"));
}

TEST(a_runaway_is_stopped)
{
    static const char *const cases[][2] = {
        {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "1000 deep"},
        {"{% set n = namespace(a=1) %}{% for i in range(2000) %}{% set n.a = [n.a] %}{% endfor %}{{ n.a }}",
         "1000 deep"},
        {"{% for i in range(9999) %}{% for j in range(9999) %}{% endfor %}{% endfor %}", "steps"},
        {"{% set r = range(99999) %}{% for i in r %}{{ ''.format(*r) }}{% endfor %}", "the limit"},
        {"{{ '' * 2 ** 62 }}", "steps"},
        {"{{ range(2 ** 40) | length }}", "100000 items"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_fails(try_source(cases[i][0]), cases[i][1], "the limit");
}

static void allocate_for_ever(Machine *m, void *context)
{
    for (int *count = context;; ++*count)
        machine_allocate(m, 16, MIB);
}

TEST(text_and_memory_are_bounded)
{
    char *large = memset(host_zeroed(MIB + 1, 1), 'a', MIB);
    json_t *variables = json_pack("{ss}", "s", large);
    ChatText text = {0};
    assert_fails(render("{{ s * 33 }}", variables, &text), "past 32 MiB");
    json_decref(variables);
    free(large);

    Machine m = {.file = "t.jinja"};
    int count = 0;
    assert_fails(machine_try(&m, allocate_for_ever, &count), "256 MiB of memory");
    assert_int_equal(count, 16);
    arena_free(&m.arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(snippets_give_what_transformers_gives),
        cmocka_unit_test(what_is_lacking_or_broken_is_refused_by_name_and_line),
        cmocka_unit_test(a_source_past_a_limit_is_refused),
        cmocka_unit_test(a_runaway_is_stopped),
        cmocka_unit_test(text_and_memory_are_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
