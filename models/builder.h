/* Where a model's nodes go, what they are named, and how its inputs and parameters are declared. */
#pragma once

#include "models/model.h"

struct Builder {
    Cursor at;
    Model *model;
    Pass pass;
    Name scope;         /* such as "model.layers.3." */
    bool declaring;     /* the first program makes the parameters; later ones meet them in the same order */
    int next_parameter; /* of those */

    ARRAY(Tensor) router_logits; /* those that the balancing loss takes */
    BalanceAttrs balance;
};

/* Puts what follows into `layer`, with names that start with `scope`. */
void enter_scope(Builder *b, int layer, const char *scope);

/* Scopes what follows to "STACK.LAYER.", or to the model's top for NO_LAYER. */
void enter_layer(Builder *b, const char *stack, int layer);

/* The layers between these two treat each row of x alone. If x has a row for each token, a long batch may go
 * through them in chunks. */
void begin_token_chunks(Builder *b, Tensor x);
Tensor end_token_chunks(Builder *b, Tensor result); /* gives `result` back */

/* The rest is for writing layers. */

Name scoped(const Builder *b, const char *name, const char *suffix);

/* "NAME.PART", valid until the end of the statement. */
#define PART_OF(name, part) name_format("%s.%s", name, part).text

#define NODE(b, op, name, attrs, ...) APPEND(&(b)->at, op, scoped(b, name, "").text, attrs, __VA_ARGS__)

int64_t width_of(const Builder *b, Tensor x);
Tensor model_input(Builder *b, Input which);

/* What generation keeps between runs, with so many rows in each sequence's slot. */
Tensor declare_cache(Builder *b, Name name, Dtype dtype, int64_t rows, int64_t cols);

/* A parameter with the `facts` given, and of `rank` in files. Its role decides whether it is trained. */
Tensor declare_parameter(Builder *b, Name name, int rank, int64_t rows, int64_t cols, Parameter facts);

/* One of the backbone, named "NAME.SUFFIX", that starts as `value`. */
Tensor declare_vector(Builder *b, const char *name, const char *suffix, int64_t width, float value);

/* Whether this program changes the backbone's own weights. */
bool trains_backbone(const Builder *b);

/* A dropout rate is 0 outside training. The second is for the model's own, which its Config may override. */
float training_rate(const Builder *b, float rate);
float dropout_rate(const Builder *b, float rate);

/* What keys the random numbers of the dropout `name`; and the keys of x's rows, if `rate` needs them. */
uint64_t site_of(const Builder *b, const char *name);
Tensor keys_for(Builder *b, Tensor x, float rate);
