/* Many files hold each expert's matrices apart, where a model has one tensor, [experts, out, in], of them
 * all: "X.experts.7.w2.weight" is a piece of "X.experts.down_proj". */
#pragma once

#include "data/weights/safetensors.h"
#include "engine/base/path.h"

struct Parting {
    const char *whole;
    int count; /* of one expert's pieces, which lie one below another */
    const char *pieces[2];
};

/* Each is gate_up_proj's, then down_proj's. */
extern const Parting NUMBERED_PIECES[2], NAMED_PIECES[2];

/* Of a tensor that has a parting. */
int64_t piece_count(const StoredTensor *whole);
Path piece_name(const StoredTensor *whole, int64_t index);
StoredTensor piece_form(const StoredTensor *whole, const char *name); /* the shape and dtype of each */

/* If `first` is the first piece of a tensor, fills `whole` with as many experts as `sorted` has alike. */
bool pieces_join(const StoredTensor *first, const StoredTensors *sorted, StoredTensor *whole);
void pieces_free(const StoredTensor *whole);
