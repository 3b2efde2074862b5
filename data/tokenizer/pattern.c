/* Searches by strings and by regular expressions, through PCRE2. */
#define PCRE2_CODE_UNIT_WIDTH 8
#include <ctype.h>
#include <pcre2.h>

#include "data/tokenizer/part.h"
#include "data/tokenizer/unicode.h"

/* ---- From Oniguruma's dialect, which tokenizer.json uses, to PCRE2's ---- */

/* Unicode's White_Space, to which PCRE2's own \s adds U+180E. */
#define SPACE                                                                                                \
    "\\t-\\r \\x{85}\\x{a0}\\x{1680}\\x{2000}-\\x{200a}\\x{2028}\\x{2029}\\x{202f}\\x{205f}\\x{3000}"
#define NOT_SPACE                                                                                            \
    "\\x00-\\x08\\x0e-\\x1f!-\\x{84}\\x{86}-\\x{9f}\\x{a1}-\\x{167f}\\x{1681}-\\x{1fff}\\x{200b}-\\x{2027}"  \
    "\\x{202a}-\\x{202e}\\x{2030}-\\x{205e}\\x{2060}-\\x{2fff}\\x{3001}-\\x{10ffff}"

/* The escapes that mean the same in both, besides those of punctuation and of general categories. */
#define SHARED_ESCAPES "tnrfaedDxAzZ"

typedef struct {
    const char *construct;
    const char *outside, *inside; /* its spelling outside and inside [...]; null where it has none */
} Spelling;

/* The first that fits is taken. */
static const Spelling SPELLINGS[] = {
    {"\\s", "[" SPACE "]", SPACE},
    {"\\S", "[^" SPACE "]", NOT_SPACE},
    {"\\v", "\\x0b", "\\x0b"},
    {"\\h", "[0-9A-Fa-f]", "0-9A-Fa-f"},
    {"[", "[", NULL},    /* a nested class */
    {"&&", "&&", NULL},  /* an intersection */
    {"{,", "{0,", "{,"}, /* no lower bound */
    {"}+", NULL, "}+"},  /* a repeat of a repeat, which PCRE2 takes as possessive */
    {"(?:", "(?:", "(?:"},
    {"(?=", "(?=", "(?="},
    {"(?!", "(?!", "(?!"},
    {"(?<", "(?<", "(?<"},
    {"(?>", "(?>", "(?>"},
    {"(?i:", "(?i:", "(?i:"},
    {"(?i)", "(?i)", "(?i)"},
    {"(?-i:", "(?-i:", "(?-i:"},
    {"(?", NULL, "(?"}, /* other options, which differ, and PCRE2's recursion and callouts */
    {"(*", NULL, "(*"}, /* PCRE2's verbs */
};

/* The size of the escape that `rest` starts with, or 0 if the two dialects do not share it. */
static int64_t shared_escape_size(Span rest)
{
    if (rest.size < 2)
        return 0;
    char letter = rest.bytes[1];
    if (!isalnum((unsigned char)letter))
        return 2;
    const char *brace = rest.size > 2 && rest.bytes[2] == '{' ? memchr(rest.bytes, '}', rest.size) : NULL;
    int64_t size = brace ? brace - rest.bytes + 1 : 2;
    if (letter == 'p' || letter == 'P') /* a longer name is a script, which PCRE2 extends */
        return size <= span_of("\\p{Lu}").size ? size : 0;
    return !strchr(SHARED_ESCAPES, letter) ? 0 : letter == 'x' ? size : 2;
}

/* A repeat that fails short of its lower bound reads text unseen by the count of a match's steps. */
static bool is_long_repeat(Span rest)
{
    int64_t digits = 0;
    while (1 + digits < rest.size && isdigit((unsigned char)rest.bytes[1 + digits]))
        digits++;
    return rest.bytes[0] == '{' && digits > MAX_REPEAT_DIGITS;
}

/* The spelling of the construct that `rest` starts with, whose size is `*size`. Null bytes if it has none. */
static Span spell_next(Span rest, bool in_class, int64_t *size)
{
    if (!in_class && is_long_repeat(rest))
        return (Span){0};
    for (int i = 0; i < COUNT_OF(SPELLINGS); i++) {
        Span construct = span_of(SPELLINGS[i].construct);
        if (span_starts_with(rest, construct)) {
            const char *spelling = in_class ? SPELLINGS[i].inside : SPELLINGS[i].outside;
            *size = construct.size;
            return spelling ? span_of(spelling) : (Span){0};
        }
    }
    *size = rest.bytes[0] == '\\' ? shared_escape_size(rest) : 1;
    return *size > 0 ? span_slice(rest, 0, *size) : (Span){0};
}

/* The general category that a construct such as \p{L}, \P{Lu} or \d names, or nothing. */
static Span named_category(Span construct)
{
    if (span_starts_with(construct, span_of("\\d")) || span_starts_with(construct, span_of("\\D")))
        return span_of("Nd");
    if (span_starts_with(construct, span_of("\\p{")) || span_starts_with(construct, span_of("\\P{")))
        return span_slice(construct, span_of("\\p{").size, construct.size - 1);
    return (Span){0};
}

