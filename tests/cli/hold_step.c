/* Preloaded into heft, it holds a run after each step's line of metrics.jsonl until standard error has room.
 */
#include <poll.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

ssize_t pwrite64(int fd, const void *buf, size_t n, off64_t offset)
{
    static const char mark[] = "\"grad_norm\"";
    ssize_t written = syscall(SYS_pwrite64, fd, buf, n, offset);
    if (written > 0 && *(const char *)buf == '{' && memmem(buf, written, mark, strlen(mark)))
        while (poll(&(struct pollfd){STDERR_FILENO, POLLOUT, 0}, 1, -1) < 0)
            continue;
    return written;
}
