/* The Modelfile from which `ollama create` makes a model of a GGUF file. */
#pragma once

#include "models/config.h"
#include "tools/cli/export/chat_pieces.h"

#define MODELFILE "Modelfile"

typedef struct {
    const char *gguf; /* the name of the file beside it */
    const Tokenizer *tokenizer;
    const StopTokens *stops;
    const ChatPieces *pieces; /* null for a model with no chat template */
    Span added_bos;           /* which Ollama puts before the template's text */
    const char *system;       /* or null */
} Modelfile;

/* Refuses a name for the GGUF file that a Modelfile cannot hold. */
Status modelfile_check_name(const char *name);
Status modelfile_write(const Modelfile *modelfile, const char *path);

/* A new string for a shell, which names the model as nearly after `title` as Ollama allows. */
char *ollama_create_command(const char *title, const char *modelfile);
