/* Every pre-tokenizer is made of four kinds of step. A piece goes through all of them before the next is
 * cut, so no list of words is ever held. */
#include "data/tokenizer/pipeline.h"

#include "data/tokenizer/unicode.h"

/* What a split does with its matches. */
typedef enum { ISOLATED, REMOVED, CONTIGUOUS, MERGED_WITH_PREVIOUS, MERGED_WITH_NEXT } Behavior;

typedef enum { STEP_SPLIT, STEP_MARK_SPACES, STEP_PREPEND_MARK, STEP_SPELL_BYTES } StepKind;

struct PreTokenizerStep {
    StepKind kind;
    Pattern *pattern;
    Behavior behavior;
    bool invert; /* whether the gaps count as the matches */
    SpanBuffer mark;
    bool only_opening; /* whether only the piece that opens the text gets the mark */
};

/* ---- Reading ---- */

static void add_mark_step(PreTokenizer *steps, StepKind kind, Span mark, bool only_opening)
{
    PreTokenizerStep step = {kind, .only_opening = only_opening};
    span_append(&step.mark, mark);
    ARRAY_PUSH(steps, step);
}

static Status add_regex_split(PreTokenizer *steps, const char *regex, Behavior behavior)
{
    PreTokenizerStep step = {STEP_SPLIT, .behavior = behavior};
    TRY(pattern_from_linear_regex(span_of(regex), &step.pattern));
    ARRAY_PUSH(steps, step);
    return STATUS_OK;
}

static Status add_bert_splits(PreTokenizer *steps)
{
    TRY(add_regex_split(steps, "\\s+", REMOVED));
    AUTO_FREE SpanBuffer punctuation = {0};
    ARRAY_PUSH(&punctuation, '[');
    unicode_spell_set(&punctuation, SET_BERT_PUNCTUATION);
    span_append_format(&punctuation, "]");
    return add_regex_split(steps, punctuation.items, ISOLATED);
}

static Status read_split(PreTokenizer *steps, const json_t *part)
{
    static const char *const behaviors[] = {[ISOLATED] = "Isolated",
                                            [REMOVED] = "Removed",
                                            [CONTIGUOUS] = "Contiguous",
                                            [MERGED_WITH_PREVIOUS] = "MergedWithPrevious",
                                            [MERGED_WITH_NEXT] = "MergedWithNext"};
    int behavior = ISOLATED;
    TRY(part_choice(part, "behavior", behaviors, COUNT_OF(behaviors), &behavior));
    PreTokenizerStep step = {STEP_SPLIT, .behavior = behavior};
    TRY(part_flag(part, "invert", &step.invert));
    TRY(pattern_read(part, &step.pattern));
    ARRAY_PUSH(steps, step);
    return STATUS_OK;
}

static Status read_digits(PreTokenizer *steps, const json_t *part)
{
    bool individual = false;
    TRY(part_flag(part, "individual_digits", &individual));
    return add_regex_split(steps, "\\p{N}", individual ? ISOLATED : CONTIGUOUS);
}

static Status read_byte_level(PreTokenizer *steps, const json_t *part)
{
    bool add_prefix_space = true, use_regex = true;
    TRY(part_flag(part, "add_prefix_space", &add_prefix_space));
    TRY(part_flag(part, "use_regex", &use_regex));
    if (add_prefix_space)
        add_mark_step(steps, STEP_PREPEND_MARK, span_of(" "), false);
    if (use_regex)
        TRY(add_regex_split(steps, GPT2_WORDS, ISOLATED));
    ARRAY_PUSH(steps, (PreTokenizerStep){STEP_SPELL_BYTES});
    return STATUS_OK;
}

static Status read_metaspace(PreTokenizer *steps, const json_t *part)
{
    Metaspace metaspace;
    TRY(metaspace_read(&metaspace, part));
    add_mark_step(steps, STEP_MARK_SPACES, metaspace.mark, false);
    if (metaspace.scheme != PREPEND_NEVER)
        add_mark_step(steps, STEP_PREPEND_MARK, metaspace.mark, metaspace.scheme == PREPEND_FIRST);
    if (metaspace.split)
        ARRAY_PUSH(steps,
                   (PreTokenizerStep){STEP_SPLIT, pattern_from_string(metaspace.mark), MERGED_WITH_NEXT});
    return STATUS_OK;
}

static Status read_part(void *target, const json_t *part)
{
    PreTokenizer *steps = target;
    if (part_is(part, "Split"))
        return read_split(steps, part);
    if (part_is(part, "Digits"))
        return read_digits(steps, part);
    if (part_is(part, "ByteLevel"))
        return read_byte_level(steps, part);
    if (part_is(part, "Metaspace"))
        return read_metaspace(steps, part);
    if (part_is(part, "BertPreTokenizer"))
        return add_bert_splits(steps);
    return part_refuse(part, "pre_tokenizer");
}

Status pre_tokenizer_read(PreTokenizer *pre_tokenizer, const json_t *part)
{
    TRY(part_read_each(part, "pretokenizers", read_part, pre_tokenizer));
    int respellings = 0;
    for (int64_t i = 0; i < pre_tokenizer->count; i++) {
        StepKind kind = pre_tokenizer->items[i].kind;
        respellings += kind == STEP_MARK_SPACES || kind == STEP_SPELL_BYTES;
    }
    if (respellings > MAX_RESPELLING_PARTS)
        return FAIL("the pre_tokenizer has more than %d ByteLevel and Metaspace parts; " REMEDY_DAMAGED,
                    MAX_RESPELLING_PARTS);
    return STATUS_OK;
}

