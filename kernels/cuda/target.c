#include "kernels/cuda/target.h"

#include "kernels/cuda/adafactor_space.h"
#include "kernels/cuda/attention_space.h"
#include "kernels/cuda/convolution_space.h"
#include "kernels/cuda/delta_rule_space.h"
#include "kernels/cuda/expert_linear_space.h"
#include "kernels/cuda/image_space.h"
#include "kernels/cuda/linear_space.h"
#include "kernels/cuda/route_space.h"
#include "kernels/cuda/rows_space.h"
#include "kernels/cuda/short_convolution_space.h"

/* The context, cuBLASLt and loaded kernels, until an open GPU has been measured. The second is an H100's,
 * whose stacks are larger (device.cu). */
#define TYPICAL_OVERHEAD (368 * MIB)
#define HOPPER_OVERHEAD (528 * MIB)

/* For the kernels that cuBLASLt loads only when it meets a run's real shapes. */
#define LATE_KERNEL_BYTES (32 * MIB)

/* NCCL's kernels and buffers, likewise. NVIDIA/nccl's issue 964 reports 544 to 688 MB for two to four A100s
 * with NVLink, from before NCCL connected lazily, which heft turns off. */
#define NCCL_OVERHEAD (600 * MIB)

#define RULE(op, name) [op] = name##_rule,
static Status (*const RULES[KERNEL_OPS])(Sizing sizing) = {EACH_KERNEL_OP(RULE, RULE)};

static Status supports(const Target *target, const Call *call)
{
    return RULES[call->op]((Sizing){call, target->architecture, &(Scratch){0}});
}

static int64_t workspace_bytes(const Target *target, const Call *call)
{
    Scratch scratch = {0};
    (void)RULES[call->op]((Sizing){call, target->architecture, &scratch});
    return scratch.used;
}

Target cuda_target(int architecture)
{
    return (Target){
        .alignment = 256,
        .overhead = architecture == 90 ? HOPPER_OVERHEAD : TYPICAL_OVERHEAD,
        .uncertainty = LATE_KERNEL_BYTES,
        .communicator_overhead = NCCL_OVERHEAD,
        .page_bytes = 2 * MIB,
        .slow_bf16 = architecture < 80,
        .architecture = architecture,
        .chunk = {2048, 64 * MIB},
        .supports = supports,
        .workspace_bytes = workspace_bytes,
    };
}
