#include "tools/train/result/seals.h"

#include <stdlib.h>

#include "data/checksum.h"
#include "tools/train/result/out_folder.h"

#define SEAL "heft replaces this file only while it is unchanged: %08x"
#define SEALED_LIMIT (16 * MIB)

static Path seal_of(Span text, const char *subject)
{
    return path_format(SEAL, checksum_add(checksum_add(0, text.bytes, text.size), subject, strlen(subject)));
}

Status sealed_write(const char *path, SpanBuffer *text, const char *subject, const char *opening,
                    const char *closing)
{
    span_append_format(text, "\n");
    Path seal = seal_of(SPAN_OF_BUFFER(*text), subject);
    span_append_format(text, "%s%s%s\n", opening, seal.text, closing);
    return file_write(path, text->items, text->count);
}

/* Whether the file is as sealed_write() left it for this subject. */
static bool is_sealed(const char *path, const char *subject)
{
    char *text;
    size_t size;
    if (!is_file(path) || file_read(path, SEALED_LIMIT, &text, &size) != STATUS_OK)
        return false;
    size_t last_line = size - (size > 0);
    while (last_line > 0 && text[last_line - 1] != '\n')
        last_line--;
    bool sealed = strstr(text + last_line, seal_of((Span){text, (int64_t)last_line}, subject).text);
    free(text);
    return sealed;
}

Path spare_name(const char *folder, const char *usual, const char *prefix,
                bool (*is_ours)(const char *path, const char *subject), const char *subject)
{
    Path name = path_format("%s", usual);
    for (int attempt = 1;; attempt++) {
        Path path = path_join(folder, name.text);
        if (!path_exists(path.text) || is_ours(path.text, subject))
            return name;
        name = attempt == 1 ? path_format("%s.%s", prefix, usual)
                            : path_format("%s.%d.%s", prefix, attempt, usual);
    }
}

Path sealed_name(const char *folder, const char *usual, const char *subject)
{
    return spare_name(folder, usual, subject[0] ? subject : "heft", is_sealed, subject);
}
