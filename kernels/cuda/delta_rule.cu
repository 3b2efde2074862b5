/* The delta rule's launchers, and the kernels that make T and Y and that walk the chunks (delta_rule.cuh). */
#include "kernels/cuda/delta_rule.cuh"

DEVICE bool resumes(const Delta &d, int sequence)
{
    return view_exists(d.state) && ((const CachedSpan *)d.spans)[sequence].position > 0;
}

/* The head's columns from `col` on, of the state that generation keeps for a sequence. */
DEVICE View lasting_state(const Delta &d, int sequence, int head, int col)
{
    int64_t slot = ((const CachedSpan *)d.spans)[sequence].slot;
    return part_of<DTYPE_F32>(d.state, (slot * d.heads.value_heads + head) * d.heads.key_size,
                              d.heads.key_size, col, d.heads.value_size - col);
}

/* The grid is [parts, heads, Measured]. */
static __global__ void __launch_bounds__(PACK_THREADS) delta_measure(const __grid_constant__ Delta d)
{
    __shared__ float by_warp[PACK_THREADS / WARP];
    int head = (int)blockIdx.y, size = d.heads.value_size;
    float largest = 0;
    auto measure = [&](View view) {
        each_pack(view.rows, view.cols, [&](int64_t row, int64_t col) {
            Pack pack = load_pack(view, row, col);
            EACH_IN_PACK (i)
                largest = fmaxf(largest, fabsf(pack.v[i]));
        });
    };
    const View &all = blockIdx.z == OF_VALUES ? d.values.v : d.gradients.y;
    measure(part_of<DTYPE_F16>(all, 0, (int)all.rows, head * size, size));
    for (int sequence = 0; view_exists(d.state) && sequence < d.sequences; sequence++)
        if (resumes(d, sequence))
            measure(lasting_state(d, sequence, head, 0));
    largest = block_reduce(largest, Max(), by_warp);
    if (threadIdx.x == 0)
        store_one(d.space.measures, blockIdx.z * gridDim.y + head, blockIdx.x, largest);
}

template <Dtype F> struct InverseMemory {
    KeyRows<F> k;
    ExactPairs<F> lower;
    TokenNote notes[CHUNK<F>];
    float log_decays[CHUNK<F>];
};

/* The coarse parts are multiples of 2^-8 and the logs are cut off where a decay is 0 anyway, so their sums
 * are exact. */
template <int COUNT> DEVICE TokenNote make_note(const float (&log_decays)[COUNT], int token, float beta)
{
    float coarse = 0, fine = 0, later = 0;
    for (int i = 0; i < COUNT; i++) {
        float term = log_decays[i] < -128 ? -128 : log_decays[i], rounded = rintf(term * 256) / 256;
        coarse += i <= token ? rounded : 0;
        fine += i <= token ? term - rounded : 0;
        later += i <= token ? 0 : term;
    }
    return {beta, exponential(coarse + fine), exponential(later), coarse, fine};
}

/* A thread finds one column of (I + lower)^-1 in fp32, by forward substitution. */
template <int COUNT> DEVICE void invert(View to, const Shared<DTYPE_F32, COUNT, COUNT> &lower, int col)
{
    constexpr int TOGETHER = 8; /* rows whose sums overlap, with no branch or store between them */
    float column[COUNT];
    UNROLLED (band, COUNT / TOGETHER) {
        int top = band * TOGETHER;
        if (top >= (int)to.rows)
            return;
        UNROLLED (i, TOGETHER) {
            column[top + i] = top + i == col;
            UNROLLED (j, top + i)
                column[top + i] -= lower.at[top + i][j] * column[j];
        }
        UNROLLED (i, TOGETHER)
            if (top + i < (int)to.rows)
                store_one(to, top + i, col, column[top + i]);
    }
}

template <Dtype F>
static __global__ void __launch_bounds__(BLOCK<F>) delta_inverses(const __grid_constant__ Delta d)
{
    auto &m = *(InverseMemory<F> *)dynamic_shared();
    Chunk c = own_chunk<F>(d, (int)blockIdx.y);
    if (c.rows <= 0)
        return;
    Packs<F, CHUNK<F>, MAX_KEY_SIZE> keys;
    fetch(keys, key_rows<F>(d, d.values.k, c));
    int token = (int)threadIdx.x;
    Gates gates = token < c.rows ? gates_of(d, c.first + token, c.head) : Gates{};
    if (token < CHUNK<F>)
        m.log_decays[token] = gates.log_decay.value;
    put_normalised<F>(m.k, keys);
    __syncthreads();

    if (token < CHUNK<F>)
        m.notes[token] = make_note(m.log_decays, token, gates.beta);
    if (token < c.rows)
        notes_of(d, c)[token] = m.notes[token];
    Sums<F, CHUNK<F>, CHUNK<F>> lower = {c.rows, c.rows};
    add_product<AS_IS, TRANSPOSED>(lower, m.k, m.k, d.heads.key_size);
    __syncthreads();

    each_sum(lower, [&](int i, int row, int col) {
        lower[i] *= m.notes[row].beta * decay_between(m.notes, row, col);
    });
    put(m.lower, lower);
    __syncthreads();
    if (token < CHUNK<F>)
        invert(inverse_of<F>(d, c), m.lower, token);
}

