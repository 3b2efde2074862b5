/* The gated delta rule a chunk at a time, after Yang, Kautz and Hatamizadeh (2024). Take one value head's
 * chunk, with Q and K normalised and the state S before it. Let b, f and e scale each token's row by its
 * beta, from_start and to_end, let c be the whole chunk's decay, and let D[i, j] be the decay from token j to
 * i, or 0 if j > i. With * for the product of elements,
 *
 *     T = (I + b D * K K^T below the diagonal)^-1     P = D * Q K^T
 *     U = T R, where R = b (V - f K S)                S' = c S + K^T e U      Y = f Q S + P U
 *     dR = T^T (P^T dY + e K dS')                     dS = c dS' + Q^T f dY - K^T f b dR
 *
 * leaving out Y's factor. Only U and S, and dR and dS, need the chunks in order, and each of their columns is
 * on its own. The rest has a block for each chunk and head. Columns of values are taken a SLICE at a time. */
#pragma once

#include "kernels/cuda/delta_rule_tiles.cuh"
#include "kernels/cuda/spans.cuh"

#include "kernels/common/delta_gates.h"

enum { SLICE = 32 };

template <Dtype F> using KeyRows = Shared<F, CHUNK<F>, MAX_KEY_SIZE>;
template <Dtype F> using ValueRows = Shared<F, CHUNK<F>, SLICE>;
template <Dtype F> using StateSlice = Shared<F, MAX_KEY_SIZE, SLICE>;
template <Dtype F> using TokenPairs = Shared<F, CHUNK<F>, CHUNK<F>>;
template <Dtype F> using ExactPairs = Shared<DTYPE_F32, CHUNK<F>, CHUNK<F>>;

struct DeltaOperands {
    View q, k, v, y, gates, log_rate, step_bias;
};

struct Delta {
    DeltaRuleAttrs heads;
    float scale;          /* Y's factor */
    const int32_t *spans; /* CachedSpans, with a state */
    int sequences, span_cols;
    View state;
    DeltaOperands values, gradients;
    DeltaSpace space;
    int member; /* of each key head's value heads, the one that delta_gradients() takes */
};

/* All but dV, once both walks have run. */
void start_delta_gradients(const Launch &launch, const Delta &d);

struct Gates {
    float beta;
    Tangent log_decay;
};

DEVICE Gates gates_of(const Delta &d, int token, int head)
{
    const DeltaOperands &in = d.values;
    return {delta_beta(load_one(in.gates, token, head)).value,
            delta_log_decay(load_one(in.gates, token, d.heads.value_heads + head),
                            load_one(in.log_rate, 0, head), load_one(in.step_bias, 0, head))};
}

struct Chunk {
    int head;       /* of the values */
    int start, end; /* of the sequence */
    int first, rows;
    int sequence; /* its number matters only with a state */
};

template <Dtype F> DEVICE Chunk chunk_from(int head, int sequence, int start, int end, int first)
{
    return {head, start, end, first, min(end - first, CHUNK<F>), sequence};
}

/* A block has nothing to do unless this has rows. */
template <Dtype F> DEVICE Chunk own_chunk(const Delta &d, int head)
{
    SpanSlot span = span_slot(d.spans, d.span_cols, d.sequences, (int)blockIdx.x, CHUNK<F>);
    return chunk_from<F>(head, span.sequence, span.start, span.start + span.length, span.start + span.first);
}

/* Starts a block for each chunk and each of `heads`. */
template <Dtype F, class Memory>
static void start_on_chunks(const Launch &launch, void (*kernel)(Delta), int heads, const Delta &d)
{
    static_assert(sizeof(Memory) <= 64 * KIB);
    dim3 blocks((unsigned)slot_count(d.values.q.rows, d.sequences, CHUNK<F>), heads);
    start_tiles(launch, kernel, blocks, BLOCK<F>, sizeof(Memory), d);
}

/* The instance of a function template for x's dtype. */
#define IN_DTYPE(d, function)                                                                                \
    ((d).values.q.dtype == DTYPE_BF16  ? function<DTYPE_BF16>                                                \
     : (d).values.q.dtype == DTYPE_F16 ? function<DTYPE_F16>                                                 \
                                       : function<DTYPE_F32>)

template <Dtype F> DEVICE View part_of(View view, int64_t row, int rows, int col, int cols)
{
    view.dtype = F; /* for the compiler to know */
    return {address_of(view, row, col), F, false, rows, cols, view.stride};
}

