#include "tools/train/result/shell_words.h"

#include <ctype.h>

#include "data/json.h"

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
