/* One descriptor an op. ops.h says what each computes. */
#include "engine/ops.h"

#include <assert.h>

static Shape same_rows(Shape like, Dtype dtype, int64_t cols)
{
    return (Shape){dtype, like.extent, like.rows, cols};
}

static Shape gather_shape(const Attrs *attrs, const Shape *in, int slot_count, int slot)
{
    (void)attrs, (void)slot_count, (void)slot;
    return same_rows(in[X], in[GATHER_TABLE].dtype, in[GATHER_TABLE].cols);
}

static Shape activation_shape(const Attrs *attrs, const Shape *in, int slot_count, int slot)
{
    (void)slot_count, (void)slot;
    return same_rows(in[X], in[X].dtype, attrs->activation.gated ? in[X].cols / 2 : in[X].cols);
}

static Shape linear_shape(const Attrs *attrs, const Shape *in, int slot_count, int slot)
{
    int64_t cols = 0;
    for (int part = LINEAR_PARTS; part < slot_count; part += PART_SLOTS) {
        assert(in[part + PART_WEIGHT].cols == in[X].cols);
        cols += in[part + (slot == Y ? PART_WEIGHT : PART_DOWN)].rows;
    }
    return same_rows(in[X], slot == Y && attrs->linear.fp32_result ? DTYPE_F32 : in[X].dtype, cols);
}

static Shape rope_table_shape(const Attrs *attrs, const Shape *in, int slot_count, int slot)
{
    (void)attrs, (void)slot_count, (void)slot;
    return same_rows(in[X], DTYPE_F32, 2 * in[ROPE_TABLE_FREQUENCIES].cols);
}

static Shape attention_shape(const Attrs *attrs, const Shape *in, int slot_count, int slot)
{
    (void)slot_count;
    Heads heads = attrs->attention.heads;
    assert(in[X].cols == (heads.queries + 2 * heads.keys) * heads.size);
    return slot == Y ? same_rows(in[X], in[X].dtype, heads.queries * heads.size)
                     : same_rows(in[X], DTYPE_F32, heads.queries);
}

static Shape windowed(Shape x, Window window, int64_t cols)
{
    int64_t images = x.rows / window.height / window.width;
    assert(x.rows == images * window.height * window.width);
    x.rows = images * window_places(window, window.height) * window_places(window, window.width);
    x.cols = cols;
    return x;
}

static Shape convolution_shape(const Attrs *attrs, const Shape *in, int slot_count, int slot)
{
    Window window = attrs->convolution.window;
    const Shape *part = in + LINEAR_PARTS;
    assert(slot_count == LINEAR_PARTS + PART_SLOTS &&
           part[PART_WEIGHT].cols == in[X].cols * window.size * window.size);
    return windowed(in[X], window, part[slot == Y ? PART_WEIGHT : PART_DOWN].rows);
}

static Shape batch_norm_shape(const Attrs *attrs, const Shape *in, int slot_count, int slot)
{
    (void)attrs, (void)slot_count;
    return slot == Y ? in[X] : fixed_shape(DTYPE_F32, 2, in[X].cols);
}

static Shape max_pool_shape(const Attrs *attrs, const Shape *in, int slot_count, int slot)
{
    (void)slot_count, (void)slot;
    return windowed(in[X], attrs->window, in[X].cols);
}

static Shape mean_pool_shape(const Attrs *attrs, const Shape *in, int slot_count, int slot)
{
    (void)slot_count, (void)slot;
    return (Shape){in[X].dtype, in[X].extent, in[X].rows / attrs->pixels, in[X].cols};
}

static Shape class_token_shape(const Attrs *attrs, const Shape *in, int slot_count, int slot)
{
    (void)slot_count, (void)slot;
    return (Shape){in[X].dtype, EXTENT_TOKENS, in[X].rows + in[X].rows / attrs->pixels, in[X].cols};
}

/* clang-format off */
#define INPUT(name, keep)  {name, ACCESS_READ, keep, .differentiable = true}
#define WEIGHT(name)       {name, ACCESS_READ, KEEP_ALWAYS, .differentiable = true}
#define CONSTANT(name)     {name, ACCESS_READ, KEEP_ALWAYS}
#define RESULT(name, keep) {name, ACCESS_WRITE, keep}
#define UPDATED(name)      {name, ACCESS_UPDATE}
#define LINEAR_PART        WEIGHT("weight"), WEIGHT("bias"), WEIGHT("down"), WEIGHT("up")

