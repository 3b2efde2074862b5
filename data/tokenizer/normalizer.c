/* The "normalizer": rewrites text before it is cut into words. */
#include "data/tokenizer/pipeline.h"

#include <assert.h>
#include <utf8proc.h>

#include "data/tokenizer/unicode.h"

/* ---- What BERT's normalizer does to each character ---- */

#define CAPITAL_I_WITH_DOT 0x130

typedef void CharacterRule(SpanBuffer *out, int32_t character);

static void bert_clean(SpanBuffer *out, int32_t character)
{
    utf8proc_category_t category = utf8proc_category(character);
    if (character == '\t' || character == '\n' || character == '\r' || category == UTF8PROC_CATEGORY_ZS ||
        category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP)
        span_append_character(out, ' ');
    else if (!unicode_is_in(SET_BERT_CONTROLS, character))
        span_append_character(out, character);
}

/* The blocks as `tokenizers` has them, which leaves out the start of Extension E, and all later ones. */
static bool is_ideograph(int32_t character)
{
    static const int32_t blocks[][2] = {{0x3400, 0x4dbf},   {0x4e00, 0x9fff},   {0xf900, 0xfaff},
                                        {0x20000, 0x2a6df}, {0x2a700, 0x2b81f}, {0x2b920, 0x2ceaf},
                                        {0x2f800, 0x2fa1f}};
    for (int i = 0; i < COUNT_OF(blocks) && character >= blocks[i][0]; i++)
        if (character <= blocks[i][1])
            return true;
    return false;
}

static void bert_space_ideograph(SpanBuffer *out, int32_t character)
{
    Span space = span_of(is_ideograph(character) ? " " : "");
    span_append(out, space);
    span_append_character(out, character);
    span_append(out, space);
}

static void bert_drop_accent(SpanBuffer *out, int32_t character)
{
    if (!unicode_is_in(SET_BERT_ACCENTS, character))
        span_append_character(out, character);
}

static void bert_lower(SpanBuffer *out, int32_t character)
{
    span_append_character(out, unicode_lower(character));
    if (character == CAPITAL_I_WITH_DOT) /* the one letter whose lower case is two characters */
        span_append_character(out, 0x307);
}

/* ---- Normal forms, from utf8proc's pieces: its own normaliser is quadratic over a run of marks ---- */

typedef enum { FORM_NFC, FORM_NFD, FORM_NFKC, FORM_NFKD, FORM_COUNT } NormalForm;

#define MAX_DECOMPOSITION 18 /* that of U+FDFA */
#define COMBINING_CLASSES 256

/* This vowel composes with nothing, but some releases of utf8proc let a Hangul syllable swallow it. */
#define HANGUL_O_YAE 0x11a7

typedef ARRAY(int32_t) Characters;

static const utf8proc_option_t OPTIONS[FORM_COUNT] = {
    [FORM_NFC] = UTF8PROC_STABLE | UTF8PROC_COMPOSE,
    [FORM_NFD] = UTF8PROC_STABLE | UTF8PROC_DECOMPOSE,
    [FORM_NFKC] = UTF8PROC_STABLE | UTF8PROC_COMPOSE | UTF8PROC_COMPAT,
    [FORM_NFKD] = UTF8PROC_STABLE | UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT,
};

static int combining_class(int32_t character)
{
    return utf8proc_get_property(character)->combining_class;
}

/* A stable counting sort by combining class. */
static void sort_marks(int32_t *marks, int64_t count)
{
    int64_t starts[COMBINING_CLASSES + 1] = {0};
    for (int64_t i = 0; i < count; i++)
        starts[combining_class(marks[i]) + 1]++;
    for (int i = 0; i < COMBINING_CLASSES; i++)
        starts[i + 1] += starts[i];
    AUTO_FREE int32_t *sorted = host_zeroed(count, sizeof *sorted);
    for (int64_t i = 0; i < count; i++)
        sorted[starts[combining_class(marks[i])]++] = marks[i];
    memcpy(marks, sorted, count * sizeof *marks);
}

/* Whether `starter` makes one character with the one before it, as a Hangul vowel does. */
static bool composes(int32_t before, int32_t starter, NormalForm form)
{
    int32_t pair[] = {before, starter};
    return starter >= 0x80 && starter != HANGUL_O_YAE &&
           utf8proc_normalize_utf32(pair, 2, OPTIONS[form]) == 1;
}

