#include "tools/job/result/model_card.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "data/checksum.h"

#define SEAL "heft replaces this file only while it is unchanged: %08x"
#define SEALED_LIMIT (16 * MIB)

static bool has_control(const char *text)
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

static Path seal_of(Span text, const char *subject)
{
    return path_format(SEAL, checksum_add(checksum_add(0, text.bytes, text.size), subject, strlen(subject)));
}

Status sealed_write(const char *path, SpanBuffer *text, const char *subject, const char *opening,
                    const char *closing)
{
    span_append_format(text, "\n");
    Path seal = seal_of(SPAN_OF_BUFFER(*text), subject);
    span_append_format(text, "%s%s%s\n", opening, seal.text, closing);
    return file_write(path, text->items, text->count);
}

bool is_sealed(const char *path, const char *subject)
{
    char *text;
    size_t size;
    if (!is_file(path) || file_read(path, SEALED_LIMIT, &text, &size) != STATUS_OK)
        return false;
    size_t last_line = size - (size > 0);
    while (last_line > 0 && text[last_line - 1] != '\n')
        last_line--;
    bool sealed = strstr(text + last_line, seal_of((Span){text, (int64_t)last_line}, subject).text);
    free(text);
    return sealed;
}

Path sealed_name(const char *folder, const char *usual, const char *subject)
{
    Path name = path_format("%s", usual);
    const char *prefix = subject[0] ? subject : "heft";
    for (int attempt = 1;; attempt++) {
        Path path = path_join(folder, name.text);
        if (lstat(path.text, &(struct stat){0}) != 0 || is_sealed(path.text, subject))
            return name;
        name = attempt == 1 ? path_format("%s.%s", prefix, usual)
                            : path_format("%s.%d.%s", prefix, attempt, usual);
    }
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
static void append_options(SpanBuffer *out, const Options *options, Command command)
{
    json_t *values = options_json(options, command);
    EACH_OPTION (info) {
        const json_t *value = json_member(values, info->name);
        if (!value || option_at(options, info)->origin <= DEFAULTED)
            continue;
        span_append_format(out, " --%s%s", json_is_false(value) ? "no-" : "", info->name);
        if (!json_is_boolean(value))
            append_value(out, value);
    }
    json_decref(values);
}

/* Only a line of backticks ends a fence, and a command is one line that starts otherwise. */
static void append_command(SpanBuffer *out, const Card *card)
{
    span_append_format(out, "```sh\nheft %s", card->command == COMMAND_TRAIN ? "train" : "export");
    for (char *const *word = card->options->words; word && *word; word++) {
        span_append_format(out, " ");
        append_shell_word(out, *word);
    }
    if (!card->options->words)
        append_options(out, card->options, card->command);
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
static void append_front_matter(SpanBuffer *out, const Card *card)
{
    static const char *const tasks[] = {[TASK_LANGUAGE] = "text-generation",
                                        [TASK_TEXT_CLASSES] = "text-classification",
                                        [TASK_IMAGE_CLASSES] = "image-classification"};
    const HubRepo *base = card->options->from_scratch.integer ? NULL : card->source->base.repo;
    span_append_format(out, "---\nlibrary_name: %s\npipeline_tag: %s\n", card->library,
                       tasks[config_task(&card->source->config)]);
    if (base)
        span_append_format(out, "base_model: \"%s\"\n", hub_id(base));
    if (base && card->relation)
        span_append_format(out, "base_model_relation: %s\n", card->relation);
    span_append_format(out, "tags:\n- heft\n---\n\n");
}

Status card_write(const Card *card, const char *path)
{
    SpanBuffer text = {0};
    append_front_matter(&text, card);
    span_append_format(&text, "# ");
    append_markdown_text(&text, card->title);
    span_append_format(&text, "\n\n%s\n\nIt was made by:\n\n", card->about);
    append_command(&text, card);
    if (card->use)
        span_append_format(&text, "\nTo give it to Ollama, in this folder:\n\n```sh\n%s\n```\n", card->use);
    Status status = sealed_write(path, &text, card->subject, "<!-- ", " -->");
    free(text.items);
    return status;
}