/* A category gains the characters that PCRE2 may be too old for. Inside [...], none can be taken away. */
static void append_completed(SpanBuffer *out, Span construct, bool in_class)
{
    Span category = named_category(construct);
    bool negated = category.size > 0 && isupper((unsigned char)construct.bytes[1]);
    if (category.size == 0 || (negated && in_class)) {
        span_append(out, construct);
        return;
    }
    span_append(out, span_of(in_class ? "\\p{" : negated ? "[^\\p{" : "[\\p{"));
    span_append(out, category);
    ARRAY_PUSH(out, '}');
    unicode_spell_newer(out, category);
    span_append(out, span_of(in_class ? "" : "]"));
}

/* Fails on a construct that the two would read differently. */
static Status oniguruma_to_pcre2(Span regex, SpanBuffer *out)
{
    bool in_class = false;
    for (int64_t at = 0, size; at < regex.size; at += size) {
        Span rest = span_slice(regex, at, regex.size);
        Span spelling = spell_next(rest, in_class, &size);
        if (!spelling.bytes)
            return FAIL("a regular expression is not supported from `%.*s` on; " REMEDY_UNSUPPORTED,
                        (int)span_valid_size(span_slice(rest, 0, MIN(rest.size, 20))), rest.bytes);
        append_completed(out, spelling, in_class);
        in_class = rest.bytes[0] == '[' || (in_class && rest.bytes[0] != ']');
    }
    return STATUS_OK;
}

/* ---- Reading ---- */

/* A repeated group takes stack for each repeat. Only the pages that a match uses become resident. */
#define JIT_STACK_START (32 * KIB)
#define STACK_LIMIT (256 * MIB)

/* A step is an item of the expression tried, or a byte read. A search may take this many for each byte that
 * it has left behind, and for each that it has seen. */
#define STEPS_PER_PASSED_BYTE 256
#define STEPS_PER_SEEN_BYTE 16
#define STEPS_TO_START MAX_PATTERN_BYTES

#define WORDS_WITH_NUMBERS(numbers)                                                                          \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|" numbers                                    \
    "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

/* Counting steps is slow, so GPT-2's, Llama 3's and Qwen's expressions, which need none, are spared it. */
static const char *const LINEAR_REGEXES[] = {GPT2_WORDS, WORDS_WITH_NUMBERS("\\p{N}{1,3}"),
                                             WORDS_WITH_NUMBERS("\\p{N}")};

struct Pattern {
    SpanBuffer string; /* where there is no code */
    pcre2_code *code;
    bool has_jit;
    pcre2_match_data *match;
    pcre2_match_context *limits;
};

static Status fail_with_code(const char *what, int code)
{
    PCRE2_UCHAR cause[128];
    pcre2_get_error_message(code, cause, sizeof cause);
    return FAIL("%s (%s); " REMEDY_UNSUPPORTED, what, (const char *)cause);
}

static Status compile(Span source, uint32_t options, Pattern **pattern)
{
    int error;
    PCRE2_SIZE offset;
    options |= PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE;
    pcre2_code *code = pcre2_compile((PCRE2_SPTR)source.bytes, source.size, options, &error, &offset, NULL);
    if (!code)
        return fail_with_code("a regular expression does not compile", error);

    Pattern *made = host_zeroed(1, sizeof *made);
    *made = (Pattern){.code = code,
                      .has_jit = pcre2_jit_compile(code, PCRE2_JIT_COMPLETE) == 0,
                      .match = pcre2_match_data_create(1, NULL),
                      .limits = pcre2_match_context_create(NULL)};
    if (!made->match || !made->limits) {
        pattern_free(made);
        return FAIL("out of memory for a regular expression");
    }
    pcre2_set_heap_limit(made->limits, STACK_LIMIT / KIB);
    pcre2_set_match_limit(made->limits, UINT32_MAX); /* a long run of spaces is retried at each length */
    *pattern = made;
    return STATUS_OK;
}

static Status compile_regex(Span regex, bool is_linear, Pattern **pattern)
{
    AUTO_FREE SpanBuffer source = {0};
    TRY(oniguruma_to_pcre2(regex, &source));
    return compile(SPAN_OF_BUFFER(source), is_linear ? 0 : PCRE2_AUTO_CALLOUT, pattern);
}

Pattern *pattern_from_string(Span string)
{
    Pattern *pattern = host_zeroed(1, sizeof *pattern);
    span_append(&pattern->string, string);
    return pattern;
}

Status pattern_from_linear_regex(Span regex, Pattern **pattern)
{
    return compile_regex(regex, true, pattern);
}

