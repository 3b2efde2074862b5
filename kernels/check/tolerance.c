/* An error has four sources: the last rounding as a result is stored, fp32 arithmetic, the intermediates that
 * a kernel may round to the activations' dtype, and the partial sums that it may store in the result. The
 * first follows each element's own size. The others pass through sums that can cancel, so they follow the
 * result's largest element. */
#include "kernels/check/tolerance.h"

#include "engine/base/random.h"
#include "engine/base/util.h"

#define FP32_ARITHMETIC 1e-5  /* about 170 roundings: sums of thousands of terms, and a fast exp() */
#define FP8_ARITHMETIC 0x1p-9 /* tensor cores keep about 14 bits as they add each run of FP8 products */
#define FP16_UNDERFLOW 0x1p-25
#define FAINT_SCALE 0.25   /* of an adapter: under it, the adapter's term is smaller than the weight's */
#define NEAREST_CODE 0.51  /* from a place in the table, which fp32 arithmetic may move a little */
#define SMALLEST_CHUNK 256 /* of the head's targets, with any case's vocabulary */

/* The largest relative error of rounding to nearest. */
static double unit_roundoff(Dtype dtype)
{
    return dtype == DTYPE_BF16 ? 0x1p-8 : dtype == DTYPE_F16 ? 0x1p-11 : 0x1p-24;
}

/* How many parts have an operand in the slot `role`. */
static int parts_with(const Problem *p, int role)
{
    int count = 0;
    for (int part = p->op == OP_HEAD_LOSS ? HEAD_LOSS_PART : LINEAR_PARTS; part < p->slot_count;
         part += PART_SLOTS)
        count += matrix_exists(p->values[part + role]);
    return count;
}

static bool has_adapter(const Problem *p)
{
    return parts_with(p, PART_DOWN) > 0;
}

/* As early in training. Only the adapter's own term may then be rounded on the way, since a rounded sum of
 * the weight's would swallow it. */
static bool has_faint_adapter(const Problem *p)
{
    return has_adapter(p) && p->attrs.linear.lora_scale < FAINT_SCALE;
}

static int linear_intermediates(const Problem *p, int slot, bool gradient)
{
    if (slot == X || slot == Y) /* through low's gradient, or low; and an expanded weight */
        return has_adapter(p) + dtype_is_quantised(p->values[LINEAR_PARTS + PART_WEIGHT].dtype);
    int role = (slot - LINEAR_PARTS) % PART_SLOTS;
    return gradient && (role == PART_DOWN || role == PART_UP);
}

/* How many rounded intermediates may lie on the way to a result. */
static int intermediates(const Problem *p, int slot, bool gradient)
{
    switch (p->op) {
    case OP_NORM: /* x's gradient before the addend joins it */
        return gradient && slot == X && matrix_exists(p->values[NORM_ADDEND]);
    case OP_LINEAR:
    case OP_CONVOLUTION:
        return linear_intermediates(p, slot, gradient);
    case OP_ATTENTION:
    case OP_CACHED_ATTENTION: /* the probabilities; backward, y as stored and the scores' gradient as well */
        return gradient ? 3 : slot == Y;
    case OP_HEAD_LOSS: /* the logits' gradient; with an adapter, low and low's gradient as well */
        return gradient + has_adapter(p) * (1 + gradient);
    default:
        return 0;
    }
}

static bool is_matmul(const Problem *p)
{
    return p->op == OP_LINEAR || p->op == OP_CONVOLUTION || p->op == OP_HEAD_LOSS;
}

/* How many times an element may be stored before the last: once for each further matmul or chunk, and once
 * before a bias, which cuBLASLt may add to a rounded matmul. */
static int partial_sums(const Problem *p, int slot, bool gradient)
{
    if (!is_matmul(p))
        return 0;
    if (!gradient)
        return p->op != OP_HEAD_LOSS && slot == Y ? has_adapter(p) + (parts_with(p, PART_BIAS) > 0) : 0;
    if (slot == X && p->op == OP_CONVOLUTION) /* the places' roundings are independent, and add as squares */
        return (1 + has_adapter(p)) *
               (int)divide_up(p->attrs.convolution.window.size, p->attrs.convolution.window.stride);
    if (slot == X)
        return parts_with(p, PART_WEIGHT) + parts_with(p, PART_DOWN) - 1;
    return p->op == OP_HEAD_LOSS ? (int)(MAX(p->values[HEAD_LOSS_ROWS].rows - 1, 0) / SMALLEST_CHUNK) : 0;
}

static bool is_rounded_stochastically(const Problem *p, int slot)
{
    return p->op == OP_UPDATE && matrix_exists(p->values[UPDATE_ORIGINS]) &&
           (slot - UPDATE_SLICES) % UPDATE_SLOTS == UPDATE_WEIGHT && p->values[slot].dtype != DTYPE_F32;
}

static Tolerance stochastic_tolerance(const Problem *p, int slot)
{
    const double *origin = cell(p->values[UPDATE_ORIGINS], (slot - UPDATE_SLICES) / UPDATE_SLOTS, 0);
    return (Tolerance){
        .absolute = FP32_ARITHMETIC * matrix_largest(p->values[slot]),
        .stochastic = p->values[slot].dtype,
        .key = random_fold((uint64_t)origin[0], reference_step(p->values[UPDATE_STEP]).step),
        .first = (uint32_t)origin[1],
    };
}

Tolerance tolerance_of(const Problem *solved, int slot, bool gradient, bool added)
{
    Matrix result = gradient ? solved->gradients[slot] : solved->values[slot];
    if (solved->op == OP_COPY)
        return (Tolerance){0};
    if (result.dtype == DTYPE_BYTE)
        return (Tolerance){.absolute = NEAREST_CODE};
    if (is_rounded_stochastically(solved, slot))
        return stochastic_tolerance(solved, slot);
    bool fp8 = solved->op == OP_LINEAR && solved->attrs.linear.fp8;
    /* cuBLASLt does not promise to add what the result held before it rounds. */
    int stores = partial_sums(solved, slot, gradient) + (added && is_matmul(solved));
    double roundings = intermediates(solved, slot, gradient) * unit_roundoff(solved->values[X].dtype) +
                       stores * unit_roundoff(result.dtype);
    if (solved->op == OP_LINEAR && slot == Y && has_faint_adapter(solved))
        roundings *= solved->attrs.linear.lora_scale / FAINT_SCALE;
    double share = (fp8 ? FP8_ARITHMETIC : FP32_ARITHMETIC) + roundings;
    double underflow = result.dtype == DTYPE_F16 ? FP16_UNDERFLOW : 0;
    return (Tolerance){unit_roundoff(result.dtype), share * matrix_largest(result) + underflow};
}

static double rounded_by(Dtype dtype, double value, uint32_t noise)
{
    return dtype == DTYPE_BF16 ? bf16_to_float(bf16_from_float_stochastic((float)value, noise))
                               : f16_to_float(f16_from_float_stochastic((float)value, noise));
}

Interval tolerated(const Tolerance *tolerance, int64_t index, double wanted)
{
    double radius = tolerance->relative * fabs(wanted) + tolerance->absolute;
    if (tolerance->stochastic == DTYPE_NONE)
        return (Interval){wanted, radius};
    uint32_t noise = random_bits(tolerance->key, tolerance->first + (uint32_t)index);
    double low = rounded_by(tolerance->stochastic, wanted - radius, noise);
    double high = rounded_by(tolerance->stochastic, wanted + radius, noise);
    return (Interval){(low + high) / 2, (high - low) / 2};
}