template <Dtype F> struct ScoreMemory {
    KeyRows<F> q;
    TokenPairs<F> p;
    TokenNote notes[CHUNK<F>];
    union {
        KeyRows<F> k;
        struct {
            StateSlice<F> state;
            ValueRows<F> in, out;
        } slice;
    };
};

/* Fills all but the slice, which is free on return. */
template <Dtype F> DEVICE void load_scores(ScoreMemory<F> &m, const Delta &d, const Chunk &c)
{
    load_chunk<F>(m.q, m.k, m.notes, d, c);
    Sums<F, CHUNK<F>, CHUNK<F>> p = {c.rows, c.rows};
    add_product<AS_IS, TRANSPOSED>(p, m.q, m.k, d.heads.key_size);
    each_sum(p, [&](int i, int row, int col) { p[i] *= decay_between(m.notes, row, col); });
    put(m.p, p);
    __syncthreads();
}

template <Dtype F>
static __global__ void __launch_bounds__(BLOCK<F>) delta_outputs(const __grid_constant__ Delta d)
{
    auto &m = *(ScoreMemory<F> *)dynamic_shared();
    Chunk c = own_chunk<F>(d, (int)blockIdx.y);
    if (c.rows <= 0)
        return;
    float unit = unit_of<F>(d, OF_VALUES, c.head);
    load_scores(m, d, c);
    for (int col = 0; col < d.heads.value_size; col += SLICE) {
        Packs<F, MAX_KEY_SIZE, SLICE> state;
        Packs<F, CHUNK<F>, SLICE> u;
        fetch(state, state_at<F>(d, d.space.states, c, BEFORE, col));
        fetch(u, value_rows<F>(d, d.space.updates, c, col));
        put(m.slice.state, state);
        put(m.slice.in, u);
        __syncthreads();

        Sums<F, CHUNK<F>, SLICE> y = {c.rows, slice_cols(d, col)};
        add_product<AS_IS, AS_IS>(y, m.q, m.slice.state, d.heads.key_size);
        each_sum(y, [&](int i, int row, int) { y[i] *= m.notes[row].from_start; });
        add_product<AS_IS, AS_IS>(y, m.p, m.slice.in, c.rows);
        each_sum(y, [&](int i, int, int) { y[i] *= d.scale; });
        put(m.slice.out, y);
        __syncthreads();
        store_scaled(value_rows<F>(d, d.values.y, c, col), m.slice.out, [&](int) { return unit; });
    }
}

/* The reverse: leaves P^T dY where dR will be, and Q^T f dY where dS will be. */
template <Dtype F>
static __global__ void __launch_bounds__(BLOCK<F>) delta_outputs_backward(const __grid_constant__ Delta d)
{
    auto &m = *(ScoreMemory<F> *)dynamic_shared();
    Chunk c = own_chunk<F>(d, (int)blockIdx.y);
    if (c.rows <= 0)
        return;
    float unit = unit_of<F>(d, OF_GRADIENTS, c.head);
    load_scores(m, d, c);
    for (int col = 0; col < d.heads.value_size; col += SLICE) {
        Packs<F, CHUNK<F>, SLICE> dy;
        fetch(dy, value_rows<F>(d, d.gradients.y, c, col));
        put_in_unit<F>(m.slice.in, dy, unit);
        put_scaled(m.slice.out, dy, [&](int row, const Pack &) { return m.notes[row].from_start / unit; });
        __syncthreads();

        Sums<F, CHUNK<F>, SLICE> du = {c.rows, slice_cols(d, col)};
        Sums<F, MAX_KEY_SIZE, SLICE> ds = {d.heads.key_size, du.cols};
        add_product<TRANSPOSED, AS_IS>(du, m.p, m.slice.in, c.rows);
        add_product<TRANSPOSED, AS_IS>(ds, m.q, m.slice.out, c.rows);
        __syncthreads();
        put(m.slice.out, du);
        put(m.slice.state, ds);
        __syncthreads();
        store(value_rows<F>(d, d.space.d_updates, c, col), m.slice.out);
        store(state_at<F>(d, d.space.d_states, c, BEFORE, col), m.slice.state);
    }
}

