/* The encodings of integers, which levels, dictionary indices and lengths use too. */
#include "data/formats/parquet/parquet.h"

void bits_start(BitReader *bits, Stretch bytes)
{
    cursor_start(&bits->in, bytes);
    bits->used = 0;
}

/* The lowest bit comes first. */
uint64_t bits_next(BitReader *bits, int width)
{
    uint64_t value = 0;
    for (int done = 0, step; done < width; done += step) {
        if (bits->used == 0)
            bits->byte = (uint8_t)cursor_little_endian(&bits->in, 1);
        step = MIN(width - done, 8 - bits->used);
        value |= (uint64_t)(bits->byte >> bits->used) << done;
        bits->used = (uint8_t)((bits->used + step) % 8);
    }
    return width < 64 ? value & (((uint64_t)1 << width) - 1) : value;
}

void runs_start(RunDecoder *runs, Stretch bytes, int width)
{
    bits_start(&runs->bits, bytes);
    runs->bits.in.failed = width > 32;
    runs->width = MIN(width, 32);
    runs->left = 0;
}

uint64_t runs_next(RunDecoder *runs)
{
    Cursor *in = &runs->bits.in;
    if (runs->width == 0)
        return 0;
    while (runs->left == 0 && !in->failed) {
        uint64_t head = cursor_varint(in);
        runs->is_packed = head & 1;
        runs->left = (head >> 1) * (runs->is_packed ? 8 : 1);
        if (!runs->is_packed)
            runs->value = cursor_little_endian(in, (runs->width + 7) / 8);
    }
    runs->left--;
    return runs->is_packed ? bits_next(&runs->bits, runs->width) : runs->value;
}

static void read_delta_header(DeltaDecoder *deltas, Stretch bytes)
{
    Cursor *in = &deltas->bits.in;
    bits_start(&deltas->bits, bytes);
    uint64_t block_values = cursor_varint(in), miniblocks = cursor_varint(in);
    in->failed |= miniblocks < 1 || miniblocks > MINIBLOCK_LIMIT || block_values < 1 ||
                  block_values > INT32_MAX || block_values % (8 * miniblocks) != 0;
    deltas->miniblocks = deltas->next_miniblock = in->failed ? 1 : miniblocks;
    deltas->miniblock_values = block_values / deltas->miniblocks;
    deltas->left = cursor_varint(in);
    deltas->value = cursor_zigzag(in);
    deltas->left_in_miniblock = 0;
    deltas->has_begun = false;
}

static void start_miniblock(DeltaDecoder *deltas)
{
    Cursor *in = &deltas->bits.in;
    if (deltas->next_miniblock == deltas->miniblocks) {
        deltas->min_delta = cursor_zigzag(in);
        Span widths = cursor_take(in, (int64_t)deltas->miniblocks);
        memcpy(deltas->widths, widths.bytes, widths.size);
        deltas->next_miniblock = 0;
    }
    uint8_t width = deltas->widths[deltas->next_miniblock++];
    in->failed |= width > 64;
    deltas->width = MIN(width, 64);
    deltas->left_in_miniblock = deltas->miniblock_values;
}

Stretch deltas_start(DeltaDecoder *deltas, Stretch bytes)
{
    Cursor *in = &deltas->bits.in;
    read_delta_header(deltas, bytes);
    for (uint64_t passed = 1; passed < deltas->left && !in->failed; passed += deltas->miniblock_values) {
        start_miniblock(deltas);
        cursor_skip(in, (int64_t)(deltas->miniblock_values / 8 * deltas->width));
    }
    Stretch after = in->failed ? (Stretch){0} : in->rest;
    read_delta_header(deltas, bytes);
    return after;
}

uint64_t deltas_next(DeltaDecoder *deltas)
{
    deltas->bits.in.failed |= deltas->left-- == 0;
    if (deltas->has_begun) {
        if (deltas->left_in_miniblock == 0)
            start_miniblock(deltas);
        deltas->left_in_miniblock--;
        deltas->value += deltas->min_delta + bits_next(&deltas->bits, deltas->width);
    }
    deltas->has_begun = true;
    return deltas->value;
}
