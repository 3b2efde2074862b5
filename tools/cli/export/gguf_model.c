/* An export as a GGUF file, with a Modelfile beside it. */
#include <stdlib.h>

#include "data/gguf/tokens.h"
#include "tools/cli/export/architecture.h"
#include "tools/cli/export/export.h"
#include "tools/cli/export/modelfile.h"
#include "tools/train/result/seals.h"

static const struct {
    GgufDtype of_tensors;
    uint32_t file_type; /* llama.cpp's number for a file that is mostly of those */
} DTYPES[] = {[EXPORT_F16] = {GGUF_F16, 1},
              [EXPORT_BF16] = {GGUF_BF16, 32},
              [EXPORT_Q8_0] = {GGUF_Q8_0, 7},
              [EXPORT_F32] = {GGUF_F32, 0}};

typedef struct {
    Gguf file;
    StopTokens stops;
    TokenFacts tokens;
    ChatPieces pieces;
} Draft;

static bool is_vector(const Export *e, const MergedTensor *tensor)
{
    return stored_form(&e->merged.model, tensor->parameter).rank == 1;
}

/* llama.cpp adds and scales by fp32 alone. */
static ExportDtype dtype_for(const Export *e, const MergedTensor *tensor)
{
    if (is_vector(e, tensor) || text_ends_with(tensor->name, ".wpe.weight"))
        return EXPORT_F32;
    bool uneven = e->dtype == EXPORT_Q8_0 && merged_shape(&e->merged, tensor).cols % Q8_0_BLOCK != 0;
    return uneven ? EXPORT_F16 : e->dtype;
}

static void declare_tensors(const Export *e, Gguf *file)
{
    const Config *config = &e->source.config;
    const char *uneven = NULL;
    for (int64_t i = 0; i < e->merged.tensors.count; i++) {
        const MergedTensor *tensor = &e->merged.tensors.items[i];
        Shape shape = merged_shape(&e->merged, tensor);
        ExportDtype dtype = dtype_for(e, tensor);
        if (!uneven && e->dtype == EXPORT_Q8_0 && dtype == EXPORT_F16)
            uneven = tensor->name;
        gguf_add_tensor(file, architecture_tensor_name(config, tensor->name).text, DTYPES[dtype].of_tensors,
                        is_vector(e, tensor) ? 0 : shape.rows, shape.cols);
    }
    if (config->rope.scaling == ROPE_OTHER)
        gguf_add_tensor(file, "rope_freqs.weight", GGUF_F32, 0, config->heads.size / 2);
    if (uneven)
        report_note(e->reporter,
                    "q8_0 needs rows of a multiple of %d elements, so %s and any like it are f16", Q8_0_BLOCK,
                    uneven);
}

/* The tokenizer's own EOS is first, since llama.cpp gives that one to the template as `eos_token`. */
static Status find_stops(const Export *e, StopTokens *stops)
{
    StopTokens all = {0}, configured;
    TRY(source_stop_tokens(&e->source, &configured));
    add_stop_token(&all, tokenizer_eos(e->tokenizer));
    if (e->chat)
        add_stop_token(&all, chat_end_token(e->chat, e->tokenizer));
    for (int i = 0; i < configured.count; i++)
        add_stop_token(&all, configured.ids[i]);
    for (int i = 0; i < all.count; i++)
        if (all.ids[i] < e->source.config.vocabulary)
            add_stop_token(stops, all.ids[i]);
    return stops->count ? STATUS_OK
                        : FAIL("%s has no token that ends a text, which llama.cpp needs; name one as "
                               "\"eos_token_id\" in its " MODEL_CONFIG,
                               e->options->model);
}

