/* Layers for blocks whose projections are fused, and for classifiers that pool all of a text. */
#pragma once

#include "models/layers/layers.h"

Tensor layer_norm_without_bias(Builder *b, const char *name, Tensor x, float epsilon);

/* function(gate) * up, where x is [rows, gate | up]. */
Tensor gate_halves(Builder *b, const char *name, Tensor x, Activation function);

/* RoPE on the queries and keys of `qkv`. `angles` is a rope_table(). */
Tensor rotate_heads(Builder *b, const char *name, Tensor qkv, Tensor angles, Heads heads);

Tensor mean_of_tokens(Builder *b, const char *name, Tensor x); /* [examples, width] */
