#include "data/temp_file.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#define BUFFER_BYTES (64 * KIB)

struct TempFile {
    Path path; /* the name that it had, for messages */
    int descriptor;
    int64_t written;
    size_t buffered;
    char buffer[BUFFER_BYTES];
};

static const char *temporary_folder(void)
{
    const char *chosen = getenv("TMPDIR");
    if (chosen && *chosen)
        return chosen;
    return access("/var/tmp", W_OK | X_OK) == 0 ? "/var/tmp" : "/tmp";
}

Status temp_file_open(TempFile **file)
{
    const char *folder = temporary_folder();
    Path path = path_join(folder, "heft-tokens-XXXXXX");
    int descriptor = mkostemp(path.text, O_CLOEXEC);
    if (descriptor < 0)
        return FAIL("%s: cannot make a temporary file here: %s; set TMPDIR to a folder that you can write to",
                    folder, strerror(errno));
    unlink(path.text);
    *file = host_zeroed(1, sizeof **file);
    (*file)->path = path;
    (*file)->descriptor = descriptor;
    return STATUS_OK;
}

void temp_file_close(TempFile *file)
{
    if (file)
        close(file->descriptor);
    free(file);
}

Status temp_file_append(TempFile *file, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        if (file->buffered == BUFFER_BYTES)
            TRY(temp_file_flush(file));
        size_t part = MIN(size - done, BUFFER_BYTES - file->buffered);
        memcpy(file->buffer + file->buffered, (const char *)bytes + done, part);
        file->buffered += part;
        done += part;
    }
    return STATUS_OK;
}

int64_t temp_file_size(const TempFile *file)
{
    return file->written + (int64_t)file->buffered;
}

Status temp_file_flush(TempFile *file)
{
    if (write_at(file->descriptor, file->path.text, file->buffer, file->buffered, file->written) != STATUS_OK)
        return FAIL("%s; the tokenised data is kept there, so free some space or set TMPDIR to a larger disk",
                    status_message());
    file->written = temp_file_size(file);
    file->buffered = 0;
    return STATUS_OK;
}

Status temp_file_read(const TempFile *file, void *bytes, size_t size, int64_t offset)
{
    return read_at(file->descriptor, file->path.text, bytes, size, offset);
}

OpenFile temp_file_part(const TempFile *file, int64_t start, int64_t size)
{
    return (OpenFile){file->path.text, file->descriptor, size, start};
}