static Status describe(const Export *e, Draft *d)
{
    TRY(architecture_describe(&d->file, &e->source.config, e->reporter));
    gguf_set_count(&d->file, "general.file_type", DTYPES[e->dtype].file_type);
    gguf_set_count(&d->file, "general.quantization_version", 2);
    TRY(find_stops(e, &d->stops));
    if (e->chat) {
        chat_pieces_find(e->chat, e->tokenizer, e->reporter, &d->pieces);
        gguf_set_text(&d->file, "tokenizer.chat_template", chat_template_source(e->chat));
    }
    if (e->options->system && !d->pieces.system_opening)
        return FAIL_USAGE("--system needs a chat template that takes a system message and that Ollama can "
                          "follow; give one with --chat-template, or leave --system out");
    TokenSettings settings = {NULL,         e->tokenizer,   e->source.config.vocabulary,
                              d->stops.ids, d->stops.count, d->pieces.opening};
    TRY(source_tokenizer_folder(&e->source, &settings.folder));
    TRY(gguf_set_tokens(&d->file, &settings, e->out.title.text, e->reporter, &d->tokens));
    if (e->source.config.family == &QWEN3 && !text_equal(d->tokens.scheme.splitter, "qwen2"))
        report_warning(e->reporter,
                       "Ollama tokenises for every qwen3 model as Qwen does, and this tokenizer differs");
    declare_tensors(e, &d->file);
    return STATUS_OK;
}

typedef struct {
    const Gguf *file;
    int64_t index;
    int32_t head_size; /* of a tensor whose rows are interleaved; else 0 */
    float scale;
} Sink;

/* Row i of a head's first half goes to 2i, and of its second half to 2i + 1. */
static int64_t interleaved(int64_t row, int64_t head_size)
{
    int64_t within = row % head_size, half = head_size / 2;
    return row - within + 2 * (within % half) + within / half;
}

static Status write_slice(void *sink, const Slice *slice)
{
    const Sink *to = sink;
    for (int64_t i = 0; to->scale != 1 && i < slice->rows * slice->cols; i++)
        slice->values[i] *= to->scale;
    if (!to->head_size)
        return gguf_write_rows(to->file, to->index, slice->first_row, slice->rows, slice->values,
                               slice->coded);
    if (to->file->tensors.items[to->index].rows == 0) { /* a bias has an element for each row */
        float *moved = slice->coded;
        for (int64_t i = 0; i < slice->cols; i++)
            moved[interleaved(i, to->head_size)] = slice->values[i];
        return gguf_write_rows(to->file, to->index, 0, 1, moved, slice->values);
    }
    for (int64_t row = 0; row < slice->rows; row++)
        TRY(gguf_write_rows(to->file, to->index, interleaved(slice->first_row + row, to->head_size), 1,
                            slice->values + row * slice->cols, slice->coded));
    return STATUS_OK;
}

/* llama.cpp divides each frequency by its element of this last tensor. */
static Status write_rope_factors(const Config *config, const Gguf *file)
{
    float factors[MAX_HEAD_SIZE / 2], room[MAX_HEAD_SIZE / 2];
    for (int i = 0; i < config->heads.size / 2; i++)
        factors[i] = unscaled_frequency(config, i) / config->frequencies[i];
    return gguf_write_rows(file, file->tensors.count - 1, 0, 1, factors, room);
}

static Status write_tensors(Export *e, Gguf *file)
{
    const Config *config = &e->source.config;
    TRY(gguf_create(file, destination_draft(&e->out, e->out.file.text).text));
    for (int64_t i = 0; i < e->merged.tensors.count; i++) {
        const MergedTensor *tensor = &e->merged.tensors.items[i];
        Sink sink = {file, i, architecture_interleaves(config, tensor->name) ? config->heads.size : 0,
                     architecture_scale(config, tensor->name)};
        TRY(export_tensor(e, tensor, dtype_for(e, tensor), write_slice, &sink));
    }
    if (config->rope.scaling == ROPE_OTHER)
        TRY(write_rope_factors(config, file));
    return gguf_finish(file);
}

static Status write_draft(Export *e, Draft *d)
{
    const Destination *out = &e->out;
    TRY(describe(e, d));
    e->bytes = gguf_file_bytes(&d->file);
    TRY(destination_begin(&e->out, e->bytes));
    e->modelfile = sealed_name(out->folder.text, MODELFILE, out->file.text);
    e->ollama_command =
        ollama_create_command(out->title.text, path_join(out->folder.text, e->modelfile.text).text);
    Modelfile modelfile = {out->file.text,      e->tokenizer,
                           &d->stops,           e->chat ? &d->pieces : NULL,
                           d->tokens.added_bos, e->options->system};
    TRY(modelfile_write(&modelfile, destination_draft(out, e->modelfile.text).text));
    return write_tensors(e, &d->file);
}

Status export_write_gguf(Export *e)
{
    Draft draft = {0};
    Status status = write_draft(e, &draft);
    chat_pieces_free(&draft.pieces);
    gguf_close(&draft.file);
    return status;
}
