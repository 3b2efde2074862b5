#include "tests/cudasim/simulator/collectives.h"

#include <algorithm>
#include <string.h>

#include "tests/cudasim/simulator/formats.h"
#include "tests/cudasim/simulator/memory.h"
#include "tests/cudasim/simulator/report.h"

namespace cudasim
{

struct Format {
    const char *name;
    size_t bytes;
};

static Format format_of(NcclType type)
{
    switch (type) {
    case NCCL_UINT8:
        return {"uint8", 1};
    case NCCL_FLOAT16:
        return {"float16", 2};
    case NCCL_BFLOAT16:
        return {"bfloat16", 2};
    case NCCL_FLOAT32:
        return {"float32", 4};
    }
    fault("NCCL's type %d is not simulated", type);
}

std::string CollectiveCall::description() const
{
    static const char *const names[] = {"ncclAllReduce", "ncclReduceScatter", "ncclAllGather",
                                        "ncclBroadcast"};
    std::string text = names[kind] + (" of " + std::to_string(count)) + " " + format_of(type).name;
    return kind == BROADCAST ? text + " from rank " + std::to_string(root) : text;
}

Span CollectiveCall::read() const
{
    size_t parts = kind == REDUCE_SCATTER ? ranks : kind != BROADCAST || own == root;
    return {const_cast<char *>(from), parts * count * format_of(type).bytes};
}

Span CollectiveCall::written() const
{
    return {to, (kind == ALL_GATHER ? ranks : 1) * count * format_of(type).bytes};
}

void CollectiveCall::judge() const
{
    size_t size = format_of(type).bytes, own_part = own * count * size;
    if (type == NCCL_UINT8 && (kind == ALL_REDUCE || kind == REDUCE_SCATTER))
        fault("a sum of bytes is not simulated");
    for (Span buffer : {read(), written()}) {
        if (buffer.bytes && !on_device(buffer.start, buffer.bytes))
            fault("%s: a buffer is not all in device memory", description().c_str());
        if (buffer.bytes && (uintptr_t)buffer.start % size != 0)
            fault("%s: a buffer is misaligned", description().c_str());
    }
    bool in_place =
        from + (kind == REDUCE_SCATTER ? own_part : 0) == to + (kind == ALL_GATHER ? own_part : 0);
    if (read().overlaps(written()) && !in_place)
        fault("%s: its buffers overlap, but are not in place", description().c_str());
}

size_t CollectiveCall::round_count() const
{
    return sizeof(Letter::body) / format_of(type).bytes / (kind == REDUCE_SCATTER ? ranks : 1);
}

void CollectiveCall::send(size_t first, const Mailbox &mailbox) const
{
    size_t size = format_of(type).bytes, bytes = std::min(round_count(), count - first) * size;
    for (size_t part = 0; part < read().bytes / (count * size); part++)
        memcpy(mailbox.letter(own).body + part * bytes, from + (part * count + first) * size, bytes);
}

/* to[index] += term[index], rounded to the type. */
static void add(NcclType type, char *to, const char *term, size_t index)
{
    auto codes = (uint16_t *)to;
    auto terms = (const uint16_t *)term;
    if (type == NCCL_FLOAT32)
        ((float *)to)[index] += ((const float *)term)[index];
    else if (type == NCCL_BFLOAT16)
        codes[index] = round_to_bf16(widen_bf16(codes[index]) + widen_bf16(terms[index]));
    else
        codes[index] = round_to_f16(widen_f16(codes[index]) + widen_f16(terms[index]));
}

/* As in NCCL's ring, a sum starts at the rank after the one that finishes it, and is rounded at every hop. */
void CollectiveCall::receive(size_t first, const Mailbox &mailbox, bool deaf) const
{
    static char zeros[sizeof(Letter::body)];
    auto body = [&](size_t rank) { return deaf && (int)rank != own ? zeros : mailbox.letter(rank).body; };
    size_t size = format_of(type).bytes, elements = std::min(round_count(), count - first);
    size_t bytes = elements * size, part = kind == REDUCE_SCATTER ? own * bytes : 0;
    char *result = to + first * size;
    if (kind == BROADCAST) {
        memcpy(result, body(root), bytes);
    } else if (kind == ALL_GATHER) {
        for (int rank = 0; rank < ranks; rank++)
            memcpy(result + rank * count * size, body(rank), bytes);
    } else {
        for (size_t i = 0; i < elements; i++) {
            size_t last = kind == REDUCE_SCATTER ? own : (first + i) * ranks / count;
            memcpy(result + i * size, body((last + 1) % ranks) + part + i * size, size);
            for (int hop = 2; hop <= ranks; hop++)
                add(type, result, body((last + hop) % ranks) + part, i);
        }
    }
}

} // namespace cudasim
