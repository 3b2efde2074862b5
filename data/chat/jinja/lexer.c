/* A template's source to lexemes. */
#include <ctype.h>
#include <errno.h>
#include <utf8proc.h>

#include "data/chat/jinja/parser.h"

typedef struct {
    Machine *m;
    const char *start, *at, *end; /* a zero follows the end */
    ARRAY(Lexeme) lexemes;
} Lexer;

static void move_to(Lexer *lexer, const char *place)
{
    for (; lexer->at < place; lexer->at++)
        lexer->m->line += *lexer->at == '\n';
}

static bool take(Lexer *lexer, const char *text)
{
    bool found = text_starts_with(lexer->at, text);
    if (found)
        move_to(lexer, lexer->at + strlen(text));
    return found;
}

static const char *after_spaces(const Lexer *lexer, const char *place)
{
    return span_without_spaces((Span){place, lexer->end - place}, SIDE_LEFT).bytes;
}

static void add(Lexer *lexer, LexemeKind kind, const char *start, const char *end, Value value)
{
    MACHINE_PUSH(lexer->m, &lexer->lexemes, (Lexeme){kind, lexer->m->line, {start, end - start}, value});
}

/* Adds the text before `tag`, less the white space that the tag takes, and moves past the tag's opening. */
static void read_text(Lexer *lexer, const char *tag)
{
    Span text = {lexer->at, tag - lexer->at};
    bool at_end = tag == lexer->end, has_sign = !at_end && (tag[2] == '-' || tag[2] == '+');
    if (has_sign && tag[2] == '-') {
        text = span_without_spaces(text, SIDE_RIGHT);
    } else if (!at_end && !has_sign && tag[1] != '{') {
        const char *newline = memrchr(text.bytes, '\n', text.size),
                   *line = newline ? newline + 1 : text.bytes;
        if ((line == lexer->start || line[-1] == '\n') && after_spaces(lexer, line) == tag)
            text.size = line - text.bytes;
    }
    if (text.size > 0)
        add(lexer, LEXEME_TEXT, text.bytes, text.bytes + text.size, ABSENT);
    move_to(lexer, at_end ? tag : tag + 2 + has_sign);
}

/* Takes "%}", "#}" or "}}" with its sign and the white space that goes with it. */
static bool take_closing(Lexer *lexer, const char *closing)
{
    bool is_print = closing[0] == '}';
    char sign = *lexer->at == '-' || (*lexer->at == '+' && !is_print) ? *lexer->at : '\0';
    if (!text_starts_with(lexer->at + (sign != '\0'), closing))
        return false;
    move_to(lexer, lexer->at + (sign ? 3 : 2));
    if (sign == '-')
        move_to(lexer, after_spaces(lexer, lexer->at));
    else if (!sign && !is_print)
        take(lexer, "\n");
    return true;
}

static int digit_value(char c)
{
    return isdigit((uint8_t)c) ? c - '0' : isxdigit((uint8_t)c) ? tolower(c) - 'a' + 10 : 16;
}

static int32_t read_code(Lexer *lexer, int base, int min_digits, int max_digits)
{
    int64_t code = 0;
    int digits = 0;
    for (; digits < max_digits && digit_value(*lexer->at) < base; digits++)
        code = code * base + digit_value(*lexer->at++);
    if (digits < min_digits || code > INT32_MAX || !utf8proc_codepoint_valid((int32_t)code))
        machine_refuse(lexer->m, "an escape in a string names no character");
    return (int32_t)code;
}

static void read_escape(Lexer *lexer, Writer *out)
{
    static const char letters[] = "ntrabfv\\'\"", meanings[] = "\n\t\r\a\b\f\v\\'\"";
    char c = *lexer->at;
    const char *letter = c ? strchr(letters, c) : NULL;
    int digits = c == 'x' ? 2 : c == 'u' ? 4 : c == 'U' ? 8 : 0;
    if (letter || digits) {
        lexer->at++;
        writer_character(lexer->m, out,
                         letter ? meanings[letter - letters] : read_code(lexer, 16, digits, digits));
    } else if (digit_value(c) < 8) {
        writer_character(lexer->m, out, read_code(lexer, 8, 1, 3));
    } else if (c == 'N') {
        machine_refuse(lexer->m, "the escape \\N is not supported");
    } else if (!take(lexer, "\n")) {
        writer_text(lexer->m, out, "\\");
    }
}

