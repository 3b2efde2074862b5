#include "models/io/stored.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "data/files.h"
#include "models/io/slices.h"
#include "models/io/towers.h"

#define COMPARED_ELEMENTS (64 * KIB) /* at a time */

bool is_read_from(const Parameter *parameter, WeightSet set)
{
    return parameter->source == (set == WEIGHTS_OF_ADAPTER ? FROM_ADAPTER : FROM_BASE);
}

bool is_saved_in(const Parameter *parameter, WeightSet set)
{
    return parameter->adapter == (set == WEIGHTS_OF_ADAPTER);
}

static StoredTensor form_of_experts(const TensorInfo *info, const Parameter *parameter)
{
    int64_t experts = parameter->experts, out = info->shape.rows / experts, in = info->shape.cols;
    if (info->rank == 3)
        return (StoredTensor){
            info->name, info->shape.dtype, 3, {experts, out, in}, .parting = parameter->parting};
    StoredTensor form = {info->name, info->shape.dtype, 2};
    form.shape[parameter->transposed] = out;
    form.shape[!parameter->transposed] = in;
    form.shape[parameter->experts_last] *= experts;
    return form;
}

StoredTensor stored_form(const Model *model, const Parameter *parameter)
{
    const TensorInfo *info = graph_tensor(model->graph, parameter->tensor);
    Dtype dtype = info->shape.dtype;
    int64_t rows = info->shape.rows, cols = info->shape.cols, side = parameter->kernel;
    if (side)
        return (StoredTensor){info->name, dtype, 4, {rows, cols / (side * side), side, side}};
    if (parameter->depthwise)
        return (StoredTensor){info->name, dtype, 3, {rows, 1, cols}};
    if (parameter->experts)
        return form_of_experts(info, parameter);
    if (info->rank == 3)
        return (StoredTensor){info->name, dtype, 3, {1, rows, cols}};
    if (info->rank == 1)
        return (StoredTensor){info->name, dtype, 1, {cols}};
    return parameter->transposed ? (StoredTensor){info->name, dtype, 2, {cols, rows}}
                                 : (StoredTensor){info->name, dtype, 2, {rows, cols}};
}

void enter_names(json_t *object, const StoredTensor *tensor, const char *value)
{
    if (!tensor->parting)
        json_object_set_new(object, tensor->name, json_string(value));
    for (int64_t i = 0; tensor->parting && i < piece_count(tensor); i++)
        json_object_set_new(object, piece_name(tensor, i).text, json_string(value));
}

Name *add_batch_counters(StoredTensors *tensors)
{
    int64_t count = tensors->count;
    Name *names = host_zeroed(count, sizeof *names);
    for (int64_t i = 0; i < count; i++) {
        const char *name = tensors->items[i].name;
        if (!text_ends_with(name, RUNNING_VARIANCE))
            continue;
        names[i] = name_format("%.*s" BATCH_COUNTER, (int)(strlen(name) - strlen(RUNNING_VARIANCE)), name);
        ARRAY_PUSH(tensors, (StoredTensor){names[i].text, .dtype_name = "I64"});
    }
    return names;
}

static const char *without(const char *prefix, const char *name)
{
    return text_starts_with(name, prefix) ? name + strlen(prefix) : name;
}

const char *name_without_adapter(const char *name)
{
    return without(ADAPTER_PREFIX, name);
}

static const char *name_in_source(const Model *model, const Parameter *parameter)
{
    const char *name = graph_tensor(model->graph, parameter->tensor)->name;
    return parameter->source == FROM_BASE ? without(ADAPTER_PREFIX, name) : name;
}

/* The base's other name for a tied table, or else `name`. */
static Name tied_name(const Model *model, const Parameter *parameter, const char *name)
{
    bool unties = model->recipe.lora && model->recipe.lora->unties;
    if (parameter->tensor == model->embeddings && (model->config->tied || unties))
        return name_format(LM_HEAD ".weight");
    return parameter->tensor == model->head && unties
               ? name_format("%s.weight", table_module(model->config, TABLE_EMBEDDINGS))
               : name_format("%s", name);
}

