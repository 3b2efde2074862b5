#include "tools/cli/export/modelfile.h"

#include <ctype.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "tools/train/result/model_card.h"

#define TRIPLE "\"\"\""
#define LONGEST_NAME 80

/* A Modelfile has no escapes, and Ollama's parser drops each character that Go does not call printable. */
static bool can_be_quoted(const char *text)
{
    if (!text_is_utf8(text) || strstr(text, TRIPLE))
        return false;
    Span span = span_of(text);
    for (int64_t at = 0; at < span.size;) {
        int32_t character = span_next_character(span, &at);
        utf8proc_category_t category = utf8proc_category(character);
        bool printable = category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_SO;
        if (!printable && character != ' ' && character != '\n' && character != '\t')
            return false;
    }
    return true;
}

static void append_quoted(SpanBuffer *out, const char *instruction, const char *text)
{
    const char *quote = strpbrk(text, "\"\n") ? TRIPLE : "\"";
    span_append_format(out, "%s %s%s%s\n", instruction, quote, text, quote);
}

Status modelfile_check_name(const char *name)
{
    return can_be_quoted(name)
               ? STATUS_OK
               : FAIL_USAGE("--out: Ollama's Modelfile cannot name a file with three quotes in a "
                            "row or an unprintable character; choose another name");
}

/* A Go string in plain ASCII, with no quote inside it. */
static void append_literal(SpanBuffer *out, const char *text)
{
    Span span = span_of(text);
    span_append_format(out, "\"");
    for (int64_t at = 0; at < span.size;) {
        int32_t c = span_next_character(span, &at);
        if (c == '\n')
            span_append_format(out, "\\n");
        else if (c >= ' ' && c < 0x7f && c != '"' && c != '\\')
            span_append_format(out, "%c", c);
        else
            span_append_format(out, c > 0xffff ? "\\U%08x" : "\\u%04x", c);
    }
    span_append_format(out, "\"");
}

/* Appends `pattern` with a Go string of the next of `texts` in place of each @. */
static void append_filled(SpanBuffer *out, const char *pattern, const char *const *texts)
{
    for (; *pattern; pattern++)
        if (*pattern == '@')
            append_literal(out, *texts++);
        else
            span_append_format(out, "%c", *pattern);
}

static const char *without_bos(const Modelfile *m, const char *text)
{
    return span_starts_with(span_of(text), m->added_bos) ? text + m->added_bos.size : text;
}

/* Ollama drops the oldest messages of a long chat, so one may start with an answer, which is left out. */
static void append_template(SpanBuffer *out, const Modelfile *m, const char *default_system)
{
    const ChatPieces *p = m->pieces;
    const char *system_opening = without_bos(m, p->system_opening ? p->system_opening : p->opening);
    const char *system_closing = p->system_opening ? p->system_closing : "\n\n";
    span_append_format(out, "TEMPLATE " TRIPLE "{{- $system := ");
    append_filled(out, default_system ? "or .System @ }}\n" : ".System }}\n", &default_system);
    span_append_format(out,
                       "{{- $first := true }}\n"
                       "{{- range $i, $message := .Messages }}\n"
                       "{{- $last := eq (len (slice $.Messages $i)) 1 }}\n"
                       "{{- if eq .Role \"assistant\" }}{{ if not $first }}{{ .Content }}{{ end }}\n"
                       "{{- else if ne .Role \"system\" }}\n"
                       "  {{- if and $system $first%s }}",
                       p->late_opening ? " $last" : "");
    append_filled(out, "{{ @ }}{{ $system }}{{ @ }}\n", (const char *[]){system_opening, system_closing});
    if (p->late_opening)
        append_filled(out, "  {{- else if and $system $last }}{{ @ }}{{ $system }}{{ @ }}\n",
                      (const char *[]){p->late_opening, system_closing});
    append_filled(out,
                  "  {{- else if $first }}{{ @ }}\n"
                  "  {{- else }}{{ @ }}{{ end }}\n"
                  "  {{- .Content }}{{ $first = false }}\n"
                  "  {{- if $last }}{{ @ }}{{ else }}{{ @ }}{{ end }}\n"
                  "{{- end }}\n"
                  "{{- end }}" TRIPLE "\n",
                  (const char *[]){without_bos(m, p->opening), p->to_question, p->asking, p->to_answer});
}

static void append_stop(SpanBuffer *out, Span text)
{
    char *stop = text_format("%.*s", (int)text.size, text.bytes);
    if (stop[strspn(stop, " \t\n")] && can_be_quoted(stop))
        append_quoted(out, "PARAMETER stop", stop);
    free(stop);
}

static void append_stops(SpanBuffer *out, const Modelfile *m)
{
    for (int i = 0; i < m->stops->count; i++) {
        char *text = tokenizer_decode(m->tokenizer, &m->stops->ids[i], 1, false);
        append_stop(out, span_of(text));
        free(text);
    }
    if (!m->pieces || m->pieces->has_end_token || !m->pieces->to_question)
        return;
    Span next = span_of(m->pieces->to_question); /* its last space would come with the next word */
    while (next.size > 0 && next.bytes[next.size - 1] == ' ')
        next.size--;
    append_stop(out, next);
}

Status modelfile_write(const Modelfile *m, const char *path)
{
    if (m->system && !text_is_utf8(m->system))
        return FAIL_USAGE("--system is not valid UTF-8");
    SpanBuffer text = {0};
    append_quoted(&text, "FROM", path_format("./%s", m->gguf).text);
    bool quotes_system = m->system && can_be_quoted(m->system);
    if (!m->pieces)
        append_quoted(&text, "TEMPLATE", "{{ .Prompt }}");
    else if (m->pieces->to_question)
        append_template(&text, m, quotes_system ? NULL : m->system);
    if (quotes_system && m->system[0])
        append_quoted(&text, "SYSTEM", m->system);
    append_stops(&text, m);
    /* Ollama's own default changes even a greedy answer. */
    span_append_format(&text, "PARAMETER repeat_penalty 1\n");
    Status status = checksummed_write(path, &text, m->gguf, "# ", "");
    free(text.items);
    return status;
}

char *ollama_create_command(const char *title, const char *modelfile)
{
    char name[LONGEST_NAME + 1] = "";
    for (const char *at = title; *at; at++) {
        bool kept = isascii(*at) && (isalnum(*at) || *at == '_' || (*at == '.' && name[0]));
        if (kept || (name[0] && !text_ends_with(name, "-")))
            text_append(name, sizeof name, "%c", kept ? tolower(*at) : '-');
    }
    SpanBuffer command = {0};
    span_append_format(&command, "ollama create %s -f ", name[0] ? name : "model");
    append_shell_word(&command, modelfile);
    return command.items;
}
