/* A model family as llama.cpp knows it: its name, its settings and the names of its tensors. */
#pragma once

#include "data/gguf/gguf.h"
#include "engine/base/reporter.h"
#include "models/names.h"

/* Adds the settings. What llama.cpp would compute otherwise than `config` says is refused or noted. */
Status architecture_describe(Gguf *gguf, const Config *config, const Reporter *reporter);

Name architecture_tensor_name(const Config *config, const char *name);

/* Whether llama.cpp rotates neighbouring rows of the tensor's heads, where transformers pairs halves. */
bool architecture_interleaves(const Config *config, const char *name);

/* What the tensor's values are multiplied by. */
float architecture_scale(const Config *config, const char *name);