template <Dtype F> DEVICE View key_rows(const Delta &d, const View &view, const Chunk &c)
{
    int head = c.head / (d.heads.value_heads / d.heads.key_heads);
    return part_of<F>(view, c.first, c.rows, head * d.heads.key_size, d.heads.key_size);
}

DEVICE int slice_cols(const Delta &d, int col)
{
    return min(d.heads.value_size - col, (int)SLICE);
}

/* The head's slice from `col` on. */
template <Dtype F> DEVICE View value_rows(const Delta &d, const View &view, const Chunk &c, int col)
{
    return part_of<F>(view, c.first, c.rows, c.head * d.heads.value_size + col, slice_cols(d, col));
}

template <Dtype F> DEVICE View inverse_of(const Delta &d, const Chunk &c)
{
    return part_of<F>(d.space.inverses, c.first, c.rows, c.head * CHUNK<F>, CHUNK<F>);
}

enum Side { BEFORE, AFTER };

/* S or dS, on one side of a chunk. It has no rows where none is kept, and so reads as zeros. */
template <Dtype F>
DEVICE View state_at(const Delta &d, const View &states, const Chunk &c, Side side, int col)
{
    int token = side == BEFORE ? c.first : c.first + c.rows, size = d.heads.key_size;
    bool generates = view_exists(d.state), kept = token < c.end && (token > c.start || generates);
    int64_t place = kept ? token / CHUNK<F> + (generates ? c.sequence : 0) : 0;
    return part_of<F>(states, place * size, kept ? size : 0, c.head * d.heads.value_size + col,
                      slice_cols(d, col));
}

DEVICE TokenNote *notes_of(const Delta &d, const Chunk &c)
{
    return (TokenNote *)d.space.notes.data + c.head * d.values.q.rows + c.first;
}

/* A row past the chunk's end, where all else is zeros, repeats the last. */
DEVICE TokenNote own_note(const Delta &d, const Chunk &c)
{
    return notes_of(d, c)[min((int)threadIdx.x, c.rows - 1)];
}

template <int COUNT> DEVICE void put(TokenNote (&notes)[COUNT], const TokenNote &own)
{
    if (threadIdx.x < COUNT)
        notes[threadIdx.x] = own;
}

/* D[i, j] */
DEVICE float decay_between(const TokenNote *notes, int i, int j)
{
    return j > i ? 0 : exponential((notes[i].coarse - notes[j].coarse) + (notes[i].fine - notes[j].fine));
}

DEVICE float row_dot(const Pack &a, const Pack &b)
{
    return warp_reduce(dot(a, b), Sum(), MAX_KEY_SIZE / PACK);
}

template <Dtype F> DEVICE void put_normalised(KeyRows<F> &tile, const Packs<F, CHUNK<F>, MAX_KEY_SIZE> &packs)
{
    put_scaled(tile, packs, [](int, const Pack &pack) { return delta_inverse_norm(row_dot(pack, pack)); });
}

/* It ends with a barrier. */
template <Dtype F>
DEVICE void load_chunk(KeyRows<F> &q, KeyRows<F> &k, TokenNote (&notes)[CHUNK<F>], const Delta &d,
                       const Chunk &c)
{
    Packs<F, CHUNK<F>, MAX_KEY_SIZE> queries, keys;
    fetch(queries, key_rows<F>(d, d.values.q, c));
    fetch(keys, key_rows<F>(d, d.values.k, c));
    put(notes, own_note(d, c));
    put_normalised<F>(q, queries);
    put_normalised<F>(k, keys);
    __syncthreads();
}

/* Everything is linear in V and S, and in dY. So that no factor leaves fp16's range, each is counted in a
 * unit of its own: the power of two at or below the head's largest magnitude. */
enum Measured { OF_VALUES, OF_GRADIENTS };

template <Dtype F> DEVICE float unit_of(const Delta &d, Measured what, int head)
{
    if (F != DTYPE_F16)
        return 1;
    const View &measures = d.space.measures;
    const float *parts = (const float *)measures.data + (what * d.heads.value_heads + head) * measures.cols;
    float largest = warp_reduce(lane_index() < measures.cols ? parts[lane_index()] : 0, Max());
    return float_from_bits(float_bits(fmaxf(largest, 0x1p-24f)) & 0x7f800000u);
}

template <Dtype F>
DEVICE void put_in_unit(ValueRows<F> &tile, const Packs<F, CHUNK<F>, SLICE> &packs, float unit)
{
    put_scaled(tile, packs, [&](int, const Pack &) { return 1 / unit; });
}
