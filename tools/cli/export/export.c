#include "tools/cli/export/export.h"

#include <math.h>
#include <stdlib.h>

#include "engine/base/random.h"
#include "kernels/cpu/device.h"
#include "models/classes.h"
#include "models/source/adapter_base.h"
#include "tools/job/classify/preprocessor.h"
#include "tools/cli/export/modelfile.h"
#include "tools/train/result/model_card.h"
#include "tools/train/result/out_folder.h"
#include "tools/train/result/seals.h"

#define F16_OVERFLOW 65520.0f /* the least value that rounds to infinity */
#define BF16_OVERFLOW 0x1.ffp127f

const char *export_dtype_name(ExportDtype dtype)
{
    static const char *const names[] = {
        [EXPORT_F16] = "f16", [EXPORT_BF16] = "bf16", [EXPORT_Q8_0] = "q8_0", [EXPORT_F32] = "f32"};
    return names[dtype];
}

static Status check_options(const Options *o, bool as_gguf)
{
    if (!o->model)
        return FAIL_USAGE("this command needs --model, such as the folder that heft train wrote");
    if (!o->out || !o->out[0])
        return FAIL_USAGE("this command needs --out PATH, a folder or a name that ends in .gguf");
    if (!as_gguf && names_gguf_file(o->out))
        return FAIL_USAGE("--format hf writes a folder, and --out %s names a GGUF file; give --format gguf",
                          o->out);
    if (!as_gguf && o->origin.dtype != UNSET && o->dtype == EXPORT_Q8_0)
        return FAIL_USAGE("--dtype q8_0 is for GGUF alone; add --format gguf, or choose f16, bf16 or f32");
    if (!as_gguf && o->system)
        return FAIL_USAGE("--system goes into Ollama's Modelfile; add --format gguf, or leave it out");
    if (as_gguf && o->origin.shard_size == GIVEN)
        return FAIL_USAGE("--shard-size is for --format hf; a GGUF file is written whole");
    return STATUS_OK;
}

static Status open_chat(Export *e)
{
    const Options *o = e->options;
    bool needed = e->out.file.text[0] || o->chat_template;
    bool classifies = config_classifies(&e->source.config);
    if (classifies && needed)
        return FAIL_USAGE(
            "%s is a classifier, which has no GGUF form and no chat template; use --format hf alone",
            o->model);
    if (config_task(&e->source.config) == TASK_IMAGE_CLASSES)
        return STATUS_OK;
    const char *folder;
    TRY(source_tokenizer_folder(&e->source, &folder));
    if (!folder && needed)
        return FAIL("%s: it has no tokenizer.json, which %s needs; add the model's own", o->model,
                    e->out.file.text[0] ? "a GGUF file" : "a chat template");
    Status status = classifies ? STATUS_OK : result_chat_open(&e->source, o, &e->chat);
    if (status == STATUS_OK && folder)
        status = tokenizer_open(folder, &e->tokenizer);
    if (status == STATUS_OK || needed)
        return status;
    report_warning(e->reporter,
                   "%s\nSo the tokenizer's files are copied, and the stop tokens left as they are",
                   status_message());
    chat_template_close(e->chat);
    e->chat = NULL;
    return STATUS_OK;
}

/* That of its largest tensor, since norms are sometimes kept wider. */
static ExportDtype dtype_of_base(const Merged *merged)
{
    Dtype dtype = DTYPE_F32;
    int64_t most = 0;
    for (const MergedTensor *t = merged->tensors.items; t < merged->tensors.items + merged->tensors.count;
         t++)
        if (t->parameter->source == FROM_BASE && shape_elements(merged_shape(merged, t)) > most) {
            most = shape_elements(merged_shape(merged, t));
            dtype = weights_find(&merged->model, t->parameter, merged->base)->dtype;
        }
    return dtype == DTYPE_F16 ? EXPORT_F16 : dtype == DTYPE_BF16 ? EXPORT_BF16 : EXPORT_F32;
}

static Status open_weights(Export *e)
{
    Config *config = &e->source.config;
    const Lora *lora = source_has_adapter(&e->source) ? &e->source.lora : NULL;
    TRY(source_open_weights(&e->source, &e->base));
    if (classes_supply_pooler(config, e->base, lora) || config->new_head)
        return FAIL(
            "%s has no trained classifier head; train one with heft train, and export that run's --out",
            e->options->model);
    TRY(destination_spare_weights(&e->out, e->base));
    if (lora)
        TRY(destination_spare_weights(&e->out, lora->files));
    TRY(merged_open(config, e->base, lora, e->reporter, &e->merged));
    if (lora)
        TRY(record_merge(&e->source));
    e->is_fine_tune = is_file(path_join(e->source.base.folder.text, METRICS_FILE).text);
    if (lora && lora->base_bits != 16)
        report_note(e->reporter,
                    "the adapter was trained against a %d-bit base, so it is merged into those "
                    "values, not the original ones",
                    lora->base_bits);
    if (e->merged.unties_head)
        report_note(e->reporter,
                    "the adapter changes the head and the embeddings differently, so the two are untied");
    for (int64_t i = 0; i < e->merged.tensors.count; i++)
        e->value_count += shape_elements(merged_shape(&e->merged, &e->merged.tensors.items[i]));
    return STATUS_OK;
}

