/* Where the processes of one communicator meet: memory that has no name in any file system, and so goes with
 * the last of them. They work in rounds, in each of which every rank posts a letter and reads all the
 * others'. */
#pragma once

#include "kernels/cuda/nccl_calls.h"
#include "tests/cudasim/simulator/settings.h"

namespace cudasim
{

constexpr int MAX_RANKS = 16;

struct Letter {
    char subject[160];
    alignas(16) char body[256 * KIBIBYTE];
};

NcclId make_room();

class Mailbox
{
  public:
    Mailbox() = default;
    Mailbox(const Mailbox &) = delete;
    ~Mailbox();

    /* False if the id's maker has gone. */
    bool enter(const NcclId &id, int rank, int ranks);
    void leave();

    /* This round's. Another rank's may be read once missing_rank() finds none. */
    Letter &letter(int rank) const;
    void post();
    void next_round();

    /* Sleeps a little, if need be, for the round's letters. Returns a rank that has not posted, or -1. */
    int missing_rank() const;

    /* Whether it came, and then left or died without posting in this round. */
    bool has_gone(int rank) const;

  private:
    struct Shared *shared = nullptr;
    int file = -1, own = 0, count = 0;
    unsigned long round = 0;
};

} // namespace cudasim
