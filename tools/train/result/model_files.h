/* The small files that make a result a transformers or a PEFT folder. */
#pragma once

#include "models/model.h"
#include "tools/train/result/tokenizer_files.h"

typedef struct {
    const Source *source;
    const char *folder; /* to write in: a draft, which lies directly in the result's folder */
    Dtype dtype;
    const SavedText *text;
    bool unties_head;
    const Model *adapted; /* of a result that is an adapter; else null */
    bool random_base;     /* that adapter has no base to name */
} ModelFiles;

/* Writes the configurations, and the tokenizer or the images' settings. */
Status model_files_write(const ModelFiles *files);