Status export_open(const Options *o, const Reporter *reporter, Export *e)
{
    e->options = o;
    e->reporter = reporter;
    bool as_gguf = o->origin.format > DEFAULTED ? o->format == EXPORT_GGUF
                                                : o->out && names_gguf_file(o->out);
    TRY(check_options(o, as_gguf));
    TRY(destination_choose(o->out, as_gguf, o->overwrite, &e->out));
    if (as_gguf)
        TRY(modelfile_check_name(e->out.file.text));
    TRY(source_open(o->model, o->revision, o->adapter, reporter, &e->source));
    e->source.preprocess_as_read = true;
    source_assume_preprocess(&e->source, reporter);
    TRY(destination_spare_inputs(&e->out, o));
    TRY(destination_check(&e->out, &e->source));
    if (!e->source.base.folder.text[0])
        return source_check_has_files(&e->source);
    TRY(open_chat(e));
    TRY(open_weights(e));
    e->dtype = o->origin.dtype != UNSET ? (ExportDtype)o->dtype
               : as_gguf                ? EXPORT_F16
                                        : dtype_of_base(&e->merged);
    return STATUS_OK;
}

void export_close(Export *e)
{
    destination_close(&e->out);
    merged_close(&e->merged);
    weight_files_close(e->base);
    chat_template_close(e->chat);
    tokenizer_close(e->tokenizer);
    source_close(&e->source);
    free(e->ollama_command);
}

typedef struct {
    Export *e;
    const MergedTensor *tensor;
    ExportDtype dtype;
    SliceVisitor *write;
    void *context;
} Writing;

static Status check_range(const Writing *w, const float *values, int64_t count)
{
    static const float limits[] = {[EXPORT_F16] = F16_OVERFLOW,
                                   [EXPORT_BF16] = BF16_OVERFLOW,
                                   [EXPORT_Q8_0] = 127 * 65504.0f, /* its scales are fp16 */
                                   [EXPORT_F32] = INFINITY};
    if (floats_fit_f16(values, count))
        return STATUS_OK;
    for (int64_t i = 0; i < count; i++)
        if (!(fabsf(values[i]) < limits[w->dtype]))
            return FAIL("%s holds %g, which is too large for %s; %s", w->tensor->name, (double)values[i],
                        export_dtype_name(w->dtype),
                        fabsf(values[i]) < BF16_OVERFLOW ? "use --dtype bf16" : "the weights are damaged");
    return STATUS_OK;
}

/* A fine-tune moves most weights by less than half a 16-bit step from where the base had them, so rounding to
 * nearest would put them back. This rounds them at random, right on average and the same in every export. */
static void round_stochastically(const Writing *w, const Slice *slice)
{
    uint64_t key = random_fold_text(0, w->tensor->name);
    int64_t first = slice->first_row * slice->cols;
    for (int64_t i = 0; i < slice->rows * slice->cols; i++) {
        float value = slice->values[i];
        uint32_t noise = random_bits(key, (uint32_t)(first + i));
        float rounded = w->dtype == EXPORT_BF16 ? bf16_to_float(bf16_from_float_stochastic(value, noise))
                                                : f16_to_float(f16_from_float_stochastic(value, noise));
        slice->values[i] = isfinite(rounded) ? rounded : value;
    }
}

static Status write_slice(void *writing, const Slice *slice)
{
    const Writing *w = writing;
    Export *e = w->e;
    Status stop = e->stop_asked ? e->stop_asked() : STATUS_OK;
    if (stop != STATUS_OK) {
        status_describe("stopped by a signal; nothing was exported");
        return stop;
    }
    TRY(check_range(w, slice->values, slice->rows * slice->cols));
    bool is_tuned = e->is_fine_tune || w->tensor->down || w->tensor->parameter->adapter;
    if (is_tuned && (w->dtype == EXPORT_BF16 || w->dtype == EXPORT_F16))
        round_stochastically(w, slice);
    TRY(w->write(w->context, slice));
    e->values_done += slice->rows * slice->cols;
    report_progress(e->reporter, "export",
                    (int64_t)((double)e->values_done / (double)e->value_count * (double)e->bytes), e->bytes);
    return STATUS_OK;
}

Status export_tensor(Export *e, const MergedTensor *tensor, ExportDtype dtype, SliceVisitor *write,
                     void *context)
{
    const Option *threads = &e->options->threads;
    return merged_read(&e->merged, tensor,
                       threads->origin != UNSET ? (int)threads->integer : cpu_default_threads(), write_slice,
                       &(Writing){e, tensor, dtype, write, context});
}

static Status write_card(const Export *e)
{
    const Destination *out = &e->out;
    bool as_gguf = out->file.text[0], adapted = source_has_adapter(&e->source);
    Path about =
        path_format("A model in %s, with %s weights%s.",
                    as_gguf ? "GGUF, for llama.cpp and Ollama" : "transformers' format",
                    export_dtype_name(e->dtype), adapted ? " into which a LoRA adapter is merged" : "");
    char *use = as_gguf ? ollama_create_command(out->title.text, e->modelfile.text) : NULL;
    const char *relation = adapted ? "finetune" : as_gguf ? "quantized" : NULL;
    Card card = {
        &e->source, e->options, COMMAND_EXPORT, out->title.text, as_gguf ? "gguf" : "transformers", relation,
        about.text, use,        out->file.text};
    Path name = sealed_name(out->folder.text, CARD_FILE, card.subject);
    Status status = card_write(&card, destination_draft(out, name.text).text);
    free(use);
    return status;
}

Status export_write(Export *e, Status (*stop_asked)(void))
{
    e->stop_asked = stop_asked;
    TRY(e->out.file.text[0] ? export_write_gguf(e) : export_write_hf(e));
    TRY(write_card(e));
    return destination_finish(&e->out, &e->source);
}
