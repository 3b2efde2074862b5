#include "tools/job/export/export.h"

#include <stdlib.h>

#include "kernels/cpu/device.h"
#include "models/io/classes.h"
#include "tools/job/applied_once.h"
#include "tools/job/classify/preprocessor.h"
#include "tools/job/export/modelfile.h"
#include "tools/job/result/model_card.h"
#include "tools/job/result/out_folder.h"
#include "tools/job/result/seals.h"

static Status check_options(const Options *o, bool as_gguf)
{
    if (!o->model.text)
        return FAIL_USAGE("this command needs --model, such as the folder that heft train wrote");
    if (!o->out.text || !o->out.text[0])
        return FAIL_USAGE("this command needs --out PATH, a folder or a name that ends in .gguf");
    if (!as_gguf && names_gguf_file(o->out.text))
        return FAIL_USAGE("--format hf writes a folder, and --out %s names a GGUF file; give --format gguf",
                          o->out.text);
    if (!as_gguf && o->dtype.origin != UNSET && o->dtype.integer == EXPORT_Q8_0)
        return FAIL_USAGE("--dtype q8_0 is for GGUF alone; add --format gguf, or choose f16, bf16 or f32");
    if (!as_gguf && o->system.text)
        return FAIL_USAGE("--system goes into Ollama's Modelfile; add --format gguf, or leave it out");
    if (as_gguf && o->shard_size.origin == GIVEN)
        return FAIL_USAGE("--shard-size is for --format hf; a GGUF file is written whole");
    return STATUS_OK;
}

static Status open_chat(Export *e)
{
    const Options *o = e->options;
    bool needed = e->out.file.text[0] || o->chat_template.text;
    bool classifies = !e->source.config.causal;
    if (classifies && needed)
        return FAIL_USAGE(
            "%s is a classifier, which has no GGUF form and no chat template; use --format hf alone",
            o->model.text);
    if (e->source.config.takes_images)
        return STATUS_OK;
    const char *folder;
    TRY(source_tokenizer_folder(&e->source, &folder));
    if (!folder && needed)
        return FAIL("%s: it has no tokenizer.json, which %s needs; add the model's own", o->model.text,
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

static Status open_weights(Export *e)
{
    Config *config = &e->source.config;
    const Lora *lora = source_has_adapter(&e->source) ? &e->source.lora : NULL;
    TRY(source_open_weights(&e->source, &e->base));
    if (classes_supply_pooler(config, e->base, lora) || config->new_head)
        return FAIL(
            "%s has no trained classifier head; train one with heft train, and export that run's --out",
            e->options->model.text);
    TRY(destination_spare_weights(&e->out, e->base));
    if (lora)
        TRY(destination_spare_weights(&e->out, lora->files));
    TRY(merged_open(config, e->base, lora, e->reporter, &e->merged));
    if (lora)
        TRY(record_merge(&e->source));
    e->writer.is_fine_tune = is_file(path_join(e->source.base.folder.text, METRICS_FILE).text);
    if (lora && lora->base_bits != 16)
        report_note(e->reporter,
                    "the adapter was trained against a %d-bit base, so it is merged into those "
                    "values, not the original ones",
                    lora->base_bits);
    if (e->merged.unties_head)
        report_note(e->reporter,
                    "the adapter changes the head and the embeddings differently, so the two are untied");
    for (int64_t i = 0; i < e->merged.tensors.count; i++)
        e->writer.value_count += shape_elements(merged_shape(&e->merged, &e->merged.tensors.items[i]));
    return STATUS_OK;
}

Status export_open(const Options *o, const Reporter *reporter, Export *e)
{
    e->options = o;
    e->reporter = reporter;
    bool as_gguf = o->format.origin > DEFAULTED ? o->format.integer == EXPORT_GGUF
                                                : o->out.text && names_gguf_file(o->out.text);
    TRY(check_options(o, as_gguf));
    TRY(destination_choose(o->out.text, as_gguf, o->overwrite.integer, &e->out));
    if (as_gguf)
        TRY(modelfile_check_name(e->out.file.text));
    TRY(source_open(o->model.text, o->revision.text, o->adapter.text, reporter, &e->source));
    e->source.preprocess_as_read = true;
    source_assume_preprocess(&e->source, reporter);
    TRY(destination_spare_inputs(&e->out, o));
    TRY(destination_check(&e->out, &e->source));
    if (!e->source.base.folder.text[0])
        return source_check_not_shape(&e->source);
    TRY(open_chat(e));
    e->writer = (WeightWriter){&e->merged, .keeps_fp32 = o->dtype.origin == UNSET, .reporter = reporter,
                               .threads = o->threads.origin != UNSET ? (int)o->threads.integer
                                                                     : cpu_default_threads()};
    TRY(open_weights(e));
    e->writer.dtype = o->dtype.origin != UNSET ? (ExportDtype)o->dtype.integer
                      : as_gguf                ? EXPORT_F16
                                               : export_dtype_of_base(&e->merged);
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

static Status write_hf(Export *e)
{
    static const Dtype dtypes[] = {
        [EXPORT_F16] = DTYPE_F16, [EXPORT_BF16] = DTYPE_BF16, [EXPORT_F32] = DTYPE_F32};
    e->writer.bytes = export_safetensors_bytes(&e->writer);
    TRY(destination_begin(&e->out, e->writer.bytes));
    Path draft = destination_draft(&e->out, "");
    ModelFiles files = {&e->source, draft.text, dtypes[e->writer.dtype], saved_chat_of(e->chat, e->tokenizer),
                        .unties_head = e->merged.unties_head};
    Status status = model_files_write(&files);
    free(files.chat.source);
    TRY(status);
    return export_safetensors(&e->writer, draft.text, e->options->shard_size.integer);
}

static Status write_card(const Export *e)
{
    const Destination *out = &e->out;
    bool as_gguf = out->file.text[0], adapted = source_has_adapter(&e->source);
    Path about = path_format("A model in %s, with %s weights%s.",
                             as_gguf ? "GGUF, for llama.cpp and Ollama" : "transformers' format",
                             export_dtype_name(e->writer.dtype),
                             adapted ? " into which a LoRA adapter is merged" : "");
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
    e->writer.stop_asked = stop_asked;
    TRY(e->out.file.text[0] ? export_write_gguf(e) : write_hf(e));
    TRY(write_card(e));
    return destination_finish(&e->out, &e->source);
}