/* A file of the model without its head has no prefix. A text model that transformers took out of a multimodal
 * one is saved under the names that it had there. */
const StoredTensor *weights_find(const Model *model, const Parameter *parameter, const WeightFiles *files)
{
    const Family *family = model->config->family;
    const char *name = name_in_source(model, parameter);
    Name other = name_respelled(family, name), tied = tied_name(model, parameter, name);
    Name older = name_in_older_files(model->config, name),
         older_tied = name_in_older_files(model->config, tied.text);
    Name taken_out = name_beside_towers(family, name);
    const char *spellings[] = {graph_tensor(model->graph, parameter->tensor)->name,
                               name,
                               other.text,
                               older.text,
                               tied.text,
                               older_tied.text,
                               taken_out.text};
    const StoredTensor *stored = NULL;
    for (int i = 0; !stored && i < 2 * COUNT_OF(spellings); i++)
        stored = weight_files_find(files, without(i % 2 ? family->prefix : "", spellings[i / 2]));
    return stored;
}

const StoredTensor *weights_find_source(const Model *model, const Parameter *parameter,
                                        const WeightFiles *base)
{
    return weights_find(model, parameter,
                        parameter->source == FROM_ADAPTER ? model->recipe.lora->files : base);
}

static Path shape_text(const StoredTensor *tensor)
{
    Path text = path_format("[");
    for (int i = 0; i < tensor->rank; i++)
        text_append(text.text, sizeof text.text, "%s%lld", i ? ", " : "", (long long)tensor->shape[i]);
    text_append(text.text, sizeof text.text, "]");
    return text;
}

/* `stored` is null if the files have no such tensor. */
static Status check_form(const WeightFiles *files, const StoredTensor *stored, const StoredTensor *wanted)
{
    if (!stored)
        return FAIL("%s: the tensor %s is missing; check that these weights belong with their configuration",
                    weight_files_path(files), wanted->name);
    if (stored->rank != wanted->rank ||
        memcmp(stored->shape, wanted->shape, wanted->rank * sizeof(int64_t)) != 0)
        return FAIL("%s: %s is %s, but the model needs %s; check that these weights belong with this model",
                    stored->path, stored->name, shape_text(stored).text, shape_text(wanted).text);
    if (stored->dtype != DTYPE_F32 && stored->dtype != DTYPE_BF16 && stored->dtype != DTYPE_F16)
        return FAIL("%s: %s is %s; use weights in F32, F16 or BF16", stored->path, stored->name,
                    stored->dtype_name);
    return STATUS_OK;
}

/* For experts that the files hold apart, and that fall short of the `whole`: names the piece at fault. */
static Status check_pieces(const WeightFiles *files, const StoredTensor *whole)
{
    const StoredTensor *first = weight_files_find(files, piece_name(whole, 0).text);
    for (int64_t i = 0; i < piece_count(whole); i++) {
        Path name = piece_name(whole, i);
        StoredTensor wanted = piece_form(whole, name.text);
        const StoredTensor *piece = weight_files_find(files, name.text);
        TRY(check_form(files, piece, &wanted));
        if (piece->dtype != first->dtype)
            return FAIL("%s: %s is %s, but %s is %s; save a layer's experts in one format", piece->path,
                        piece->name, piece->dtype_name, first->name, first->dtype_name);
    }
    return STATUS_OK;
}

Status weights_find_checked(const Model *model, const Parameter *parameter, const WeightFiles *files,
                            const StoredTensor **found)
{
    const StoredTensor *stored = *found = weights_find(model, parameter, files);
    Parameter as_stored = *parameter;
    as_stored.transposed = stored && is_transposed_in(parameter, stored);
    StoredTensor wanted = stored_form(model, &as_stored);
    wanted.name = stored ? stored->name : name_in_source(model, parameter);
    wanted.parting = stored ? stored->parting : wanted.parting;
    if (wanted.parting && (!stored || stored_elements(stored) != stored_elements(&wanted)))
        TRY(check_pieces(files, &wanted));
    return check_form(files, stored, &wanted);
}

