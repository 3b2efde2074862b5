/* Each step turns a list of pieces into another, and the last list is joined. */
#include "data/tokenizer/pipeline.h"

#include <ctype.h>

typedef struct {
    SpanBuffer text;     /* end to end */
    ARRAY(int64_t) ends; /* of each piece */
} Pieces;

typedef void StepFunction(const DecoderStep *step, const Pieces *in, Pieces *out);

struct DecoderStep {
    StepFunction *run;
    SpanBuffer from, to;       /* what is replaced or stripped, and what replaces it */
    bool drops_in_first;       /* whether the first piece gets nothing in place of `from` */
    int64_t leading, trailing; /* how many are stripped at most */
};

static Span piece_at(const Pieces *pieces, int64_t index)
{
    return span_slice(SPAN_OF_BUFFER(pieces->text), index > 0 ? pieces->ends.items[index - 1] : 0,
                      pieces->ends.items[index]);
}

static void end_piece(Pieces *pieces)
{
    ARRAY_PUSH(&pieces->ends, pieces->text.count);
}

static void add_piece(Pieces *pieces, Span text)
{
    span_append(&pieces->text, text);
    end_piece(pieces);
}

static void pieces_free(Pieces *pieces)
{
    free(pieces->text.items);
    free(pieces->ends.items);
}

/* ---- The steps ---- */

/* Joins the pieces into one, with `to` between them. */
static void fuse(const DecoderStep *step, const Pieces *in, Pieces *out)
{
    for (int64_t i = 0; i < in->ends.count; i++) {
        span_append(&out->text, i > 0 ? SPAN_OF_BUFFER(step->to) : span_of(""));
        span_append(&out->text, piece_at(in, i));
    }
    add_piece(out, span_of(""));
}

static void replace(const DecoderStep *step, const Pieces *in, Pieces *out)
{
    for (int64_t i = 0; i < in->ends.count; i++) {
        Span to = i == 0 && step->drops_in_first ? span_of("") : SPAN_OF_BUFFER(step->to);
        span_append_replacing(&out->text, piece_at(in, i), SPAN_OF_BUFFER(step->from), to);
        end_piece(out);
    }
}

static void strip(const DecoderStep *step, const Pieces *in, Pieces *out)
{
    Span mark = SPAN_OF_BUFFER(step->from);
    for (int64_t i = 0; i < in->ends.count; i++) {
        Span piece = piece_at(in, i);
        for (int64_t n = 0; n < step->leading && span_starts_with(piece, mark); n++)
            piece = span_slice(piece, mark.size, piece.size);
        for (int64_t n = 0; n < step->trailing && span_ends_with(piece, mark); n++)
            piece.size -= mark.size;
        add_piece(out, piece);
    }
}

/* After the first, a piece loses its prefix `from`, or else starts a word and gains a space. */
static void join_word_pieces(const DecoderStep *step, const Pieces *in, Pieces *out)
{
    Span prefix = SPAN_OF_BUFFER(step->from);
    for (int64_t i = 0; i < in->ends.count; i++) {
        Span piece = piece_at(in, i);
        if (i > 0 && span_starts_with(piece, prefix))
            piece = span_slice(piece, prefix.size, piece.size);
        else if (i > 0)
            span_append(&out->text, span_of(" "));
        add_piece(out, piece);
    }
}

/* A piece with a character outside the byte alphabet, as an added token may be, stands for itself. */
static void append_spelled_bytes(SpanBuffer *bytes, Span piece)
{
    int64_t start = bytes->count;
    for (int64_t at = 0; at < piece.size;) {
        int byte = byte_alphabet_byte(span_next_character(piece, &at));
        if (byte < 0) {
            bytes->count = start;
            span_append(bytes, piece);
            return;
        }
        ARRAY_PUSH(bytes, (char)byte);
    }
}

static void byte_level(const DecoderStep *step, const Pieces *in, Pieces *out)
{
    (void)step;
    AUTO_FREE SpanBuffer bytes = {0};
    for (int64_t i = 0; i < in->ends.count; i++)
        append_spelled_bytes(&bytes, piece_at(in, i));
    if (bytes.count > 0)
        span_append_repaired(&out->text, SPAN_OF_BUFFER(bytes));
    add_piece(out, span_of(""));
}

static bool is_byte_token(Span piece)
{
    return piece.size == span_of("<0xNN>").size && span_starts_with(piece, span_of("<0x")) &&
           isxdigit((uint8_t)piece.bytes[3]) && isxdigit((uint8_t)piece.bytes[4]) && piece.bytes[5] == '>';
}

/* A run of bytes is one piece if it is all valid, and one U+FFFD a byte if not. */
static void flush_byte_run(SpanBuffer *run, Pieces *out)
{
    if (span_valid_size(SPAN_OF_BUFFER(*run)) < run->count) {
        for (int64_t i = 0; i < run->count; i++)
            add_piece(out, span_of(REPLACEMENT_CHARACTER));
    } else if (run->count > 0) {
        add_piece(out, SPAN_OF_BUFFER(*run));
    }
    run->count = 0;
}

