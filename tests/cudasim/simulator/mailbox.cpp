#include "tests/cudasim/simulator/mailbox.h"

#include <atomic>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/cudasim/simulator/report.h"

namespace cudasim
{

/* Two letters are enough: nobody starts a round before all have posted in the last, and so have read the one
 * before it. */
struct RankSlot {
    std::atomic<unsigned long> posts;
    Letter letters[2];
};

struct Shared {
    std::atomic<unsigned> bell; /* it counts everyone's posts */
    RankSlot slots[MAX_RANKS];
};

/* What an id holds. */
struct Address {
    pid_t maker;
    int file;
    ino_t inode;
};

NcclId make_room()
{
    int file = memfd_create("cudasim-nccl", MFD_CLOEXEC);
    struct stat facts;
    if (file < 0 || ftruncate(file, sizeof(Shared)) != 0 || fstat(file, &facts) != 0)
        fault("cannot make shared memory for NCCL: %s", strerror(errno));
    Address address = {getpid(), file, facts.st_ino};
    NcclId id = {};
    memcpy(id.bytes, &address, sizeof address);
    return id;
}

/* A rank locks one byte of the file while it is there. Linux unlocks it however the process ends. */
static struct flock rank_lock(int rank)
{
    struct flock lock = {};
    lock.l_type = F_WRLCK;
    lock.l_start = rank;
    lock.l_len = 1;
    return lock;
}

bool Mailbox::enter(const NcclId &id, int rank, int ranks)
{
    Address address;
    memcpy(&address, id.bytes, sizeof address);
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", address.maker, address.file);
    struct stat facts;
    if (stat(path, &facts) != 0 || facts.st_ino != address.inode || facts.st_size != sizeof(Shared))
        return false;
    file = open(path, O_RDWR | O_CLOEXEC);
    void *memory = mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (memory == MAP_FAILED)
        return false;
    shared = (Shared *)memory;
    own = rank;
    count = ranks;
    struct flock lock = rank_lock(rank);
    if (fcntl(file, F_OFD_SETLK, &lock) != 0 || shared->slots[rank].posts > 0)
        fault("NCCL would hang: rank %d has joined twice with one id", rank);
    return true;
}

void Mailbox::leave()
{
    if (shared)
        munmap(shared, sizeof(Shared));
    if (file >= 0)
        close(file);
    shared = nullptr;
    file = -1;
}

Mailbox::~Mailbox()
{
    leave();
}

Letter &Mailbox::letter(int rank) const
{
    return shared->slots[rank].letters[round % 2];
}

void Mailbox::post()
{
    shared->slots[own].posts = round + 1;
    shared->bell++;
    syscall(SYS_futex, &shared->bell, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

void Mailbox::next_round()
{
    round++;
}

int Mailbox::missing_rank() const
{
    constexpr timespec NAP = {0, 50'000'000};
    for (bool napped = false;;) {
        unsigned rung = shared->bell;
        int missing = -1;
        for (int rank = count - 1; rank >= 0; rank--)
            if (shared->slots[rank].posts <= round && (missing < 0 || !napped || !has_gone(missing)))
                missing = rank;
        if (missing < 0 || napped)
            return missing;
        napped =
            syscall(SYS_futex, &shared->bell, FUTEX_WAIT, rung, &NAP, nullptr, 0) != 0 && errno != EAGAIN;
    }
}

bool Mailbox::has_gone(int rank) const
{
    struct flock lock = rank_lock(rank);
    bool came = shared->slots[rank].posts > 0;
    return came && fcntl(file, F_OFD_GETLK, &lock) == 0 && lock.l_type == F_UNLCK &&
           shared->slots[rank].posts <= round;
}

} // namespace cudasim
