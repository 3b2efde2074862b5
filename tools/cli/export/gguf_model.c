/* An export as a GGUF file, with a Modelfile beside it. */
#include "data/gguf/tokens.h"
#include "models/io/gguf.h"
#include "tools/cli/export/export.h"
#include "tools/cli/export/modelfile.h"

typedef struct {
    GgufModel model;
    StopTokens stops;
    TokenFacts tokens;
    ChatPieces pieces;
} Draft;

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
    TRY(gguf_model_describe(&d->model, &e->source.config, e->writer.dtype, e->reporter));
    TRY(find_stops(e, &d->stops));
    if (e->chat) {
        chat_pieces_find(e->chat, e->tokenizer, e->reporter, &d->pieces);
        gguf_set_text(&d->model.file, "tokenizer.chat_template", chat_template_source(e->chat));
    }
    if (e->options->system && !d->pieces.system_opening)
        return FAIL_USAGE("--system needs a chat template that takes a system message and that Ollama can "
                          "follow; give one with --chat-template, or leave --system out");
    TokenSettings settings = {NULL,           e->tokenizer,      e->source.config.vocabulary, d->stops.ids,
                              d->stops.count, d->pieces.opening, d->model.ollama_needs_merges};
    TRY(source_tokenizer_folder(&e->source, &settings.folder));
    TRY(gguf_set_tokens(&d->model.file, &settings, e->title.text, e->reporter, &d->tokens));
    gguf_model_check_splitter(&d->model, d->tokens.scheme.splitter);
    gguf_model_declare_tensors(&d->model, &e->writer);
    return STATUS_OK;
}

static Status write_draft(Export *e, Draft *d)
{
    const OutFolder *out = &e->out;
    TRY(describe(e, d));
    e->writer.bytes = gguf_file_bytes(&d->model.file);
    TRY(export_begin_draft(e));
    e->modelfile = checksummed_name(out->path.text, MODELFILE, out->file.text);
    e->ollama_command = ollama_create_command(e->title.text, out_path(out, e->modelfile.text).text);
    Modelfile modelfile = {out->file.text,      e->tokenizer,      &d->stops, e->chat ? &d->pieces : NULL,
                           d->tokens.added_bos, e->options->system};
    TRY(modelfile_write(&modelfile, out_draft(out, e->modelfile.text).text));
    return gguf_model_write(&d->model, &e->writer, out_draft(out, out->file.text).text);
}

Status export_write_gguf(Export *e)
{
    Draft draft = {0};
    Status status = write_draft(e, &draft);
    chat_pieces_free(&draft.pieces);
    gguf_close(&draft.model.file);
    return status;
}