void pre_tokenizer_free(PreTokenizer *pre_tokenizer)
{
    for (int64_t i = 0; i < pre_tokenizer->count; i++) {
        pattern_free(pre_tokenizer->items[i].pattern);
        free(pre_tokenizer->items[i].mark.items);
    }
    free(pre_tokenizer->items);
}

/* ---- Running ---- */

typedef struct {
    const PreTokenizer *steps;
    SpanBuffer *rewritten; /* [steps]: where a step keeps the piece that it has rewritten */
    WordVisitor *visit;
    void *context;
} Run;

static Status run_from(const Run *run, int64_t step_index, Piece piece);

/* A split under way. Segments join `pending` until one starts the next piece. */
typedef struct {
    const Run *run;
    int64_t step_index;
    Piece whole;
    Span pending;
    bool after_match;
} Split;

static bool joins_previous(Behavior behavior, bool after_match, bool is_match)
{
    return (behavior == CONTIGUOUS && is_match == after_match) ||
           (behavior == MERGED_WITH_PREVIOUS && is_match && !after_match) ||
           (behavior == MERGED_WITH_NEXT && after_match && !is_match);
}

static Status pass_on_pending(Split *split)
{
    if (split->pending.size == 0)
        return STATUS_OK;
    return run_from(split->run, split->step_index + 1, piece_take(&split->whole, split->pending));
}

static Status split_segment(void *context, Span segment, bool is_match)
{
    Split *split = context;
    const PreTokenizerStep *step = &split->run->steps->items[split->step_index];
    is_match = is_match != step->invert;
    if (joins_previous(step->behavior, split->after_match, is_match)) {
        split->pending.size += segment.size;
    } else {
        TRY(pass_on_pending(split));
        split->pending = is_match && step->behavior == REMOVED ? span_slice(segment, 0, 0) : segment;
    }
    split->after_match = is_match;
    return STATUS_OK;
}

static void mark_spaces(Piece piece, Span mark, SpanBuffer *out)
{
    for (int64_t start = 0, end; start < piece.text.size; start = end + 1) {
        const char *space = memchr(piece.text.bytes + start, ' ', piece.text.size - start);
        end = space ? space - piece.text.bytes : piece.text.size;
        offsets_move(&piece.offsets, end + 1, start, out->count);
        span_append(out, span_slice(piece.text, start, end));
        if (space)
            span_append(out, mark);
    }
}

static void spell_bytes(Piece piece, SpanBuffer *out)
{
    ARRAY_RESERVE(out, 2 * piece.text.size);
    char *spelled = out->items;
    int64_t size = 0;
    for (int64_t i = 0; i < piece.text.size; i++) {
        offsets_settle(&piece.offsets, i + 1, size);
        int32_t character = byte_alphabet_character((uint8_t)piece.text.bytes[i]);
        if (character >= 0x80)
            spelled[size++] = (char)(0xc0 | character >> 6);
        spelled[size++] = (char)(character >= 0x80 ? 0x80 | (character & 0x3f) : character);
    }
    out->count = size;
}

static Span rewrite(const PreTokenizerStep *step, Piece piece, SpanBuffer *out)
{
    Span mark = SPAN_OF_BUFFER(step->mark);
    out->count = 0;
    if (step->kind == STEP_MARK_SPACES) {
        mark_spaces(piece, mark, out);
    } else if (step->kind == STEP_PREPEND_MARK) {
        if (span_starts_with(piece.text, mark) || (step->only_opening && !piece.opens_text))
            return piece.text;
        span_append(out, mark);
        span_append(out, piece.text);
        offsets_prepend(piece.offsets, mark.size);
    } else {
        spell_bytes(piece, out);
    }
    return SPAN_OF_BUFFER(*out);
}

/* The piece is not empty, and its offsets lie inside it. */
static Status run_from(const Run *run, int64_t step_index, Piece piece)
{
    for (; step_index < run->steps->count; step_index++) {
        const PreTokenizerStep *step = &run->steps->items[step_index];
        if (step->kind != STEP_SPLIT) {
            piece.text = rewrite(step, piece, &run->rewritten[step_index]);
            continue;
        }
        Split split = {run, step_index, piece, span_slice(piece.text, 0, 0)};
        TRY(pattern_visit(step->pattern, piece.text, split_segment, &split));
        TRY(pass_on_pending(&split));
        Offsets left = split.whole.offsets;
        return left.count > 0 ? run->visit(run->context, (Piece){.offsets = left}) : STATUS_OK;
    }
    return run->visit(run->context, piece);
}

Status pre_tokenizer_run(const PreTokenizer *pre_tokenizer, Piece piece, WordVisitor *visit, void *context)
{
    Run run = {pre_tokenizer, host_zeroed(pre_tokenizer->count, sizeof *run.rewritten), visit, context};
    Status status = run_from(&run, 0, piece);
    for (int64_t i = 0; i < pre_tokenizer->count; i++)
        free(run.rewritten[i].items);
    free(run.rewritten);
    return status;
}