/* One slice of one head's state goes along a sequence, or its gradient goes back. Both have the same steps.
 */
struct Walk {
    int head, sequence, start, end, col;
    bool back;
    float unit;
};

template <Dtype F> struct WalkMemory {
    KeyRows<F> k;
    TokenPairs<F> inverse;
    StateSlice<F> state;
    ValueRows<F> in, written;
    TokenNote notes[CHUNK<F>];
};

/* What arrives in registers during the step before. */
template <Dtype F> struct WalkInputs {
    Packs<F, CHUNK<F>, MAX_KEY_SIZE> k;
    Packs<F, CHUNK<F>, CHUNK<F>> inverse;
    Packs<F, CHUNK<F>, SLICE> in;
    TokenNote note;
};

template <Dtype F> DEVICE Chunk walk_chunk(const Walk &w, int step)
{
    int last = (w.end - w.start - 1) / CHUNK<F>;
    return chunk_from<F>(w.head, w.sequence, w.start, w.end,
                         w.start + (w.back ? last - step : step) * CHUNK<F>);
}

template <Dtype F> DEVICE void fetch(WalkInputs<F> &inputs, const Delta &d, const Walk &w, const Chunk &c)
{
    fetch(inputs.k, key_rows<F>(d, d.values.k, c));
    fetch(inputs.inverse, inverse_of<F>(d, c));
    fetch(inputs.in, value_rows<F>(d, w.back ? d.space.d_updates : d.values.v, c, w.col));
    inputs.note = own_note(d, c);
}

template <Dtype F> DEVICE void put(WalkMemory<F> &m, const WalkInputs<F> &inputs, const Walk &w)
{
    put_normalised<F>(m.k, inputs.k);
    put(m.inverse, inputs.inverse);
    put_in_unit<F>(m.in, inputs.in, w.back ? 1 : w.unit);
    put(m.notes, inputs.note);
}

/* Forward, r is R and u is U. Going back, the state is dS, r is dU and u is dR. */
template <Dtype F>
DEVICE void take_step(Sums<F, MAX_KEY_SIZE, SLICE> &state, WalkMemory<F> &m, const Delta &d, const Walk &w,
                      const Chunk &c)
{
    Packs<F, MAX_KEY_SIZE, SLICE> from_outputs;
    if (w.back)
        fetch(from_outputs, state_at<F>(d, d.space.d_states, c, BEFORE, w.col));
    store(state_at<F>(d, w.back ? d.space.d_states : d.space.states, c, w.back ? AFTER : BEFORE, w.col),
          m.state);
    Sums<F, CHUNK<F>, SLICE> r = {c.rows, state.cols}, u = r;
    add_product<AS_IS, AS_IS>(r, m.k, m.state, state.rows);
    each_sum(r, [&](int i, int row, int col) {
        const TokenNote &note = m.notes[row];
        float in = element(m.in, row, col);
        r[i] = w.back ? in + note.to_end * r[i] : note.beta * (in - note.from_start * r[i]);
    });
    put(m.in, r);
    __syncthreads();

    if (w.back)
        add_product<TRANSPOSED, AS_IS>(u, m.inverse, m.in, c.rows);
    else
        add_product<AS_IS, AS_IS>(u, m.inverse, m.in, c.rows);
    __syncthreads();

    put(m.in, u);
    each_sum(u, [&](int i, int row, int) {
        const TokenNote &note = m.notes[row];
        u[i] *= w.back ? -note.from_start * note.beta : note.to_end;
    });
    put(m.written, u);
    if (w.back)
        put(m.state, from_outputs);
    __syncthreads();

    store(value_rows<F>(d, w.back ? d.space.d_updates : d.space.updates, c, w.col), m.in);
    if (w.back && view_exists(d.gradients.v))
        store_scaled(value_rows<F>(d, d.gradients.v, c, w.col), m.in,
                     [&](int row) { return m.notes[row].beta * w.unit * d.scale; });
    float decay = m.notes[CHUNK<F> - 1].from_start;
    each_sum(state, [&](int i, int row, int col) {
        state[i] = state[i] * decay + (w.back ? element(m.state, row, col) : 0);
    });
    add_product<TRANSPOSED, AS_IS>(state, m.k, m.written, c.rows);
    __syncthreads();
}

/* The grid is [sequences x slices, heads, directions]. One kernel would have no registers for both a lasting
 * state and the way back. */
