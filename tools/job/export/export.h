/* `heft export`: a model, with its adapter merged in, as a transformers folder or a GGUF file. */
#pragma once

#include "models/io/export.h"
#include "tools/job/export/destination.h"
#include "tools/job/result/model_files.h"

/* It starts zeroed, and must stay where it is. */
typedef struct {
    const Options *options;
    const Reporter *reporter;
    Source source;
    WeightFiles *base;
    Merged merged;
    Tokenizer *tokenizer; /* null where none is needed */
    ChatTemplate *chat;   /* or null */
    Destination out;
    WeightWriter writer;

    Path modelfile;       /* its name, beside a GGUF file */
    char *ollama_command; /* or null */
} Export;

/* Checks --out, and opens and checks the model, downloading it if need be. The options must outlive the
 * export. Call export_close() whatever this returns. */
Status export_open(const Options *options, const Reporter *reporter, Export *e);

/* Writes a draft and puts it in place. It gives up, with that status, once `stop_asked` gives a failure. */
Status export_write(Export *e, Status (*stop_asked)(void));
void export_close(Export *e);

Status export_write_gguf(Export *e);