static void byte_fallback(const DecoderStep *step, const Pieces *in, Pieces *out)
{
    (void)step;
    AUTO_FREE SpanBuffer run = {0};
    for (int64_t i = 0; i < in->ends.count; i++) {
        Span piece = piece_at(in, i);
        if (is_byte_token(piece)) {
            ARRAY_PUSH(&run, (char)strtol(piece.bytes + 1, NULL, 16));
        } else {
            flush_byte_run(&run, out);
            add_piece(out, piece);
        }
    }
    flush_byte_run(&run, out);
}

/* ---- Reading and running ---- */

static Status add_step(Decoder *decoder, DecoderStep step, Span from, Span to)
{
    span_append(&step.from, from);
    span_append(&step.to, to);
    ARRAY_PUSH(decoder, step);
    return STATUS_OK;
}

static Status read_replace(Decoder *decoder, const json_t *part)
{
    Span from = span_of_json(json_member(json_member(part, "pattern"), "String")), to;
    if (from.size == 0)
        return FAIL("a Replace decoder whose pattern is not a String is not supported; " REMEDY_UNSUPPORTED);
    TRY(part_text(part, "content", &to));
    return add_step(decoder, (DecoderStep){replace}, from, to);
}

static Status read_metaspace(Decoder *decoder, const json_t *part)
{
    Metaspace metaspace;
    TRY(metaspace_read(&metaspace, part));
    DecoderStep step = {replace, .drops_in_first = metaspace.scheme != PREPEND_NEVER};
    return add_step(decoder, step, metaspace.mark, span_of(" "));
}

static Status read_strip(Decoder *decoder, const json_t *part)
{
    Span mark;
    TRY(part_character(part, "content", &mark));
    const json_t *start = json_member(part, "start"), *stop = json_member(part, "stop");
    if (!json_is_integer(start) || !json_is_integer(stop))
        return FAIL("a Strip decoder's \"start\" and \"stop\" must be whole numbers; " REMEDY_DAMAGED);
    DecoderStep step = {strip, .leading = json_integer_value(start), .trailing = json_integer_value(stop)};
    return add_step(decoder, step, mark, span_of(""));
}

static Status read_word_piece(Decoder *decoder, const json_t *part)
{
    static const char *const cleanups[][2] = {
        {" .", "."},   {" ?", "?"},           {" !", "!"},   {" ,", ","},     {" ' ", "'"},   {" n't", "n't"},
        {" 'm", "'m"}, {" do not", " don't"}, {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"}};
    Span prefix;
    bool cleanup = true;
    TRY(part_text(part, "prefix", &prefix));
    TRY(part_flag(part, "cleanup", &cleanup));
    TRY(add_step(decoder, (DecoderStep){join_word_pieces}, prefix, span_of("")));
    for (int i = 0; cleanup && i < COUNT_OF(cleanups); i++)
        TRY(add_step(decoder, (DecoderStep){replace}, span_of(cleanups[i][0]), span_of(cleanups[i][1])));
    return STATUS_OK;
}

static Status read_part(void *target, const json_t *part)
{
    Decoder *decoder = target;
    if (part_is(part, "Replace"))
        return read_replace(decoder, part);
    if (part_is(part, "Metaspace"))
        return read_metaspace(decoder, part);
    if (part_is(part, "Strip"))
        return read_strip(decoder, part);
    if (part_is(part, "WordPiece"))
        return read_word_piece(decoder, part);
    if (part_is(part, "Fuse"))
        ARRAY_PUSH(decoder, (DecoderStep){fuse});
    else if (part_is(part, "ByteLevel"))
        ARRAY_PUSH(decoder, (DecoderStep){byte_level});
    else if (part_is(part, "ByteFallback"))
        ARRAY_PUSH(decoder, (DecoderStep){byte_fallback});
    else
        return part_refuse(part, "decoder");
    return STATUS_OK;
}

Status decoder_read(Decoder *decoder, const json_t *part)
{
    if (!part) /* with no decoder, spaces go between the tokens */
        return add_step(decoder, (DecoderStep){fuse}, span_of(""), span_of(" "));
    TRY(part_read_each(part, "decoders", read_part, decoder));
    double growth = 1;
    for (int64_t i = 0; i < decoder->count; i++) {
        const DecoderStep *step = &decoder->items[i];
        if (step->run == replace && step->to.count > step->from.count)
            growth *= (double)step->to.count / (double)step->from.count;
    }
    if (growth > MAX_GROWTH)
        return FAIL("the decoder can make a text more than %d times as long; " REMEDY_DAMAGED, MAX_GROWTH);
    return STATUS_OK;
}

void decoder_free(Decoder *decoder)
{
    for (int64_t i = 0; i < decoder->count; i++) {
        free(decoder->items[i].from.items);
        free(decoder->items[i].to.items);
    }
    free(decoder->items);
}

char *decoder_run(const Decoder *decoder, const Span *tokens, int64_t count)
{
    Pieces pieces = {0};
    for (int64_t i = 0; i < count; i++)
        add_piece(&pieces, tokens[i]);
    for (int64_t i = 0; i < decoder->count; i++) {
        Pieces next = {0};
        decoder->items[i].run(&decoder->items[i], &pieces, &next);
        pieces_free(&pieces);
        pieces = next;
    }
    SpanBuffer text = {0};
    span_append_replacing(&text, SPAN_OF_BUFFER(pieces.text), ZERO_BYTE, span_of(REPLACEMENT_CHARACTER));
    span_append(&text, ZERO_BYTE);
    pieces_free(&pieces);
    return text.items;
}