template <Dtype F, bool GENERATES>
static __global__ void __launch_bounds__(BLOCK<F>) delta_walk(const __grid_constant__ Delta d)
{
    auto &m = *(WalkMemory<F> *)dynamic_shared();
    int slices = (int)gridDim.x / d.sequences, sequence = (int)blockIdx.x / slices;
    const int32_t *span = d.spans + sequence * d.span_cols;
    Walk w = {(int)blockIdx.y, GENERATES ? sequence : 0,         span[0],
              span[1],         (int)blockIdx.x % slices * SLICE, !GENERATES && blockIdx.z > 0};
    w.unit = unit_of<F>(d, w.back ? OF_GRADIENTS : OF_VALUES, w.head);
    int steps = (w.end - w.start + CHUNK<F> - 1) / CHUNK<F>;
    if (steps == 0)
        return;
    WalkInputs<F> inputs;
    fetch(inputs, d, w, walk_chunk<F>(w, 0));
    Sums<F, MAX_KEY_SIZE, SLICE> state = {d.heads.key_size, slice_cols(d, w.col)};
    auto each_lasting = [&](auto visit) {
        View lasting = lasting_state(d, sequence, w.head, w.col);
        each_sum(state, [&](int i, int row, int col) {
            if (row < state.rows && col < state.cols)
                visit(state[i], *(float *)address_of(lasting, row, col));
        });
    };
    if (GENERATES && resumes(d, sequence))
        each_lasting([&](float &sum, float &lasting) { sum = lasting / w.unit; });
    for (int step = 0; step < steps; step++) {
        put(m, inputs, w);
        put(m.state, state);
        __syncthreads();
        if (step + 1 < steps)
            fetch(inputs, d, w, walk_chunk<F>(w, step + 1));
        take_step(state, m, d, w, walk_chunk<F>(w, step));
    }
    if (GENERATES)
        each_lasting([&](float &sum, float &lasting) { lasting = sum * w.unit; });
}

/* Forward this is everything. Backward it leaves U, S, dR and dS in the workspace, and stores dV. */
template <Dtype F> static void start_walks(const Launch &launch, const Delta &d)
{
    int heads = d.heads.value_heads, directions = view_exists(d.gradients.y) ? 2 : 1;
    if (F == DTYPE_F16)
        start_kernel(delta_measure, dim3((unsigned)d.space.measures.cols, heads, directions), PACK_THREADS, 0,
                     launch.stream, d);
    start_on_chunks<F, InverseMemory<F>>(launch, delta_inverses<F>, heads, d);
    if (directions == 2)
        start_on_chunks<F, ScoreMemory<F>>(launch, delta_outputs_backward<F>, heads, d);
    dim3 walks((unsigned)(d.sequences * divide_up(d.heads.value_size, SLICE)), heads, directions);
    start_tiles(launch, view_exists(d.state) ? delta_walk<F, true> : delta_walk<F, false>, walks, BLOCK<F>,
                sizeof(WalkMemory<F>), d);
    if (directions == 1)
        start_on_chunks<F, ScoreMemory<F>>(launch, delta_outputs<F>, heads, d);
}

static DeltaOperands operands_among(const View *slots, DeltaRuleAttrs heads)
{
    int64_t keys = (int64_t)heads.key_heads * heads.key_size;
    View x = slots[X];
    return {view_cols(x, 0, keys),
            view_cols(x, keys, keys),
            view_cols(x, 2 * keys, x.cols - 2 * keys),
            slots[Y],
            slots[DELTA_GATES],
            slots[DELTA_LOG_RATE],
            slots[DELTA_STEP_BIAS]};
}

static Delta delta_of(Launch &launch, const Call &call)
{
    Delta d = {call.attrs->delta_rule};
    assert(d.heads.key_size <= MAX_KEY_SIZE);
    d.scale = 1 / sqrtf((float)d.heads.key_size);
    d.state = call_optional(&call, DELTA_STATE);
    d.spans = (const int32_t *)call.values[DELTA_SPANS].data;
    d.sequences = (int)call.values[DELTA_SPANS].rows;
    d.span_cols = (int)call.values[DELTA_SPANS].cols;
    d.values = operands_among(call.values, d.heads);
    if (call.backward)
        d.gradients = operands_among(call.gradients, d.heads);
    d.space = take_delta_space(&launch.scratch, &call);
    return d;
}

void cuda_delta_rule(Launch &launch, const Call &call)
{
    Delta d = delta_of(launch, call);
    if (d.values.q.rows > 0)
        IN_DTYPE(d, start_walks)(launch, d);
}

void cuda_delta_rule_backward(Launch &launch, const Call &call)
{
    Delta d = delta_of(launch, call);
    if (d.values.q.rows > 0)
        IN_DTYPE(d, start_walks)(launch, d);
    start_delta_gradients(launch, d);
}
