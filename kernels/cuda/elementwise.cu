/* Ops that treat each element alone. A thread reads all of its pack before it writes, so a result may lie
 * over an input. */
#include "kernels/cuda/pack.cuh"

#include "kernels/common/arithmetic.h"

template <Dtype FORMAT> static __global__ void add_kernel(View y, View x, View other)
{
    each_pack(y.rows, y.cols, [&](int64_t row, int64_t col) {
        Fetched term = fetch_pack<FORMAT>(other, row, col);
        Pack sum = load_pack<FORMAT>(x, row, col);
        add_pack(sum, unpack<FORMAT>(other.dtype, term));
        store_pack<FORMAT>(y, row, col, sum);
    });
}

void cuda_add(Launch &launch, const Call &call)
{
    const View *v = call.values;
    start_on_packs(launch, v[Y], IN_FORMAT(format_of({v[Y], v[X], v[ADD_OTHER]}), add_kernel), v[Y], v[X],
                   v[ADD_OTHER]);
}

template <Dtype FORMAT>
static __global__ void scale_kernel(View to, View from, float factor, const float *multiplier)
{
    if (multiplier)
        factor *= *multiplier;
    each_pack(to.rows, to.cols, [&](int64_t row, int64_t col) {
        store_pack<FORMAT>(to, row, col, scaled(load_pack<FORMAT>(from, row, col), factor));
    });
}

static void scale(Launch &launch, View to, View from, const Call &call)
{
    start_on_packs(launch, to, IN_FORMAT(format_of({to, from}), scale_kernel), to, from,
                   call.attrs->scale.factor, (const float *)call_optional(&call, SCALE_MULTIPLIER).data);
}

void cuda_scale(Launch &launch, const Call &call)
{
    scale(launch, call.values[Y], call.values[X], call);
}

void cuda_scale_backward(Launch &launch, const Call &call)
{
    scale(launch, call.gradients[X], call.gradients[Y], call);
}

template <Dtype FORMAT>
static __global__ void dropout_kernel(View to, View from, const uint64_t *keys, DropoutAttrs attrs)
{
    each_pack(to.rows, to.cols, [&](int64_t row, int64_t col) {
        Fetched fetched = fetch_pack<FORMAT>(from, row, col);
        uint64_t key = random_fold(keys[row], attrs.site);
        Pack pack = unpack<FORMAT>(from.dtype, fetched);
        EACH_IN_PACK (i)
            pack.v[i] *= dropout_factor(key, (uint32_t)col + i, attrs.rate);
        store_pack<FORMAT>(to, row, col, pack);
    });
}

/* The gradient goes through the same mask. */
static void drop(Launch &launch, const Call &call, View to, View from)
{
    start_on_packs(launch, to, IN_FORMAT(format_of({to, from}), dropout_kernel), to, from,
                   (const uint64_t *)call.values[DROPOUT_KEYS].data, call.attrs->dropout);
}

void cuda_dropout(Launch &launch, const Call &call)
{
    drop(launch, call, call.values[Y], call.values[X]);
}

void cuda_dropout_backward(Launch &launch, const Call &call)
{
    drop(launch, call, call.gradients[X], call.gradients[Y]);
}

struct Activated {
    Pack value, slope;
};

DEVICE Activated activate_by(Activation function, const Pack &x)
{
    Activated result;
    EACH_IN_PACK (i) {
        Tangent at = activation_at(function, x.v[i]);
        result.value.v[i] = at.value;
        result.slope.v[i] = at.slope;
    }
    return result;
}

/* It chooses once for the pack, so that the elements' arithmetic interleaves. */
DEVICE Activated activate(Activation function, const Pack &x)
{
    return function == ACTIVATION_SILU        ? activate_by(ACTIVATION_SILU, x)
           : function == ACTIVATION_GELU_TANH ? activate_by(ACTIVATION_GELU_TANH, x)
           : function == ACTIVATION_GELU      ? activate_by(ACTIVATION_GELU, x)
           : function == ACTIVATION_TANH      ? activate_by(ACTIVATION_TANH, x)
                                              : activate_by(ACTIVATION_RELU, x);
}

/* An activation's input, or that input's gradient. `up` is absent unless it is gated. */
struct Halves {
    View gate, up;
};

static Halves halves_of(View x, int64_t width)
{
    return {view_cols(x, 0, width), x.cols > width ? view_cols(x, width, width) : View{}};
}

template <Dtype FORMAT> static __global__ void activation_kernel(View y, Halves x, ActivationAttrs attrs)
{
    each_pack(y.rows, y.cols, [&](int64_t row, int64_t col) {
        Fetched up = fetch_pack<FORMAT>(x.up, row, col);
        Pack value = activate(attrs.function, load_pack<FORMAT>(x.gate, row, col)).value;
        store_pack<FORMAT>(y, row, col,
                           attrs.gated ? multiplied(value, unpack<FORMAT>(x.up.dtype, up)) : value);
    });
}

