#include "kernels/cuda/target.h"

#include "kernels/cuda/attention_space.h"
#include "kernels/cuda/convolution_space.h"
#include "kernels/cuda/image_space.h"
#include "kernels/cuda/linear_space.h"
#include "kernels/cuda/rows_space.h"

/* The context, cuBLASLt and loaded kernels, until an open GPU has been measured. The second is an H100's,
 * whose stacks are larger (device.cu). */
#define TYPICAL_OVERHEAD (368 * MIB)
#define HOPPER_OVERHEAD (528 * MIB)

/* For the kernels that cuBLASLt loads only when it meets a run's real shapes. */
#define LATE_KERNEL_BYTES (32 * MIB)

/* NCCL's kernels and buffers, likewise. NVIDIA/nccl's issue 964 reports 544 to 688 MB for two to four A100s
 * with NVLink, from before NCCL connected lazily, which heft turns off. */
#define TYPICAL_COMMUNICATOR_OVERHEAD (600 * MIB)

static int64_t workspace_bytes(const Target *target, const Call *call)
{
    (void)target;
    Scratch scratch = {0};
    switch (call->op) {
    case OP_LINEAR:
        take_linear_space(&scratch, call);
        break;
    case OP_HEAD_LOSS:
        take_head_space(&scratch, call);
        break;
    case OP_CLASS_LOSS:
        take_class_losses(&scratch, call);
        break;
    case OP_CONVOLUTION:
        take_convolution_space(&scratch, call);
        break;
    case OP_BATCH_NORM:
        take_batch_norm_space(&scratch, call);
        break;
    case OP_MAX_POOL:
        take_winners(&scratch, call->gradients[Y]);
        break;
    case OP_ATTENTION:
    case OP_CACHED_ATTENTION:
        take_attention_space(&scratch, call);
        break;
    default:
        take_rows_space(&scratch, call);
    }
    return scratch.used;
}

Target cuda_target(int architecture)
{
    return (Target){
        .alignment = 256,
        .overhead = architecture == 90 ? HOPPER_OVERHEAD : TYPICAL_OVERHEAD,
        .uncertainty = LATE_KERNEL_BYTES,
        .communicator_overhead = TYPICAL_COMMUNICATOR_OVERHEAD,
        .page_bytes = 2 * MIB,
        .slow_bf16 = architecture < 80,
        .lacks_fp8 = architecture < 89,
        .most_head_size = 128,
        .chunk = {2048, 64 * MIB},
        .workspace_bytes = workspace_bytes,
    };
}