/* The parameter of which the tensor `name` would be a second copy, or null. */
static const Parameter *copy_of(const Model *model, const char *name)
{
    bool of_head = text_equal(name_in_memory(model->config, name).text, LM_HEAD ".weight") ||
                   is_copy_of_table(model->config, TABLE_HEAD, name);
    if (!of_head && !is_copy_of_table(model->config, TABLE_EMBEDDINGS, name))
        return NULL;
    return model_table(model, of_head ? TABLE_HEAD : TABLE_EMBEDDINGS);
}

/* What files often hold and nothing needs: buffers, a pretraining head, and a head that has been replaced. */
static bool is_spare(const Model *model, WeightSet set, const char *name)
{
    static const char *const buffers[] = {".inv_freq", ".position_ids", ".token_type_ids", BATCH_COUNTER,
                                          ".original_module.weight"};
    for (int i = 0; i < COUNT_OF(buffers); i++)
        if (text_ends_with(name, buffers[i]))
            return true;
    if (set == WEIGHTS_OF_BASE && is_of_towers(model->config, name))
        return true;
    const Family *family = model->config->family;
    for (TokenTable table = 0; set == WEIGHTS_OF_BASE && model->recipe.lora && table < TABLE_COUNT; table++) {
        Name own = name_format(
            "%s.weight", model->recipe.lora->tables[table].whole ? table_module(model->config, table) : "");
        if (text_equal(without(family->prefix, name), without(family->prefix, own.text)))
            return true;
    }
    const char *path = without(family->prefix, without(ADAPTER_PREFIX, name));
    for (const char *const *glob = family->unused; set == WEIGHTS_OF_BASE && glob && *glob; glob++)
        if (fnmatch(*glob, path, 0) == 0)
            return true;
    if (!model->config->classes) /* PEFT may save a tied head's rows beside the embeddings' */
        return model->config->tied && text_equal(name, table_rows_name(model->config, TABLE_HEAD).text);
    return text_equal(without(family->head, path), ".weight") ||
           text_equal(without(family->head, path), ".bias");
}

/* Adds to `used` the matrices of the modules that the adapter's configuration leaves out, and tells of them.
 */
static void pass_over_unselected(const Model *model, json_t *used, const Reporter *reporter)
{
    const Lora *lora = model->recipe.lora;
    const Module *first = NULL;
    int count = 0;
    for (const Module *module = model->modules.items; module < model->modules.items + model->modules.count;
         module++) {
        if (!lora_holds(lora, module) || lora_adapts(lora, module))
            continue;
        first = count++ ? first : module;
        json_object_set_new(used, lora_tensor_name(lora, module, "A").text, json_true());
        json_object_set_new(used, lora_tensor_name(lora, module, "B").text, json_true());
    }
    if (first)
        report_warning(reporter,
                       "%s: as in PEFT, the matrices of %d module%s, such as %s, are not applied, since "
                       "\"target_modules\", \"exclude_modules\" or \"layers_to_transform\" leaves them out",
                       weight_files_path(lora->files), count, count > 1 ? "s" : "", first->name.text);
}

static const StoredTensor *first_unused(const Model *model, WeightSet set, const WeightFiles *files,
                                        const Reporter *reporter)
{
    json_t *used = json_object(); /* as a set of names */
    if (set == WEIGHTS_OF_ADAPTER)
        pass_over_unselected(model, used, reporter);
    for (int64_t i = 0; i < model->parameters.count; i++)
        if (is_read_from(&model->parameters.items[i], set))
            enter_names(used, weights_find(model, &model->parameters.items[i], files), "");
    const StoredTensor *unused = NULL;
    for (int i = 0; !unused && i < weight_files_count(files); i++) {
        const StoredTensor *stored = weight_files_at(files, i);
        if (!json_object_get(used, stored->name) &&
            !is_spare(model, set, name_in_memory(model->config, stored->name).text) &&
            !copy_of(model, stored->name))
            unused = stored;
    }
    json_decref(used);
    return unused;
}