void cuda_activation(Launch &launch, const Call &call)
{
    View y = call.values[Y];
    Dtype format = format_of({y, call.values[X]});
    start_on_packs(launch, y, IN_FORMAT(format, activation_kernel), y, halves_of(call.values[X], y.cols),
                   call.attrs->activation);
}

template <Dtype FORMAT>
static __global__ void activation_backward_kernel(Halves dx, View dy, Halves x, ActivationAttrs attrs)
{
    each_pack(dy.rows, dy.cols, [&](int64_t row, int64_t col) {
        Fetched up = fetch_pack<FORMAT>(x.up, row, col), fetched = fetch_pack<FORMAT>(dy, row, col);
        Activated gate = activate(attrs.function, load_pack<FORMAT>(x.gate, row, col));
        Pack gradient = unpack<FORMAT>(dy.dtype, fetched);
        if (attrs.gated) {
            gate.slope = multiplied(gate.slope, unpack<FORMAT>(x.up.dtype, up));
            store_pack<FORMAT>(dx.up, row, col, multiplied(gate.value, gradient));
        }
        store_pack<FORMAT>(dx.gate, row, col, multiplied(gate.slope, gradient));
    });
}

void cuda_activation_backward(Launch &launch, const Call &call)
{
    View dy = call.gradients[Y];
    Dtype format = format_of({dy, call.gradients[X], call.values[X]});
    start_on_packs(launch, dy, IN_FORMAT(format, activation_backward_kernel),
                   halves_of(call.gradients[X], dy.cols), dy, halves_of(call.values[X], dy.cols),
                   call.attrs->activation);
}

template <Dtype FORMAT> static __global__ void copy_kernel(View to, View from)
{
    each_pack(to.rows, to.cols, [&](int64_t row, int64_t col) {
        store_pack<FORMAT>(to, row, col, load_pack<FORMAT>(from, row, col));
    });
}

void copy_last_columns(const Launch &launch, View to, View from, int64_t first)
{
    if (!view_exists(to) || to.data == from.data)
        return;
    to = view_cols(to, first, to.cols - first);
    from = view_cols(from, first, to.cols);
    start_on_packs(launch, to, IN_FORMAT(format_of({to, from}), copy_kernel), to, from);
}

void cuda_join(Launch &launch, const Call &call)
{
    JoinAttrs a = call.attrs->join;
    View x = call.values[X], y = call.values[Y];
    copy_last_columns(launch, view_cols(y, 0, x.cols), x, 0);
    copy_last_columns(launch, view_cols(y, x.cols, a.count),
                      view_cols(call.values[JOIN_OTHER], a.first, a.count), 0);
}

void cuda_join_backward(Launch &launch, const Call &call)
{
    JoinAttrs a = call.attrs->join;
    View dy = call.gradients[Y], d_other = call.gradients[JOIN_OTHER];
    copy_last_columns(launch, call.gradients[X], dy, 0);
    if (!view_exists(d_other) || d_other.rows == 0)
        return;
    cudaMemsetAsync(d_other.data, 0, dtype_bytes(d_other.dtype, d_other.rows * d_other.cols), launch.stream);
    copy_last_columns(launch, view_cols(d_other, a.first, a.count), view_cols(dy, dy.cols - a.count, a.count),
                      0);
}

static __global__ void sum_stacked_kernel(View result, View stacked)
{
    constexpr int IN_FLIGHT = 4;
    stacked.dtype = DTYPE_F32; /* for the compiler to know */
    each_pack(result.rows, result.cols, [&](int64_t row, int64_t col) {
        Pack total = {};
        for (int64_t at = row; at < stacked.rows; at += IN_FLIGHT * result.rows) {
            Fetched terms[IN_FLIGHT] = {};
            UNROLLED (i, IN_FLIGHT)
                if (at + i * result.rows < stacked.rows)
                    terms[i] = fetch_pack(stacked, at + i * result.rows, col);
            UNROLLED (i, IN_FLIGHT)
                add_pack(total, unpack(DTYPE_F32, terms[i]));
        }
        accumulate_pack(result, row, col, total);
    });
}

void sum_stacked(const Launch &launch, View result, View stacked)
{
    start_on_packs(launch, result, sum_stacked_kernel, result, stacked);
}

/* The runtime tells the direction from the addresses. A failure stays its last error, as a kernel's does. */
void cuda_copy(Launch &launch, const Call &call)
{
    for (const View *pair = call.values; pair < call.values + call.slot_count; pair += PAIR_SLOTS) {
        View x = pair[X], y = pair[Y];
        assert(x.stride == x.cols && y.stride == y.cols && x.rows * x.cols == y.rows * y.cols);
        if (int64_t bytes = dtype_bytes(y.dtype, y.rows * y.cols))
            cudaMemcpyAsync(y.data, x.data, (size_t)bytes, cudaMemcpyDefault, launch.stream);
    }
}
