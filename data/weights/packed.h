/* Weights that bitsandbytes saved in NF4. A file has the codes under the weight's name, X, as bytes of any
 * dtype, and beside them X.absmax, X.quant_map and the JSON of X.quant_state.bitsandbytes__nf4. Under double
 * quantisation X.absmax holds codes too, for X.nested_absmax and X.nested_quant_map. Readers see one tensor
 * in their place, with the shape and dtype that it had before. It is [out, in] even for a Conv1D. */
#pragma once

#include "data/weights/safetensors.h"

/* Checks each such weight among tensors that are sorted by name, and puts it in place of its parts. Call
 * packed_free() on each tensor whatever this returns. */
Status packed_join(StoredTensors *sorted);
void packed_free(const StoredTensor *tensor);

/* Some elements of a tensor that is `packed`, dequantised and then rounded to `dtype`. */
Status packed_read(const StoredTensor *tensor, int64_t first, int64_t count, Dtype dtype, void *elements);

/* Whether its parts are those of DTYPE_NF4, as they are under double quantisation. Any tensor may be asked.
 */
bool packed_is_nf4(const StoredTensor *tensor);

/* Of such a tensor: some of the bytes that it has as DTYPE_NF4, and a bound on its elements' magnitude. */
Status packed_read_nf4(const StoredTensor *tensor, int64_t offset, int64_t size, void *bytes);
Status packed_bound(const StoredTensor *tensor, float *bound);
