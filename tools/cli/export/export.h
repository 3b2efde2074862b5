/* `heft export`: a model, with its adapter merged in, as a transformers folder or a GGUF file. */
#pragma once

#include "models/merged.h"
#include "tools/cli/export/destination.h"
#include "tools/train/result/model_files.h"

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
    ExportDtype dtype;
    bool is_fine_tune; /* the base is a result or a checkpoint of heft train */

    Status (*stop_asked)(void); /* or null */
    int64_t values_done, value_count;

    int64_t bytes;        /* of the weights' files */
    Path modelfile;       /* its name, beside a GGUF file */
    char *ollama_command; /* or null */
} Export;

/* Checks --out, and opens and checks the model, downloading it if need be. The options must outlive the
 * export. Call export_close() whatever this returns. */
Status export_open(const Options *options, const Reporter *reporter, Export *e);

/* Writes a draft and puts it in place. It gives up, with that status, once `stop_asked` gives a failure. */
Status export_write(Export *e, Status (*stop_asked)(void));
void export_close(Export *e);

const char *export_dtype_name(ExportDtype dtype);

/* For the formats' writers. This is merged_read(), which also reports progress, refuses a value that
 * `dtype` cannot hold, and rounds trained values to a 16-bit one. */
Status export_tensor(Export *e, const MergedTensor *tensor, ExportDtype dtype, SliceVisitor *write,
                     void *context);

Status export_write_hf(Export *e);
Status export_write_gguf(Export *e);
