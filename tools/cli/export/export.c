#include "tools/cli/export/export.h"

#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "kernels/cpu/device.h"
#include "models/io/classes.h"
#include "models/source/adapter_base.h"
#include "tools/cli/export/modelfile.h"
#include "tools/train/result/inputs.h"
#include "tools/train/result/model_card.h"
#include "tools/train/result/model_files.h"

#define GGUF_ENDING ".gguf"
#define SMALL_FILES (32 * MIB) /* room for a large tokenizer's */

static bool names_gguf_file(const char *out)
{
    size_t length = strlen(out), ending = strlen(GGUF_ENDING);
    return length >= ending && strcasecmp(out + length - ending, GGUF_ENDING) == 0 && !is_folder(out);
}

static Status check_options(const Options *o, bool as_gguf)
{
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

static void name_result(Export *e, bool as_gguf)
{
    const char *out = e->options->out, *name = path_name(out);
    if (names_gguf_file(out)) {
        e->out = (OutFolder){path_parent(out), path_format("%s", name)};
        e->title = path_format("%.*s", (int)(strlen(name) - strlen(GGUF_ENDING)), name);
    } else {
        e->out = (OutFolder){path_format("%s", out), path_format("%s", as_gguf ? "model" GGUF_ENDING : "")};
        e->title = path_resolved_name(out);
    }
}

static Status check_out(const Export *e)
{
    const char *folder = e->out.path.text;
    TRY(inputs_check_spared(&e->out, e->options, NULL));
    if (!e->out.file.text[0] &&
        (same_file(folder, e->source.base.folder.text) || same_file(folder, e->source.adapter.folder.text)))
        return FAIL("%s holds the model that is being exported; choose another --out", folder);
    return out_check(&e->out, e->options->overwrite);
}

static Status open_chat(Export *e)
{
    const Options *o = e->options;
    bool needed = e->out.file.text[0] || o->chat_template;
    bool classifies = !e->source.config.causal;
    if (classifies && needed)
        return FAIL_USAGE(
            "%s is a classifier, which has no GGUF form and no chat template; use --format hf alone",
            o->model);
    if (e->source.config.takes_images)
        return STATUS_OK;
    const char *folder;
    TRY(source_tokenizer_folder(&e->source, &folder));
    if (!folder && needed)
        return FAIL("%s: it has no tokenizer.json, which %s needs; add the model's own", o->model,
                    e->out.file.text[0] ? "a GGUF file" : "a chat template");
    ChatDate date;
    Status status = classifies ? STATUS_OK : chat_date_parse(o->chat_date, &date);
    if (status == STATUS_OK && !classifies)
        status = source_open_chat_template(&e->source, o->chat_template, date.text, &e->chat, &e->chat_given);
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
    if (classes_supply_pooler(config, e->base.files, lora) || config->new_head)
        return FAIL(
            "%s has no trained classifier head; train one with heft train, and export that run's --out",
            e->options->model);
    TRY(inputs_check_weights_spared(&e->out, e->base.files));
    if (lora)
        TRY(inputs_check_weights_spared(&e->out, lora->files));
    TRY(merged_open(config, e->base.files, lora, e->reporter, &e->merged));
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
    TRY(options_require(o, "model"));
    TRY(options_require(o, "out"));
    bool as_gguf = o->origin.format > DEFAULTED ? o->format == EXPORT_GGUF : names_gguf_file(o->out);
    TRY(check_options(o, as_gguf));
    if (o->origin.offload == GIVEN || o->origin.offload_layers == GIVEN || o->origin.offload_dir == GIVEN)
        report_note(reporter,
                    "export holds only a slice of the weights at a time, so it has none to offload");
    name_result(e, as_gguf);
    TRY(folder_check_writable(e->out.path.text));
    if (as_gguf)
        TRY(modelfile_check_name(e->out.file.text));
    TRY(source_open(o->model, o->revision, o->adapter, reporter, &e->source));
    e->source.preprocess_as_read = true;
    source_assume_preprocess(&e->source, reporter);
    TRY(check_out(e));
    TRY(source_check_has_files(&e->source));
    TRY(open_chat(e));
    e->writer =
        (WeightWriter){&e->merged, .keeps_fp32 = o->origin.dtype == UNSET, .reporter = reporter,
                       .threads = o->origin.threads != UNSET ? (int)o->threads : cpu_default_threads()};
    TRY(open_weights(e));
    e->writer.dtype = o->origin.dtype != UNSET ? o->dtype
                      : as_gguf                ? EXPORT_F16
                                               : export_dtype_of_base(&e->merged);
    return STATUS_OK;
}

void export_close(Export *e)
{
    Path draft = out_draft_folder(&e->out);
    if (e->drafting && is_folder(draft.text))
        path_remove(draft.text);
    if (e->drafting && e->made_folder)
        rmdir(e->out.path.text);
    out_unlock(&e->out);
    merged_close(&e->merged);
    weight_files_close(e->base.files);
    chat_template_close(e->chat);
    tokenizer_close(e->tokenizer);
    source_close(&e->source);
    free(e->ollama_command);
}

Status export_begin_draft(Export *e)
{
    const char *folder = e->out.path.text;
    e->made_folder = !is_folder(folder);
    TRY(folder_make(folder));
    TRY(out_lock(&e->out));
    e->drafting = true;
    Path draft = out_draft_folder(&e->out);
    if (is_folder(draft.text)) /* of an export that was killed */
        TRY(path_remove(draft.text));
    int64_t needed = e->writer.bytes + MIN(e->writer.bytes, SMALL_FILES),
            available = folder_free_bytes(folder);
    if (needed > available)
        return FAIL(
            "%s: the export needs %lld MiB, and its disk has %lld MiB free; make room, or choose another "
            "--out or a smaller --dtype",
            folder, (long long)divide_up(needed, MIB), (long long)(available / MIB));
    return folder_make(draft.text);
}

static Status write_hf(Export *e)
{
    static const Dtype dtypes[] = {
        [EXPORT_F16] = DTYPE_F16, [EXPORT_BF16] = DTYPE_BF16, [EXPORT_F32] = DTYPE_F32};
    e->writer.bytes = export_safetensors_bytes(&e->writer);
    TRY(export_begin_draft(e));
    Path draft = out_draft_folder(&e->out);
    SavedText text = saved_text_of(e->chat, &e->chat_given, e->tokenizer);
    ModelFiles files = {&e->source, draft.text, dtypes[e->writer.dtype], &text,
                        .unties_head = e->merged.unties_head};
    Status status = model_files_write(&files);
    free(text.template);
    TRY(status);
    return export_safetensors(&e->writer, draft.text, e->options->shard_size);
}

static Status write_model_card(const Export *e)
{
    bool as_gguf = e->out.file.text[0], adapted = source_has_adapter(&e->source);
    Path about = path_format("A model in %s, with %s weights%s.",
                             as_gguf ? "GGUF, for llama.cpp and Ollama" : "transformers' format",
                             export_dtype_name(e->writer.dtype),
                             adapted ? " into which a LoRA adapter is merged" : "");
    char *use = as_gguf ? ollama_create_command(e->title.text, e->modelfile.text) : NULL;
    const char *relation = adapted ? "finetune" : as_gguf ? "quantized" : NULL;
    ModelCard card = {&e->source, e->options, "export", e->title.text, as_gguf ? "gguf" : "transformers",
                      relation,   about.text, use};
    Status status = model_card_write(&card, &e->out);
    free(use);
    return status;
}

Status export_write(Export *e, Status (*stop_asked)(void))
{
    const OutFolder *out = &e->out;
    e->writer.stop_asked = stop_asked;
    TRY(out->file.text[0] ? export_write_gguf(e) : write_hf(e));
    TRY(write_model_card(e));
    TRY(out_check(out,
                  e->options->overwrite)); /* again, since the folder was not yet locked the first time */
    TRY(out_check_draft(out));
    Path draft = out_draft_folder(out);
    if (!out->file.text[0])
        TRY(owned_list_in_card(draft.text, checksummed_name(out->path.text, CARD_FILE, "").text));
    TRY(folder_sync(draft.text));
    e->drafting = false;
    return out_publish(out);
}
