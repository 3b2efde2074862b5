#include "models/io/merged.h"

#include <math.h>
#include <stdlib.h>

#include "engine/base/quantised.h"
#include "engine/base/threads.h"
#include "engine/base/vectorised.h"
#include "models/io/towers.h"
#include "models/layers/layers.h"

static const TensorInfo *info_of(const Model *model, const Parameter *parameter)
{
    return graph_tensor(model->graph, parameter->tensor);
}

static const Parameter *parameter_named(const Model *model, const char *name)
{
    for (int64_t i = 0; i < model->parameters.count; i++)
        if (text_equal(info_of(model, &model->parameters.items[i])->name, name))
            return &model->parameters.items[i];
    return NULL;
}

static MergedTensor *tensor_named(const Merged *merged, const char *name)
{
    for (MergedTensor *t = merged->tensors.items; t < merged->tensors.items + merged->tensors.count; t++)
        if (text_equal(t->name, name))
            return t;
    return NULL;
}

static void attach_adapter(Merged *merged, const Module *module)
{
    const Model *model = &merged->model;
    const Parameter *head = model_table(model, TABLE_HEAD);
    const char *head_name = LM_HEAD ".weight";
    bool of_table = module->embedding || text_equal(module->name.text, LM_HEAD);
    if (of_table && head && !tensor_named(merged, head_name)) {
        ARRAY_PUSH(&merged->tensors, (MergedTensor){head_name, head});
        merged->unties_head = true;
    }
    MergedTensor *tensor = tensor_named(merged, weight_name(module, module->alias).text);
    tensor->down = parameter_named(model, lora_tensor_name(model->recipe.lora, module, "A").text);
    tensor->up = parameter_named(model, lora_tensor_name(model->recipe.lora, module, "B").text);
    tensor->size = lora_size(model->recipe.lora, module);
}

/* An adapter's own table has a name of PEFT's, which the merged model does not keep. */
static MergedTensor tensor_of(Merged *merged, const Parameter *parameter)
{
    const Model *model = &merged->model;
    if (!model->recipe.lora || (parameter->tensor != model->embeddings && parameter->tensor != model->head))
        return (MergedTensor){name_without_adapter(info_of(model, parameter)->name), parameter};
    TokenTable table = parameter->tensor == model->embeddings ? TABLE_EMBEDDINGS : TABLE_HEAD;
    merged->table_names[table] = name_format("%s.weight", table_module(model->config, table));
    return (MergedTensor){merged->table_names[table].text, parameter,
                          .rows = parameter_named(model, table_rows_name(model->config, table).text),
                          .tokens = &model->recipe.lora->tables[table].tokens};
}

static void list_tensors(Merged *merged)
{
    const Model *model = &merged->model;
    const Lora *lora = model->recipe.lora;
    merged->unties_head = lora && lora->unties;
    for (int64_t i = 0; i < model->parameters.count; i++) {
        const Parameter *parameter = &model->parameters.items[i];
        if (parameter->role != ROLE_LORA && parameter->role != ROLE_TOKENS)
            ARRAY_PUSH(&merged->tensors, tensor_of(merged, parameter));
    }
    for (int64_t i = 0; lora && i < model->modules.count; i++)
        if (lora_adapts(lora, &model->modules.items[i]))
            attach_adapter(merged, &model->modules.items[i]);
}

Status merged_open(const Config *config, const WeightFiles *base, const Lora *lora, const Reporter *reporter,
                   Merged *merged)
{
    /* The graph is never run: building it declares the parameters, and which of them are quantised. */
    int32_t bits = lora ? lora->base_bits : 16, length = MAX(config->image.tokens, 1);
    Recipe recipe = {.dtype = DTYPE_F32,
                     .quantised = bits == 4   ? DTYPE_NF4
                                  : bits == 8 ? DTYPE_INT8
                                              : DTYPE_NONE,
                     .lora = lora,
                     .seq_len = length,
                     .head = config->classes ? class_head : language_head};
    Model *model = &merged->model;
    *model = model_create(graph_create(length, 1, 1), config, recipe);
    model_add_program(model, "merge", PASS_EVALUATE);
    merged->base = base;
    TRY(weights_check(model, WEIGHTS_OF_BASE, base, reporter));
    if (lora)
        TRY(weights_check(model, WEIGHTS_OF_ADAPTER, lora->files, reporter));
    TRY(check_copies(model, base, lora ? lora->files : NULL));
    list_tensors(merged);
    add_towers(config, base, &merged->towers);
    return STATUS_OK;
}

