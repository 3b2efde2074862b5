#include "data/image/image_packs.h"

#include <stdlib.h>

#include "data/encoding.h"
#include "data/json.h"

#define BLANKS " \t"

/* Blank lines may only end the file, as they do CIFAR's: one among the names would shift the numbers. */
static Status add_named_classes(ImageSet *set, const char *path, char *text)
{
    for (int line = 1; text[strspn(text, BLANKS "\r\n")] != '\0'; line++) {
        char *name = text + strspn(text, BLANKS), *end = name + strcspn(name, "\r\n");
        text = end + (text_starts_with(end, "\r\n") ? 2 : *end != '\0');
        while (end > name && strchr(BLANKS, end[-1]))
            end--;
        *end = '\0';
        if (end == name)
            return FAIL("%s:%d: this line is empty; give each class's name on a line, in order", path, line);
        for (int64_t i = 0; i < set->classes.count; i++)
            if (text_equal(set->classes.items[i], name))
                return FAIL("%s:%d: \"%s\" names two classes; rename one", path, line, name);
        TRY(index_add_class(set, name, path_format("%s:%d", path, line).text));
    }
    return STATUS_OK;
}

Status pack_name_classes(ImageSet *set, const char *pack, const char *names_file, int32_t count)
{
    Path path = path_beside(pack, names_file);
    if (!is_file(path.text)) {
        for (int32_t i = 0; i < count; i++)
            TRY(index_add_class(set, path_format("%d", i).text, pack));
        return STATUS_OK;
    }
    AUTO_FREE SpanBuffer text = {0};
    TRY(text_file_read(path.text, 64 * KIB, &text));
    TRY(add_named_classes(set, path.text, text.items));
    if (set->classes.count < count)
        return FAIL("%s: it names %lld classes, and %s has %d; give each class's name on a line, in order",
                    path.text, (long long)set->classes.count, pack, count);
    return STATUS_OK;
}