static const OpInfo OPS[OP_COUNT] = {
    [OP_GATHER] = {
        "gather", {CONSTANT("x"), RESULT("y", KEEP_NEVER), INPUT("table", KEEP_NEVER), CONSTANT("places")},
        .shape = gather_shape, .gradient = GRADIENT_BACKWARD,
    },
    [OP_ADD] = {
        "add", {INPUT("x", KEEP_NEVER), RESULT("y", KEEP_NEVER), INPUT("other", KEEP_NEVER)},
        .gradient = GRADIENT_PASS, .forward_overwrites = OVERWRITE_X,
    },
    [OP_DROPOUT] = {
        "dropout", {INPUT("x", KEEP_NEVER), RESULT("y", KEEP_NEVER), CONSTANT("keys")},
        .gradient = GRADIENT_BACKWARD,
        .forward_overwrites = OVERWRITE_X, .backward_overwrites = OVERWRITE_Y_GRADIENT,
    },
    [OP_NORM] = {
        "norm",
        {INPUT("x", KEEP_ALWAYS), RESULT("y", KEEP_NEVER), WEIGHT("weight"), WEIGHT("bias"), CONSTANT("addend"),
         RESULT("sum", KEEP_NEVER)},
        .gradient = GRADIENT_BACKWARD, .cheap = true,
        .forward_overwrites = OVERWRITE_X, .backward_overwrites = OVERWRITE_Y_GRADIENT,
    },
    [OP_ACTIVATION] = {
        "activation", {INPUT("x", KEEP_ALWAYS), RESULT("y", KEEP_NEVER)},
        .shape = activation_shape, .gradient = GRADIENT_BACKWARD, .cheap = true,
        .forward_overwrites = OVERWRITE_X, .backward_overwrites = OVERWRITE_X,
    },
    [OP_LINEAR] = {
        "linear",
        {INPUT("x", KEEP_TO_TRAIN), RESULT("y", KEEP_NEVER), RESULT("low", KEEP_TO_TRAIN), CONSTANT("keys"),
         LINEAR_PART},
        .group_start = LINEAR_PARTS, .group_size = PART_SLOTS,
        .shape = linear_shape, .gradient = GRADIENT_BACKWARD,
    },
    [OP_HEAD_NORM] = {
        "head_norm",
        {INPUT("x", KEEP_ALWAYS), RESULT("y", KEEP_NEVER), WEIGHT("query_weight"), WEIGHT("key_weight")},
        .gradient = GRADIENT_BACKWARD, .cheap = true,
        .forward_overwrites = OVERWRITE_X, .backward_overwrites = OVERWRITE_Y_GRADIENT,
    },
    [OP_ROPE_TABLE] = {
        "rope_table", {CONSTANT("x"), RESULT("y", KEEP_NEVER), CONSTANT("frequencies")},
        .shape = rope_table_shape,
    },
    [OP_ROPE] = {
        "rope", {INPUT("x", KEEP_NEVER), RESULT("y", KEEP_NEVER), CONSTANT("table")},
        .gradient = GRADIENT_BACKWARD, .cheap = true,
        .forward_overwrites = OVERWRITE_X, .backward_overwrites = OVERWRITE_Y_GRADIENT,
    },
    [OP_ATTENTION] = {
        "attention",
        {INPUT("x", KEEP_ALWAYS), RESULT("y", KEEP_ALWAYS), RESULT("log_sum", KEEP_ALWAYS), CONSTANT("spans"),
         CONSTANT("keys")},
        .shape = attention_shape, .gradient = GRADIENT_BACKWARD,
    },
    [OP_CACHED_ATTENTION] = {
        "cached_attention", {CONSTANT("x"), RESULT("y", KEEP_NEVER), CONSTANT("positions"), UPDATED("cache")},
        .shape = attention_shape,
    },
    [OP_CONVOLUTION] = {
        "convolution",
        {INPUT("x", KEEP_TO_TRAIN), RESULT("y", KEEP_NEVER), RESULT("low", KEEP_TO_TRAIN), CONSTANT("keys"),
         LINEAR_PART},
        .shape = convolution_shape, .gradient = GRADIENT_BACKWARD,
    },
    [OP_BATCH_NORM] = {
        "batch_norm",
        {INPUT("x", KEEP_ALWAYS), RESULT("y", KEEP_ALWAYS), WEIGHT("weight"), WEIGHT("bias"),
         INPUT("residual", KEEP_NEVER), RESULT("statistics", KEEP_ALWAYS), UPDATED("running_mean"),
         UPDATED("running_variance")},
        .shape = batch_norm_shape, .gradient = GRADIENT_BACKWARD,
        .forward_overwrites = OVERWRITE_X, .backward_overwrites = OVERWRITE_Y_GRADIENT,
    },
    [OP_MAX_POOL] = {
        "max_pool", {INPUT("x", KEEP_ALWAYS), RESULT("y", KEEP_NEVER)},
        .shape = max_pool_shape, .gradient = GRADIENT_BACKWARD,
    },
    [OP_MEAN_POOL] = {
        "mean_pool", {INPUT("x", KEEP_NEVER), RESULT("y", KEEP_NEVER)},
        .shape = mean_pool_shape, .gradient = GRADIENT_BACKWARD,
    },
    [OP_CLASS_TOKEN] = {
        "class_token", {INPUT("x", KEEP_NEVER), RESULT("y", KEEP_NEVER), WEIGHT("token")},
        .shape = class_token_shape, .gradient = GRADIENT_BACKWARD,
    },
    [OP_HEAD_LOSS] = {
        "head_loss",
        {INPUT("x", KEEP_NEVER), {"y", ACCESS_ACCUMULATE}, CONSTANT("rows"), CONSTANT("ids"), CONSTANT("keys"),
         CONSTANT("step"), LINEAR_PART},
        .gradient = GRADIENT_FUSED,
    },
    [OP_CLASS_LOSS] = {
        "class_loss", {INPUT("x", KEEP_NEVER), {"y", ACCESS_ACCUMULATE}, CONSTANT("ids"), CONSTANT("step")},
        .gradient = GRADIENT_FUSED,
    },
    [OP_SQUARED_NORM] = {
        "squared_norm", {RESULT("total", KEEP_NEVER), CONSTANT("slice")},
        .group_start = SQUARED_NORM_SLICES, .group_size = 1,
    },
    [OP_UPDATE] = {
        "update",
        {CONSTANT("step"), CONSTANT("squared_norm"), CONSTANT("origins"), UPDATED("weight"), CONSTANT("gradient"),
         UPDATED("master"), UPDATED("mean"), UPDATED("variance"), UPDATED("mean_scales"),
         UPDATED("variance_scales")},
        .group_start = UPDATE_SLICES, .group_size = UPDATE_SLOTS,
    },
    [OP_ACCUMULATE] = {"accumulate", {CONSTANT("x"), {"y", ACCESS_ACCUMULATE}}, .group_size = PAIR_SLOTS},
    [OP_COPY] = {"copy", {CONSTANT("x"), RESULT("y", KEEP_NEVER)}, .group_size = PAIR_SLOTS, .starts_side = true},
    [OP_WAIT] = {"wait"},
    [OP_ALL_REDUCE] = {"all_reduce", {UPDATED("x")}, .group_size = 1, .starts_side = true},
    [OP_REDUCE_SCATTER] = {"reduce_scatter", {UPDATED("x")}, .group_size = 1, .starts_side = true},
    [OP_ALL_GATHER] = {"all_gather", {CONSTANT("x"), UPDATED("y")}, .group_size = PAIR_SLOTS, .starts_side = true},
    [OP_BROADCAST] = {"broadcast", {UPDATED("x")}, .group_size = 1, .starts_side = true},
};
/* clang-format on */

const OpInfo *op_info(Op op)
{
    return &OPS[op];
}

const SlotInfo *op_slot(Op op, int slot)
{
    const OpInfo *info = &OPS[op];
    if (info->group_size && slot >= info->group_start)
        slot = info->group_start + (slot - info->group_start) % info->group_size;
    assert(slot < OP_MAX_SLOTS && info->slots[slot].name);
    return &info->slots[slot];
}