static Value read_string(Lexer *lexer)
{
    char quote[] = {*lexer->at++, '\0'}, stops[] = {quote[0], '\\', '\0'};
    int line = lexer->m->line;
    Writer out = {0};
    while (!take(lexer, quote)) {
        if (lexer->at == lexer->end) {
            lexer->m->line = line;
            machine_refuse(lexer->m, "a string is not closed");
        }
        Span plain = {lexer->at, (int64_t)strcspn(lexer->at, stops)};
        writer_span(lexer->m, &out, plain);
        move_to(lexer, plain.bytes + plain.size);
        if (take(lexer, "\\"))
            read_escape(lexer, &out);
    }
    return value_string(writer_finish(lexer->m, &out));
}

static const char *after_digits(const char *at, int base)
{
    while (digit_value(*at) < base || (*at == '_' && digit_value(at[1]) < base))
        at++;
    return at;
}

static Value read_number(Lexer *lexer)
{
    const char *start = lexer->at;
    int prefix = start[0] == '0' ? tolower((uint8_t)start[1]) : 0;
    int base = prefix == 'x' ? 16 : prefix == 'o' ? 8 : prefix == 'b' ? 2 : 10;
    bool may_be_float = base == 10 && start[-1] != '.'; /* x.0.1 is two subscripts */
    start += base == 10 ? 0 : 2;
    const char *whole = after_digits(start, base), *end = whole;
    if (may_be_float && *end == '.' && isdigit((uint8_t)end[1]))
        end = after_digits(end + 1, 10);
    if (may_be_float && (*end == 'e' || *end == 'E')) {
        const char *exponent = end + 1 + (end[1] == '+' || end[1] == '-');
        end = isdigit((uint8_t)*exponent) ? after_digits(exponent, 10) : end;
    }
    char *digits = machine_allocate(lexer->m, end - start + 1, 1), *next = digits;
    for (lexer->at = start; lexer->at < end; lexer->at++)
        if (*lexer->at != '_')
            *next++ = *lexer->at;
    *next = '\0';
    if (end != whole)
        return value_float(strtod(digits, NULL));
    errno = 0;
    int64_t integer = strtoll(digits, NULL, base);
    if (errno || end == start)
        machine_refuse(lexer->m, "a number is not an integer of 64 bits");
    return value_integer(integer);
}

static void read_symbol(Lexer *lexer)
{
    static const char *const pairs[] = {"==", "!=", "<=", ">=", "//", "**"};
    for (int i = 0; i < COUNT_OF(pairs); i++)
        if (take(lexer, pairs[i]))
            return;
    if (!strchr("+-*/%~[](){}<>=.:|,", *lexer->at)) {
        int64_t size = 0;
        span_next_character((Span){lexer->at, lexer->end - lexer->at}, &size);
        machine_refuse(lexer->m, "\"%.*s\" has no meaning here", (int)size, lexer->at);
    }
    lexer->at++;
}

static void read_tag(Lexer *lexer, const char *tag)
{
    bool is_print = tag[1] == '{';
    int line = lexer->m->line, braces = 0;
    add(lexer, is_print ? LEXEME_OPEN_PRINT : LEXEME_OPEN_BLOCK, tag, tag + 2, ABSENT);
    for (;;) {
        move_to(lexer, after_spaces(lexer, lexer->at));
        const char *start = lexer->at, *closing = is_print ? "}}" : "%}";
        if (start == lexer->end) {
            lexer->m->line = line;
            machine_refuse(lexer->m, "a tag is not closed with %s", closing);
        }
        line = lexer->m->line;
        if (braces == 0 && take_closing(lexer, closing)) {
            add(lexer, is_print ? LEXEME_CLOSE_PRINT : LEXEME_CLOSE_BLOCK, closing, closing + 2, ABSENT);
            lexer->lexemes.items[lexer->lexemes.count - 1].line = line;
            return;
        }
        if (*start == '"' || *start == '\'' || isdigit((uint8_t)*start)) {
            Value value = isdigit((uint8_t)*start) ? read_number(lexer) : read_string(lexer);
            add(lexer, LEXEME_LITERAL, start, lexer->at, value);
        } else if (isalpha((uint8_t)*start) || *start == '_') {
            while (isalnum((uint8_t)*lexer->at) || *lexer->at == '_')
                lexer->at++;
            add(lexer, LEXEME_NAME, start, lexer->at, ABSENT);
        } else {
            read_symbol(lexer);
            braces += (*start == '{') - (*start == '}' && braces > 0);
            add(lexer, LEXEME_SYMBOL, start, lexer->at, ABSENT);
        }
    }
}