void merged_close(Merged *merged)
{
    graph_free(merged->model.graph);
    model_free(&merged->model);
    free(merged->tensors.items);
    free(merged->towers.items);
}

Shape merged_shape(const Merged *merged, const MergedTensor *tensor)
{
    return info_of(&merged->model, tensor->parameter)->shape;
}

typedef struct {
    const Merged *merged;
    const MergedTensor *tensor;
    Shape shape;
    int threads;
    float *scales;       /* of all the blocks of a quantised weight */
    float *down;         /* [rank, cols], or that for each expert */
    const Parameter *up; /* [rows, rank] */
    float *all_up;       /* the experts', which cannot be read by rows */
    SliceVisitor *visit;
    void *context;
} Reading;

static Status read_finite(const Merged *merged, const Parameter *parameter, const Slice *slice)
{
    const StoredTensor *stored = weights_find_source(&merged->model, parameter, merged->base);
    TRY(slice_read(parameter, stored, slice));
    int64_t count = slice->rows * slice->cols;
    if (floats_fit_f16(slice->values, count))
        return STATUS_OK;
    for (int64_t i = 0; i < count; i++)
        if (!isfinite(slice->values[i]))
            return FAIL("%s: %s holds %g; the weights are damaged, so download or save them again",
                        stored->path, stored->name, (double)slice->values[i]);
    return STATUS_OK;
}

/* Rows of one of the adapter's matrices. Free `*values` whatever this returns. */
static Status read_rows(const Merged *merged, const Parameter *matrix, int64_t first, int64_t rows,
                        int64_t cols, float **values)
{
    *values = host_resize(NULL, 2 * rows * cols, sizeof **values);
    return read_finite(merged, matrix, &(Slice){first, rows, cols, *values, *values + rows * cols});
}

static Status gather_scales(void *reading, const Slice *slice)
{
    const Reading *r = reading;
    TRY(read_finite(r->merged, r->tensor->parameter, slice));
    int64_t first = slice->first_row * slice->cols, count = slice->rows * slice->cols;
    for (int64_t at = 0; at < count; at += QUANTISED_BLOCK)
        r->scales[(first + at) / QUANTISED_BLOCK] =
            largest_magnitude(slice->values + at, MIN(QUANTISED_BLOCK, count - at));
    return STATUS_OK;
}

/* NF4 codes its scales about their mean, so they take a pass of their own. */
static Status find_nf4_scales(Reading *r)
{
    int64_t count = shape_elements(r->shape), blocks = quantised_blocks(count);
    r->scales = host_resize(NULL, blocks, sizeof *r->scales);
    TRY(slices_each(r->shape, gather_scales, r));
    QuantisedLayout at = quantised_layout(DTYPE_NF4, count);
    uint8_t *coded = host_zeroed(dtype_bytes(DTYPE_NF4, count) - at.scale_codes, 1);
    quantise_scales(coded, r->scales, count);
    Quantised parts = {DTYPE_NF4, NULL, coded, (const float *)(coded + (at.scales - at.scale_codes)),
                       (const float *)(coded + (at.mean - at.scale_codes))};
    const CodeTable *table = codes_signed();
    for (int64_t block = 0; block < blocks; block++)
        r->scales[block] = quantised_scale(&parts, table, block);
    free(coded);
    return STATUS_OK;
}

static void round_as_quantised(const Reading *r, const Slice *slice)
{
    int64_t first = slice->first_row * slice->cols, count = slice->rows * slice->cols;
#pragma omp parallel for num_threads(threads_now(r->threads))
    for (int64_t at = 0; at < count; at += QUANTISED_BLOCK) {
        uint8_t codes[QUANTISED_BLOCK];
        int64_t size = MIN(QUANTISED_BLOCK, count - at);
        float scale;
        quantise_blocks(codes, &scale, r->shape.dtype, slice->values + at, size);
        if (r->scales)
            scale = r->scales[(first + at) / QUANTISED_BLOCK];
        for (int64_t i = 0; i < size; i++)
            slice->values[at + i] = quantised_level(&(Quantised){r->shape.dtype, codes}, i) * scale;
    }
}