static void order_and_compose(Characters *cluster, NormalForm form)
{
    if (cluster->count < 2)
        return;
    for (int64_t start = 0, end; start < cluster->count; start = end + 1) {
        for (end = start; end < cluster->count && combining_class(cluster->items[end]) != 0;)
            end++;
        if (end - start > 1)
            sort_marks(cluster->items + start, end - start);
    }
    cluster->count = utf8proc_normalize_utf32(cluster->items, cluster->count, OPTIONS[form]);
}

/* Normalizes the characters from `start` on that can change each other, and returns where they end. */
static int64_t read_cluster(Span text, int64_t start, NormalForm form, Characters *cluster)
{
    cluster->count = 0;
    for (int64_t end = start; start < text.size; start = end) {
        int32_t character = span_next_character(text, &end), parts[MAX_DECOMPOSITION];
        if (unicode_is_in(SET_UNNORMALIZED, character)) {
            if (cluster->count > 0)
                break;
            ARRAY_PUSH(cluster, character);
            return end;
        }
        int64_t count = utf8proc_decompose_char(character, parts, MAX_DECOMPOSITION, OPTIONS[form], NULL);
        assert(count > 0 && count <= MAX_DECOMPOSITION);
        if (cluster->count > 0 && combining_class(parts[0]) == 0) {
            order_and_compose(cluster, form);
            if (!composes(cluster->items[cluster->count - 1], parts[0], form))
                return start;
        }
        for (int64_t i = 0; i < count; i++)
            ARRAY_PUSH(cluster, parts[i]);
    }
    order_and_compose(cluster, form);
    return start;
}

/* The end of the ASCII from `start` on, short of a last character that a mark might join. */
static int64_t skip_ascii(Span text, int64_t start)
{
    int64_t end = start;
    while (end < text.size && (uint8_t)text.bytes[end] < 0x80)
        end++;
    return end < text.size ? MAX(end - 1, start) : end;
}

/* The size of the whole characters with which both start. */
static int64_t shared_size(Span a, Span b)
{
    int64_t size = 0;
    for (int64_t in_a = 0, in_b = 0; size < MIN(a.size, b.size); size = in_a)
        if (span_next_character(a, &in_a) != span_next_character(b, &in_b))
            break;
    return size;
}

/* Moves the offsets to their places in `out`, and stops early once that is past `limit`. */
static void append_normal_form(SpanBuffer *out, Piece piece, NormalForm form, int64_t limit)
{
    AUTO_FREE Characters cluster = {0};
    for (int64_t start = 0, end; start < piece.text.size && out->count <= limit; start = end) {
        int64_t place = out->count, ascii_end = skip_ascii(piece.text, start);
        span_append(out, span_slice(piece.text, start, ascii_end));
        end = read_cluster(piece.text, ascii_end, form, &cluster);
        for (int64_t i = 0; i < cluster.count; i++)
            span_append_character(out, cluster.items[i]);
        if (piece.offsets.count > 0) { /* those from the first change on all go to that */
            int64_t kept = shared_size(span_slice(piece.text, start, end),
                                       span_slice(SPAN_OF_BUFFER(*out), place, out->count));
            offsets_move(&piece.offsets, start + kept, start, place);
            offsets_settle(&piece.offsets, end, place + kept);
        }
    }
}

/* ---- Reading and running ---- */

struct NormalizerStep {
    enum { STEP_NORMAL_FORM, STEP_PREPEND, STEP_REPLACE, STEP_EACH_CHARACTER } kind;
    CharacterRule *rule;
    NormalForm form;
    Pattern *pattern;
    SpanBuffer content; /* what is prepended, or put in a match's place */
};

static void add_rule_if(Normalizer *normalizer, bool wanted, CharacterRule *rule)
{
    if (wanted)
        ARRAY_PUSH(normalizer, (NormalizerStep){STEP_EACH_CHARACTER, rule});
}

static Status read_bert(Normalizer *normalizer, const json_t *part)
{
    bool clean = true, ideographs = true, lowercase = true;
    TRY(part_flag(part, "clean_text", &clean));
    TRY(part_flag(part, "handle_chinese_chars", &ideographs));
    TRY(part_flag(part, "lowercase", &lowercase));
    bool strip_accents = lowercase;
    TRY(part_flag(part, "strip_accents", &strip_accents));
    add_rule_if(normalizer, clean, bert_clean);
    add_rule_if(normalizer, ideographs, bert_space_ideograph);
    if (strip_accents)
        ARRAY_PUSH(normalizer, (NormalizerStep){STEP_NORMAL_FORM, .form = FORM_NFD});
    add_rule_if(normalizer, strip_accents, bert_drop_accent);
    add_rule_if(normalizer, lowercase, bert_lower);
    return STATUS_OK;
}