/* Where the block that opens at `tag` closes, if it holds just `word`; or null. */
static const char *closing_of_word(const Lexer *lexer, const char *tag, const char *word)
{
    const char *name = after_spaces(lexer, tag + 2 + (tag[2] == '-' || tag[2] == '+'));
    if (!text_starts_with(name, word))
        return NULL;
    const char *closing = after_spaces(lexer, name + strlen(word));
    return text_starts_with(closing + (*closing == '-' || *closing == '+'), "%}") ? closing : NULL;
}

/* The next "{" with one of `seconds` after it, or the end. */
static const char *find_tag(const Lexer *lexer, const char *from, const char *seconds)
{
    while ((from = memchr(from, '{', lexer->end - from)) && !(from[1] && strchr(seconds, from[1])))
        from++;
    return from ? from : lexer->end;
}

static void read_raw(Lexer *lexer, const char *closing)
{
    move_to(lexer, closing);
    if (!take(lexer, "%}")) /* which keeps its newline */
        take_closing(lexer, "%}");
    for (const char *tag = lexer->at; (tag = find_tag(lexer, tag, "%")) < lexer->end; tag++) {
        if ((closing = closing_of_word(lexer, tag, "endraw"))) {
            read_text(lexer, tag);
            move_to(lexer, closing);
            take_closing(lexer, "%}");
            return;
        }
    }
    machine_refuse(lexer->m, "{%% raw %%} has no {%% endraw %%}");
}

static void read_comment(Lexer *lexer)
{
    const char *closing = lexer->at;
    while (closing < lexer->end && (closing[0] != '#' || closing[1] != '}'))
        closing++;
    if (closing == lexer->end)
        machine_refuse(lexer->m, "a comment is not closed with #}");
    move_to(lexer, closing - (closing > lexer->at && (closing[-1] == '-' || closing[-1] == '+')));
    take_closing(lexer, "#}");
}

/* A copy in which every line ends with "\n", but the last. */
static Span with_plain_newlines(Machine *m, Span source)
{
    char *copy = machine_allocate(m, source.size + 1, 1);
    int64_t size = 0, valid = span_valid_size(source);
    for (int64_t i = 0; i < source.size; i++) {
        char c = source.bytes[i];
        if (i == valid || c == '\0')
            machine_refuse(m, "the template is not UTF-8 text");
        if (c == '\r' && i + 1 < source.size && source.bytes[i + 1] == '\n')
            continue;
        copy[size++] = c == '\r' ? '\n' : c;
        m->line += copy[size - 1] == '\n';
    }
    size -= size > 0 && copy[size - 1] == '\n';
    copy[size] = '\0';
    m->line = 1;
    return (Span){copy, size};
}

const Lexeme *jinja_lex(Machine *m, Span source)
{
    source = with_plain_newlines(m, source);
    Lexer lexer = {m, source.bytes, source.bytes, source.bytes + source.size};
    while (lexer.at < lexer.end) {
        const char *tag = find_tag(&lexer, lexer.at, "{%#"), *closing;
        read_text(&lexer, tag);
        if (tag == lexer.end)
            break;
        if (tag[1] == '#')
            read_comment(&lexer);
        else if (tag[1] == '%' && (closing = closing_of_word(&lexer, tag, "raw")))
            read_raw(&lexer, closing);
        else
            read_tag(&lexer, tag);
    }
    add(&lexer, LEXEME_END, lexer.end, lexer.end, ABSENT);
    return lexer.lexemes.items;
}