Status pattern_read(const json_t *part, Pattern **pattern)
{
    const json_t *choice = json_member(part, "pattern");
    bool is_regex = json_member(choice, "Regex"), is_linear = false;
    Span source;
    TRY(part_text(choice, is_regex ? "Regex" : "String", &source));
    if (source.size == 0 || source.size > MAX_PATTERN_BYTES)
        return FAIL("a \"pattern\" is empty, or has more than %d bytes; " REMEDY_DAMAGED, MAX_PATTERN_BYTES);
    if (!is_regex) {
        *pattern = pattern_from_string(source);
        return STATUS_OK;
    }
    for (int i = 0; i < COUNT_OF(LINEAR_REGEXES); i++)
        is_linear |= spans_equal(span_of(LINEAR_REGEXES[i]), source);
    return compile_regex(source, is_linear, pattern);
}

void pattern_free(Pattern *pattern)
{
    if (!pattern)
        return;
    pcre2_match_context_free(pattern->limits);
    pcre2_match_data_free(pattern->match);
    pcre2_code_free(pattern->code);
    free(pattern->string.items);
    free(pattern);
}

/* ---- Searching ---- */

/* One walk through a text. PCRE2's own limit starts afresh at each match, and does not count reading. */
typedef struct {
    int64_t steps, position, furthest;
} Effort;

static int count_step(pcre2_callout_block *step, void *context)
{
    Effort *effort = context;
    int64_t position = (int64_t)step->current_position, passed = (int64_t)step->start_match;
    effort->steps += 1 + MAX(position - MAX(effort->position, passed), 0);
    effort->position = position;
    effort->furthest = MAX(effort->furthest, position);
    int64_t allowed =
        STEPS_TO_START + STEPS_PER_PASSED_BYTE * passed + STEPS_PER_SEEN_BYTE * effort->furthest;
    return effort->steps > allowed ? PCRE2_ERROR_CALLOUT : 0;
}

static int match(Pattern *pattern, Span text, int64_t from, uint32_t options)
{
    /* PCRE2's own UTF check would read the rest of the text again for every match. */
    return (pattern->has_jit ? pcre2_jit_match : pcre2_match)(pattern->code, (PCRE2_SPTR)text.bytes,
                                                              text.size, from, options | PCRE2_NO_UTF_CHECK,
                                                              pattern->match, pattern->limits);
}

/* The stack is there only while it is needed, since several would fill a capped address space. */
static int match_on_large_stack(Pattern *pattern, Span text, int64_t from, uint32_t options)
{
    pcre2_jit_stack *stack = pcre2_jit_stack_create(JIT_STACK_START, STACK_LIMIT, NULL);
    pcre2_jit_stack_assign(pattern->limits, NULL, stack);
    int result = match(pattern, text, from, options);
    pcre2_jit_stack_assign(pattern->limits, NULL, NULL);
    pcre2_jit_stack_free(stack);
    return result;
}

typedef struct {
    Span text;
    int64_t start, end; /* of the last match */
    bool found;
    Effort effort;
} Search;

static Status find_regex(Pattern *pattern, Search *search)
{
    uint32_t options = search->found ? PCRE2_NOTEMPTY_ATSTART : 0;
    Effort before = search->effort;
    int result = match(pattern, search->text, search->end, options);
    if (result == PCRE2_ERROR_JIT_STACKLIMIT) {
        search->effort = before;
        result = match_on_large_stack(pattern, search->text, search->end, options);
    }
    if (result == PCRE2_ERROR_CALLOUT)
        return FAIL(
            "a regular expression in tokenizer.json backtracks too much on this text; " REMEDY_DAMAGED);
    if (result < 0 && result != PCRE2_ERROR_NOMATCH)
        return fail_with_code("a regular expression in tokenizer.json gave up on this text", result);
    search->found = result >= 0;
    if (search->found) {
        const PCRE2_SIZE *bounds = pcre2_get_ovector_pointer(pattern->match);
        search->start = (int64_t)bounds[0];
        search->end = (int64_t)bounds[1];
    }
    return STATUS_OK;
}

static Status find_string(const Pattern *pattern, Search *search)
{
    Span text = search->text, string = SPAN_OF_BUFFER(pattern->string);
    const char *found = span_find(span_slice(text, search->end, text.size), string);
    search->found = found;
    if (found) {
        search->start = found - text.bytes;
        search->end = search->start + string.size;
    }
    return STATUS_OK;
}

Status pattern_visit(Pattern *pattern, Span text, SegmentVisitor *visit, void *context)
{
    Search search = {text};
    if (pattern->code)
        pcre2_set_callout(pattern->limits, count_step, &search.effort);
    for (int64_t done = 0; done < text.size; done = search.end) {
        TRY(pattern->code ? find_regex(pattern, &search) : find_string(pattern, &search));
        if (!search.found)
            return visit(context, span_slice(text, done, text.size), false);
        if (search.start > done)
            TRY(visit(context, span_slice(text, done, search.start), false));
        TRY(visit(context, span_slice(text, search.start, search.end), true));
    }
    return STATUS_OK;
}
