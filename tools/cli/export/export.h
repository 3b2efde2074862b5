/* `heft export`: a model, with its adapter merged in, as a transformers folder or a GGUF file. */
#pragma once

#include "models/io/export.h"
#include "models/source/source.h"
#include "tools/train/options/options.h"
#include "tools/train/result/out_folder.h"

/* It starts zeroed, and must stay where it is. */
typedef struct {
    const Options *options;
    const Reporter *reporter;
    Source source;
    BaseWeights base;
    Merged merged;
    Tokenizer *tokenizer; /* null where none is needed */
    ChatTemplate *chat;   /* or null */
    Path chat_given;      /* as source_open_chat_template() gives it */
    WeightWriter writer;

    OutFolder out;
    Path title; /* what to call the model */
    bool drafting, made_folder;

    Path modelfile;       /* its name, beside a GGUF file */
    char *ollama_command; /* or null */
} Export;

/* Checks --out, and opens and checks the model, downloading it if need be. The options must outlive the
 * export. Call export_close() whatever this returns. */
Status export_open(const Options *options, const Reporter *reporter, Export *e);

/* Writes a draft and puts it in place. It gives up, with that status, once `stop_asked` gives a failure. */
Status export_write(Export *e, Status (*stop_asked)(void));
void export_close(Export *e);

/* For gguf_model.c: locks the folder and makes an empty draft, if the disk has room for the writer's bytes.
 */
Status export_begin_draft(Export *e);

Status export_write_gguf(Export *e);