static Status read_step(void *target, const json_t *part)
{
    static const char *const forms[FORM_COUNT] = {
        [FORM_NFC] = "NFC", [FORM_NFD] = "NFD", [FORM_NFKC] = "NFKC", [FORM_NFKD] = "NFKD"};
    Normalizer *normalizer = target;
    for (NormalForm form = 0; form < FORM_COUNT; form++) {
        if (part_is(part, forms[form])) {
            ARRAY_PUSH(normalizer, (NormalizerStep){STEP_NORMAL_FORM, .form = form});
            return STATUS_OK;
        }
    }
    if (part_is(part, "BertNormalizer"))
        return read_bert(normalizer, part);
    NormalizerStep step = {0};
    Span content;
    if (part_is(part, "Prepend")) {
        step.kind = STEP_PREPEND;
        TRY(part_text(part, "prepend", &content));
    } else if (part_is(part, "Replace")) {
        step.kind = STEP_REPLACE;
        TRY(part_text(part, "content", &content));
        TRY(pattern_read(part, &step.pattern));
    } else {
        return part_refuse(part, "normalizer");
    }
    span_append(&step.content, content);
    ARRAY_PUSH(normalizer, step);
    return STATUS_OK;
}

Status normalizer_read(Normalizer *normalizer, const json_t *part)
{
    return part_read_each(part, "normalizers", read_step, normalizer);
}

void normalizer_free(Normalizer *normalizer)
{
    for (int64_t i = 0; i < normalizer->count; i++) {
        pattern_free(normalizer->items[i].pattern);
        free(normalizer->items[i].content.items);
    }
    free(normalizer->items);
}

static Status check_growth(const SpanBuffer *out, int64_t limit)
{
    if (out->count > limit)
        return FAIL(
            "the normalizer in tokenizer.json makes a text more than %d times as long; " REMEDY_DAMAGED,
            MAX_GROWTH);
    return STATUS_OK;
}

typedef struct {
    Piece piece;
    Span content;
    SpanBuffer *out;
    int64_t limit;
} Replacement;

static Status replace_segment(void *context, Span segment, bool is_match)
{
    Replacement *replacement = context;
    Piece *piece = &replacement->piece;
    int64_t start = segment.bytes - piece->text.bytes, end = start + segment.size;
    if (is_match) /* what an empty one puts before the text counts as part of the first character */
        offsets_settle(&piece->offsets, MAX(end, 1), replacement->out->count);
    else
        offsets_move(&piece->offsets, end, start, replacement->out->count);
    span_append(replacement->out, is_match ? replacement->content : segment);
    return check_growth(replacement->out, replacement->limit);
}

static Status run_step(const NormalizerStep *step, Piece piece, int64_t limit, SpanBuffer *out)
{
    Span content = SPAN_OF_BUFFER(step->content);
    Offsets at_end = piece.offsets;
    piece.offsets = offsets_take(&at_end, piece.text.size);
    switch (step->kind) {
    case STEP_NORMAL_FORM:
        append_normal_form(out, piece, step->form, limit);
        break;
    case STEP_PREPEND:
        span_append(out, content);
        span_append(out, piece.text);
        offsets_prepend(piece.offsets, content.size);
        break;
    case STEP_EACH_CHARACTER:
        for (int64_t at = 0; at < piece.text.size;) {
            int32_t character = span_next_character(piece.text, &at);
            offsets_settle(&piece.offsets, at, out->count);
            step->rule(out, character);
        }
        break;
    case STEP_REPLACE:
        TRY(pattern_visit(step->pattern, piece.text, replace_segment,
                          &(Replacement){piece, content, out, limit}));
    }
    offsets_settle(&at_end, ALL_OFFSETS, out->count);
    return check_growth(out, limit);
}

Status normalizer_run(const Normalizer *normalizer, Piece *piece, SpanBuffer *storage)
{
    int64_t limit = MAX_GROWTH * (piece->text.size + 1);
    for (int64_t i = 0; i < normalizer->count && piece->text.size > 0; i++) {
        SpanBuffer result = {0};
        ARRAY_RESERVE(&result, piece->text.size);
        Status status = run_step(&normalizer->items[i], *piece, limit, &result);
        free(storage->items);
        *storage = result;
        piece->text = SPAN_OF_BUFFER(result);
        TRY(status);
    }
    return STATUS_OK;
}
