/* Writing a merged model's weights: what the formats share, and transformers' safetensors. gguf.h has GGUF.
 */
#pragma once

#include "models/io/merged.h"

typedef enum { EXPORT_F16, EXPORT_BF16, EXPORT_Q8_0, EXPORT_F32 } ExportDtype;

const char *export_dtype_name(ExportDtype dtype);

/* That of the base's largest tensor, since norms are sometimes kept wider. */
ExportDtype export_dtype_of_base(const Merged *merged);

typedef struct {
    const Merged *merged;
    ExportDtype dtype;
    bool keeps_fp32;   /* in safetensors, a tensor that is stored in fp32 is not narrowed */
    bool is_fine_tune; /* the base's own weights were trained by heft */
    int threads;
    const Reporter *reporter;
    Status (*stop_asked)(void); /* a failure ends the writing with that status; or null */

    /* For the report of progress. The caller sets the totals. */
    int64_t bytes, value_count, values_done;
} WeightWriter;

/* merged_read(), which also reports progress, refuses a value that `dtype` cannot hold, and rounds trained
 * values to a 16-bit one. */
Status export_tensor(WeightWriter *writer, const MergedTensor *tensor, ExportDtype dtype, SliceVisitor *write,
                     void *context);

int64_t export_safetensors_bytes(const WeightWriter *writer);

/* Writes MODEL_WEIGHTS into the folder, or shards and their index if it would exceed `shard_bytes`. */
Status export_safetensors(WeightWriter *writer, const char *folder, int64_t shard_bytes);
