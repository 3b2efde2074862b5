/* What NCCL's collectives do, a letter's worth at a time. */
#pragma once

#include <string>

#include "tests/cudasim/simulator/mailbox.h"
#include "tests/cudasim/simulator/span.h"

namespace cudasim
{

enum CollectiveKind { ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER, BROADCAST };

/* One rank's call. `count` is NCCL's: a rank's part, where there are parts. */
struct CollectiveCall {
    CollectiveKind kind;
    const char *from;
    char *to;
    size_t count;
    NcclType type;
    int root, own, ranks;

    /* All that must be the same on every rank. */
    std::string description() const;

    Span read() const, written() const;

    /* Faults if its buffers are not as NCCL needs them. */
    void judge() const;

    /* The elements of `count` that one round takes. */
    size_t round_count() const;

    /* One round, which starts at the element `first`. With `deaf`, what other ranks sent arrives as zeros. */
    void send(size_t first, const Mailbox &mailbox) const;
    void receive(size_t first, const Mailbox &mailbox, bool deaf) const;
};

} // namespace cudasim
