/* A tokenizer treats the ends of its input specially: it may put a space before it, and a word or a run of
 * spaces that is cut splits differently. So pieces overlap, and are joined where neither end has an effect:
 *
 *     piece    ==========================~~
 *     overlap                 ~~=========~~      ~ ids that an end has changed
 *     next                    ~~==========================
 *                                   ^ the seam
 *
 * Searching one piece for the other's ids would go wrong in text that repeats. The overlap is therefore
 * encoded alone too: it ends where one piece ends and starts where the next starts, which lines them up. */
#include "data/tokenizer/text_pieces.h"

#include <utf8proc.h>

#define PIECE_BYTES (60 * KIB)
#define OVERLAP_BYTES (2 * KIB)
#define AGREEING_IDS 16 /* the fewest that all three must share around a seam */
#define NO_SEAM (-1)

static Status encode(TextPieces *pieces, int64_t start, int64_t end, TokenIds *ids)
{
    ids->count = 0;
    return tokenizer_encode(pieces->tokenizer, pieces->text.items + start, end - start, ids);
}

/* Hands over the current piece's ids up to `end`. */
static void give(TextPieces *pieces, int64_t end, TokenIds *ids)
{
    for (; pieces->given < end; pieces->given++)
        ARRAY_PUSH(ids, pieces->piece.items[pieces->given]);
}

/* Only separators (Zs, Zl, Zp) and controls (Cc), which are neighbours in utf8proc's list. */
static bool is_blank(const char *text, int64_t size)
{
    for (int64_t at = 0; at < size;) {
        int32_t character;
        at += utf8proc_iterate((const uint8_t *)text + at, size - at, &character);
        utf8proc_category_t category = utf8proc_category(character);
        if (category < UTF8PROC_CATEGORY_ZS || category > UTF8PROC_CATEGORY_CC)
            return false;
    }
    return true;
}

/* The seam as an index into the overlap's ids, which is also one into the next piece's. */
static int64_t find_seam(const TextPieces *pieces)
{
    const TokenIds *piece = &pieces->piece, *overlap = &pieces->overlap, *next = &pieces->next;
    int64_t shift = piece->count - overlap->count, first = overlap->count, end = 0;
    while (first > 0 && first + shift > pieces->given &&
           overlap->items[first - 1] == piece->items[first - 1 + shift])
        first--;
    while (end < MIN(overlap->count, next->count) && overlap->items[end] == next->items[end])
        end++;
    return end - first >= AGREEING_IDS ? (first + end) / 2 : NO_SEAM;
}

/* Tries to join the current piece, which ends at byte `end`, to the text read since. */
static Status move_to_next_piece(TextPieces *pieces, int64_t end, TokenIds *ids, bool *moved)
{
    int64_t start = end - OVERLAP_BYTES;
    while (start > 0 && (pieces->text.items[start] & 0xc0) == 0x80)
        start--;
    /* How a run of spaces ends can change how it begins, so it must not begin before the overlap. */
    if (start <= 0 || is_blank(pieces->text.items + start, end - start))
        return STATUS_OK;
    TRY(encode(pieces, start, end, &pieces->overlap));
    TRY(encode(pieces, start, pieces->text.count, &pieces->next));
    int64_t seam = find_seam(pieces);
    if (seam == NO_SEAM)
        return STATUS_OK;

    give(pieces, pieces->piece.count - pieces->overlap.count + seam, ids);
    TokenIds spare = pieces->piece;
    pieces->piece = pieces->next;
    pieces->next = spare;
    pieces->given = seam;
    pieces->text.count -= start;
    memmove(pieces->text.items, pieces->text.items + start, pieces->text.count);
    *moved = true;
    return STATUS_OK;
}

static Status end_piece(TextPieces *pieces, TokenIds *ids)
{
    bool moved = false;
    TRY(move_to_next_piece(pieces, pieces->end, ids, &moved));
    pieces->end = pieces->text.count;
    if (!moved && pieces->text.count > UNBROKEN_TEXT_LIMIT)
        return FAIL(
            "the text before this point is one unbroken run, past the limit of %lld KiB; remove the run "
            "or break it into lines",
            (long long)(UNBROKEN_TEXT_LIMIT / KIB));
    return moved ? STATUS_OK : encode(pieces, 0, pieces->text.count, &pieces->piece);
}

Status text_pieces_add(TextPieces *pieces, Span more, TokenIds *ids)
{
    span_append(&pieces->text, more);
    /* It waits in proportion to what is held, so that pieces which fail to join cost linear time in all. */
    if (pieces->text.count - pieces->end >= (more.size ? MAX(PIECE_BYTES, pieces->end / 2) : 1))
        TRY(end_piece(pieces, ids));
    if (more.size == 0)
        give(pieces, pieces->piece.count, ids);
    return STATUS_OK;
}

void text_pieces_release(TextPieces *pieces)
{
    free(pieces->text.items);
    free(pieces->piece.items);
    free(pieces->overlap.items);
    free(pieces->next.items);
}
