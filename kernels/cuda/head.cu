/* A head's chunks of targets, and OP_HEAD_PIECE, which is little more. */
#include "kernels/cuda/head.cuh"

/* Collects the targets' rows of x, and their random keys. */
static __global__ void collect_kernel(View chunk, uint64_t *chunk_keys, View x, const uint64_t *keys,
                                      const int32_t *rows)
{
    each_pack(chunk.rows, chunk.cols, [&](int64_t row, int64_t col) {
        store_pack(chunk, row, col, load_pack(x, rows[row], col));
        if (keys && col == 0)
            chunk_keys[row] = keys[rows[row]];
    });
}

static __global__ void scatter_kernel(View dx, View chunk, const int32_t *rows)
{
    each_pack(chunk.rows, chunk.cols, [&](int64_t row, int64_t col) {
        accumulate_pack(dx, rows[row], col, load_pack(chunk, row, col));
    });
}

/* Turns each logit into cap x tanh(logit / cap). */
static __global__ void cap_kernel(View logits, float cap, float inverse_cap)
{
    logits.dtype = DTYPE_F32; /* for the compiler to know */
    each_pack(logits.rows, logits.cols, [&](int64_t row, int64_t col) {
        Pack pack = load_pack(logits, row, col);
        EACH_IN_PACK (i)
            pack.v[i] = cap * tanh_at(pack.v[i] * inverse_cap).value;
        store_pack(logits, row, col, pack);
    });
}

/* The head's operands for `rows` targets, all in the workspace. */
static LinearOperands chunk_of(const Call &call, const HeadSpace &space, const View *d_part, int64_t rows,
                               bool backward)
{
    LinearOperands head = {&call.attrs->linear, rows};
    head.x = view_rows(space.x, 0, rows);
    head.y = view_rows(space.logits, 0, rows);
    head.low = view_rows(space.low, 0, rows);
    head.keys = view_rows(space.keys, 0, rows);
    head.dx = view_rows(space.dx, 0, rows);
    head.d_low = space.linear.d_low;
    if (backward) {
        head.dy = head.y;
        head.dy.dtype = head.x.dtype;
        head.dy.stride = head.y.stride * (head.x.dtype == DTYPE_F32 ? 1 : 2);
        head.dy.data = view_at(head.dy, 0, head.dy.stride - head.y.stride);
    }
    head.parts = head_part(&call, call.values);
    head.d_parts = d_part;
    head.part_count = 1;
    return head;
}

LinearOperands chunk_forward(const Launch &launch, const Call &call, const HeadSpace &space,
                             const View *d_part, int64_t first, bool backward)
{
    View rows = call.values[HEAD_LOSS_ROWS];
    LinearOperands head = chunk_of(call, space, d_part, MIN(space.x.rows, rows.rows - first), backward);
    start_on_packs(launch, head.x, collect_kernel, head.x, (uint64_t *)head.keys.data, call.values[X],
                   (const uint64_t *)call.values[HEAD_LOSS_KEYS].data,
                   (const int32_t *)view_at(rows, first, 0));
    linear_forward(launch, head, space.linear);
    if (float cap = call.attrs->linear.logit_cap; cap > 0)
        start_on_packs(launch, head.y, cap_kernel, head.y, cap, 1 / cap);
    return head;
}

void chunk_backward(const Launch &launch, const Call &call, const HeadSpace &space,
                    const LinearOperands &head, int64_t first)
{
    linear_backward(launch, head, space.linear);
    if (view_exists(head.dx))
        start_on_packs(launch, head.dx, scatter_kernel, call.gradients[X], head.dx,
                       (const int32_t *)view_at(call.values[HEAD_LOSS_ROWS], first, 0));
}

/* A piece's operands that have a row for each of a chunk's targets. */
struct PieceRows {
    const int32_t *ids;
    int32_t first_word;
    const float *earlier; /* optional */
    float *softmax;
    float *scores; /* backward, their gradient */
};

static PieceRows piece_rows(const Call &call, int64_t first)
{
    const View *v = call.values;
    return {(const int32_t *)view_at(v[HEAD_LOSS_IDS], first, 0), call.attrs->head_piece.first,
            (const float *)view_at(v[HEAD_PIECE_EARLIER], first, 0),
            (float *)view_at(v[HEAD_PIECE_SOFTMAX], first, 0),
            (float *)view_at(call.backward ? call.gradients[Y] : v[Y], first, 0)};
}

static __global__ void __launch_bounds__(MAX_THREADS) piece_softmax_kernel(PieceRows rows, View logits)
{
    __shared__ float shared[MAX_THREADS / WARP];
    View row = row_of_block(logits);
    int32_t target = rows.ids[blockIdx.x] - rows.first_word;
    bool here = target >= 0 && target < row.cols;
    float chosen = here ? load_one(logits, blockIdx.x, target) : 0.0f;
    Sweep sweep;
    Softmax softmax = measure_row(row, sweep, shared);
    bool hit = here && is_hit(logits, target, chosen, softmax.peak, shared);
    float own[SOFTMAX_COLS] = {softmax.peak, softmax.sum, chosen, hit ? 1.0f : 0.0f};
    int64_t t = blockIdx.x;
    if (threadIdx.x == 0)
        fold_piece(rows.scores + t * SCORE_COLS, rows.softmax + t * SOFTMAX_COLS,
                   rows.earlier ? rows.earlier + t * SOFTMAX_COLS : nullptr, own);
}

void cuda_head_piece(Launch &launch, const Call &call)
{
    each_chunk(launch, call, take_head_space(&launch.scratch, &call), false,
               [&](const LinearOperands &head, int64_t first) {
                   start_on_rows(launch, head.y, piece_softmax_kernel, piece_rows(call, first), head.y);
               });
}

template <bool CAPPED>
static __global__ void __launch_bounds__(MAX_THREADS)
    piece_gradient_kernel(PieceRows rows, View d_logits, View logits, float inverse_cap)
{
    View row = row_of_block(logits);
    int64_t t = blockIdx.x;
    const float *all = rows.softmax + t * SOFTMAX_COLS;
    Sweep sweep;
    sweep.load(row, Sweep::last(row));
    __syncthreads();
    write_gradient<CAPPED>(d_logits, row, sweep, {all[SOFTMAX_PEAK], all[SOFTMAX_SUM]},
                           rows.ids[t] - rows.first_word, rows.scores[t * SCORE_COLS + SCORE_LOSS], 0,
                           inverse_cap);
}

void cuda_head_piece_backward(Launch &launch, const Call &call)
{
    float cap = call.attrs->linear.logit_cap;
    each_chunk(launch, call, take_head_space(&launch.scratch, &call), true,
               [&](const LinearOperands &head, int64_t first) {
                   start_on_rows(launch, head.y,
                                 cap > 0 ? piece_gradient_kernel<true> : piece_gradient_kernel<false>,
                                 piece_rows(call, first), head.dy, head.y, cap > 0 ? 1 / cap : 0.0f);
               });
}