/* row += scale x up x down. The small terms are summed first, in `sum`. */
VECTORISED static void add_to_row(float *restrict row, float *restrict sum, const float *up,
                                  const float *down, int64_t rank, int64_t cols, float scale)
{
    memset(sum, 0, cols * sizeof *sum);
    for (int64_t k = 0; k < rank; k++)
#pragma omp simd
        for (int64_t col = 0; col < cols; col++)
            sum[col] += up[k] * down[k * cols + col];
    for (int64_t col = 0; col < cols; col++)
        row[col] += scale * sum[col];
}

/* `up` is the slice's rows of it. */
static void add_to_rows(const Reading *r, const Slice *slice, const float *up)
{
    int64_t rank = r->tensor->size.rank, cols = slice->cols,
            expert_rows = r->shape.rows / MAX(r->up->experts, 1);
    float *sums = slice->coded;
#pragma omp parallel for num_threads(threads_now(r->threads))
    for (int64_t row = 0; row < slice->rows; row++) {
        const float *down = r->down + (slice->first_row + row) / expert_rows * rank * cols;
        add_to_row(slice->values + row * cols, sums + row * cols, up + row * rank, down, rank, cols,
                   r->tensor->size.scale);
    }
}

static Status add_adapter(const Reading *r, const Slice *slice)
{
    int64_t rank = r->tensor->size.rank;
    AUTO_FREE float *up = NULL;
    if (!r->all_up)
        TRY(read_rows(r->merged, r->up, slice->first_row, slice->rows, rank, &up));
    add_to_rows(r, slice, r->all_up ? r->all_up + slice->first_row * rank : up);
    return STATUS_OK;
}

static Status read_adapter_of_experts(Reading *r)
{
    int64_t rank = r->tensor->size.rank;
    r->up = r->tensor->up;
    TRY(read_rows(r->merged, r->tensor->down, 0, r->up->experts * rank, r->shape.cols, &r->down));
    return read_rows(r->merged, r->up, 0, r->shape.rows, rank, &r->all_up);
}

/* An embedding's term is the transpose of a linear layer's, so A and B change places. */
static Status read_adapter(Reading *r)
{
    bool of_embedding = r->tensor->down->transposed;
    Parameter down = of_embedding ? *r->tensor->up : *r->tensor->down;
    down.transposed = of_embedding;
    r->up = of_embedding ? r->tensor->down : r->tensor->up;
    return read_rows(r->merged, &down, 0, r->tensor->size.rank, r->shape.cols, &r->down);
}

static Status replace_rows(const Reading *r, const Slice *slice)
{
    for (int64_t i = 0; i < r->tensor->tokens->count; i++) {
        int64_t row = r->tensor->tokens->items[i] - slice->first_row;
        if (row >= 0 && row < slice->rows)
            TRY(read_finite(r->merged, r->tensor->rows,
                            &(Slice){i, 1, slice->cols, slice->values + row * slice->cols, slice->coded}));
    }
    return STATUS_OK;
}

static Status merge_slice(void *reading, const Slice *slice)
{
    const Reading *r = reading;
    TRY(read_finite(r->merged, r->tensor->parameter, slice));
    if (dtype_is_quantised(r->shape.dtype))
        round_as_quantised(r, slice);
    if (r->down)
        TRY(add_adapter(r, slice));
    if (r->tensor->rows)
        TRY(replace_rows(r, slice));
    return r->visit(r->context, slice);
}

Status merged_read(const Merged *merged, const MergedTensor *tensor, int threads, SliceVisitor *visit,
                   void *context)
{
    Reading r = {merged, tensor, merged_shape(merged, tensor), threads, .visit = visit, .context = context};
    const StoredTensor *stored = weights_find_source(&merged->model, tensor->parameter, merged->base);
    if (is_copied_from(tensor->parameter, r.shape.dtype, stored))
        r.shape.dtype = DTYPE_F32; /* it is read as training had it */
    Status status = r.shape.dtype == DTYPE_NF4 ? find_nf4_scales(&r) : STATUS_OK;
    if (status == STATUS_OK && tensor->down)
        status = tensor->parameter->experts ? read_adapter_of_experts(&r) : read_adapter(&r);
    if (status == STATUS_OK)
        status = slices_each(r.shape, merge_slice, &r);
    free(r.scales);
    free(r.down);
    free(r.all_up);
    return status;
}
