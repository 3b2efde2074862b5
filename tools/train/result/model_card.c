#include "tools/train/result/model_card.h"

#include <ctype.h>
#include <stdlib.h>

#include "models/source/publishable.h"
#include "tools/train/tasks/tasks.h"

bool has_control(const char *text)
{
    for (const uint8_t *at = (const uint8_t *)text; *at; at++)
        if (*at < ' ' || *at == 0x7f || (*at == 0xc2 && at[1] < 0xa0))
            return true;
    return false;
}

void append_shell_word(SpanBuffer *out, const char *word)
{
    bool bare = word[0] && word[0] != '=', escapes = has_control(word) || !text_is_utf8(word);
    for (const char *at = word; *at; at++)
        bare &= isascii(*at) && (isalnum(*at) || strchr("_-+=.,/:@%", *at));
    span_append_format(out, "%s", bare ? "" : escapes ? "$'" : "'");
    for (const uint8_t *at = (const uint8_t *)word; *at; at++) {
        if (escapes && (*at < ' ' || *at >= 0x7f || *at == '\'' || *at == '\\'))
            span_append_format(out, *at == '\n' ? "\\n" : "\\x%02x", *at);
        else
            span_append_format(out, *at == '\'' ? "'\\''" : "%c", *at);
    }
    span_append_format(out, "%s", bare ? "" : "'");
}

static void append_value(SpanBuffer *out, const json_t *value)
{
    for (size_t i = 0; i < json_array_size(value); i++)
        append_value(out, json_array_get(value, i));
    if (json_is_array(value))
        return;
    char *number =
        json_is_number(value) ? json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15)) : NULL;
    const char *text = number ? number : json_string_value(value);
    span_append_format(out, " ");
    append_shell_word(out, text ? text : "");
    free(number);
}

/* A program that uses the library has no command line, so it gets the one that would do the same. */
static void append_options(SpanBuffer *out, const Options *options)
{
    json_t *given = options_json(options), *values = publishable_json(given);
    json_decref(given);
    EACH_OPTION (info) {
        const json_t *value = json_member(values, info->name);
        if (!value || option_origin(options, info) <= DEFAULTED)
            continue;
        span_append_format(out, " --%s%s", json_is_false(value) ? "no-" : "", info->name);
        if (!json_is_boolean(value))
            append_value(out, value);
    }
    json_decref(values);
}

static void append_words(SpanBuffer *out, char *const *words)
{
    for (char *const *word = words; *word; word++) {
        Path option = path_format("%.*s", (int)strcspn(*word, "="), *word);
        span_append_format(out, " ");
        if (text_starts_with(option.text, "--") && is_private_option(option.text + 2)) {
            span_append_format(out, "%s " WITHHELD, option.text);
            word += !strchr(*word, '=') && word[1];
            continue;
        }
        char *text = publishable_text(*word);
        append_shell_word(out, text);
        free(text);
    }
}

/* Only a line of backticks ends a fence, and a command is one line that starts otherwise. */
static void append_command(SpanBuffer *out, const ModelCard *card)
{
    span_append_format(out, "```sh\nheft %s", card->command);
    if (card->options->words)
        append_words(out, card->options->words);
    else
        append_options(out, card->options);
    span_append_format(out, "\n```\n");
}

static void append_markdown_text(SpanBuffer *out, const char *text)
{
    bool plain = text_is_utf8(text) && !has_control(text);
    for (const char *at = text; *at; at++)
        if (!plain && !(isascii(*at) && isprint(*at)))
            span_append_format(out, "?");
        else
            span_append_format(out, isascii(*at) && ispunct(*at) && !strchr("-.", *at) ? "\\%c" : "%c", *at);
}

/* The Hub refuses a `base_model` that is not one of its own ids. */
static void append_front_matter(SpanBuffer *out, const ModelCard *card)
{
    HubName base;
    bool from_hub = !card->options->from_scratch && place_hub_name(&card->source->base, &base);
    span_append_format(out, "---\nlibrary_name: %s\npipeline_tag: %s\n", card->library,
                       task_for(&card->source->config, card->options)->hub_tag);
    if (from_hub)
        span_append_format(out, "base_model: \"%s\"\n", base.id.text);
    if (from_hub && card->relation)
        span_append_format(out, "base_model_relation: %s\n", card->relation);
    span_append_format(out, "tags:\n- heft\n%s---\n\n", asks_for_dpo(card->options) ? "- dpo\n" : "");
}

Status model_card_write(const ModelCard *card, const OutFolder *out)
{
    SpanBuffer text = {0};
    append_front_matter(&text, card);
    span_append_format(&text, "# ");
    append_markdown_text(&text, card->title);
    span_append_format(&text, "\n\n%s\n\nIt was made by:\n\n", card->about);
    append_command(&text, card);
    if (card->use)
        span_append_format(&text, "\nTo give it to Ollama, in this folder:\n\n```sh\n%s\n```\n", card->use);
    Path path = out_draft(out, checksummed_name(out->path.text, CARD_FILE, out->file.text).text);
    Status status = checksummed_write(path.text, &text, out->file.text, "<!-- ", " -->");
    free(text.items);
    return status;
}