Status weights_check(const Model *model, WeightSet set, const WeightFiles *files, const Reporter *reporter)
{
    if (set == WEIGHTS_OF_ADAPTER)
        TRY(model_check_adapter(model));
    for (int64_t i = 0; i < model->parameters.count; i++) {
        const Parameter *parameter = &model->parameters.items[i];
        const StoredTensor *stored;
        if (is_read_from(parameter, set))
            TRY(weights_find_checked(model, parameter, files, &stored));
    }
    const StoredTensor *unused = first_unused(model, set, files, reporter);
    if (unused && set == WEIGHTS_OF_ADAPTER)
        return FAIL(
            "%s: %s is no LoRA matrix of a linear layer in this model; check that the adapter was trained "
            "on it, or merge the adapter with PEFT",
            unused->path, unused->name);
    if (unused)
        report_warning(reporter, "%s: the configuration has no place for %s; it and any like it are left out",
                       unused->path, unused->name);
    return STATUS_OK;
}

/* A slice as bf16, since a copy may have been saved at that precision. `buffer` holds two slices of floats.
 */
static Status read_rounded(const StoredTensor *tensor, int64_t first, int64_t count, float *buffer)
{
    TRY(stored_read(tensor, first, count, buffer));
    dtype_to_floats(buffer + count, buffer, tensor->dtype, count);
    dtype_from_floats(buffer, DTYPE_BF16, buffer + count, count);
    return STATUS_OK;
}

static Status compare(const StoredTensor *a, const StoredTensor *b, bool *same)
{
    *same = a->rank == 2 && a->shape[0] == b->shape[0] && a->shape[1] == b->shape[1] &&
            (a->dtype == DTYPE_F32 || a->dtype == DTYPE_BF16 || a->dtype == DTYPE_F16);
    float *left = host_zeroed(4 * COMPARED_ELEMENTS, sizeof *left), *right = left + 2 * COMPARED_ELEMENTS;
    Status status = STATUS_OK;
    int64_t total = b->shape[0] * b->shape[1];
    for (int64_t first = 0; *same && first < total; first += COMPARED_ELEMENTS) {
        int64_t count = MIN(COMPARED_ELEMENTS, total - first);
        *same = (status = read_rounded(a, first, count, left)) == STATUS_OK &&
                (status = read_rounded(b, first, count, right)) == STATUS_OK &&
                memcmp((void *)left, (void *)right, dtype_bytes(DTYPE_BF16, count)) == 0;
    }
    free(left);
    return status;
}

static Status check_copies_in(const Model *model, const WeightFiles *base, const WeightFiles *files,
                              const char *remedy)
{
    for (int i = 0; files && i < weight_files_count(files); i++) {
        const StoredTensor *copy = weight_files_at(files, i);
        const Parameter *parameter = copy_of(model, copy->name);
        bool is_replaced = parameter && parameter->source == FROM_ADAPTER && files == base;
        const StoredTensor *original =
            parameter && !is_replaced ? weights_find_source(model, parameter, base) : copy;
        bool same = true;
        if (original != copy)
            TRY(compare(copy, original, &same));
        if (!same)
            return FAIL("%s: %s differs from the model's %s; %s", copy->path, copy->name, original->name,
                        remedy);
    }
    return STATUS_OK;
}

Status check_copies(const Model *model, const WeightFiles *base, const WeightFiles *adapter)
{
    TRY(check_copies_in(model, base, base,
                        "to use both, set \"tie_word_embeddings\" to false in config.json"));
    return check_copies_in(model, base, adapter, MERGE_IN_PEFT);
}
