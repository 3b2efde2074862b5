#include "data/encoding.h"

#include "data/files.h"

static const char *take_byte_order_mark(Span *head)
{
    static const struct {
        Span mark;
        const char *encoding;
    } marks[] = {{{BYTE_ORDER_MARK, 3}, "UTF-8"},
                 {{"\xff\xfe\0\0", 4}, "UTF-32LE"},
                 {{"\0\0\xfe\xff", 4}, "UTF-32BE"},
                 {{"\xff\xfe", 2}, "UTF-16LE"},
                 {{"\xfe\xff", 2}, "UTF-16BE"}};
    for (int i = 0; i < COUNT_OF(marks); i++) {
        if (span_starts_with(*head, marks[i].mark)) {
            *head = span_slice(*head, marks[i].mark.size, head->size);
            return marks[i].encoding;
        }
    }
    return NULL;
}

Status recoder_open(Span *head, const char *encoding, Recoder *recoder)
{
    const char *marked = take_byte_order_mark(head);
    encoding = marked ? marked : encoding;
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1)
        return FAIL("this system has no encoding named \"%s\"", encoding);
    *recoder = (Recoder){encoding, converter};
    return STATUS_OK;
}

void recoder_close(Recoder *recoder)
{
    if (recoder->name)
        iconv_close(recoder->converter);
}

size_t recoder_run(Recoder *recoder, Span *bytes, char *text, size_t capacity)
{
    char *in = (char *)bytes->bytes, *out = text;
    size_t unread = bytes->size;
    iconv(recoder->converter, unread ? &in : NULL, &unread, &out, &capacity);
    *bytes = (Span){in, (int64_t)unread};
    return out - text;
}

Status text_file_read(const char *path, int64_t limit, SpanBuffer *text)
{
    size_t size;
    TRY(file_read(path, limit, &text->items, &size));
    text->count = text->capacity = (int64_t)size;
    TRY(refuse_lfs_pointer(path, text->items, size));
    Span bytes = SPAN_OF_BUFFER(*text);
    if (!take_byte_order_mark(&(Span){bytes.bytes, bytes.size}))
        return STATUS_OK;
    AUTO(recoder_close) Recoder recoder = {0};
    if (recoder_open(&bytes, "UTF-8", &recoder) != STATUS_OK)
        return FAIL("%s: %s; save the file as UTF-8", path, status_message());
    char *converted = host_zeroed(2 * size + 1, 1);
    int64_t count = (int64_t)recoder_run(&recoder, &bytes, converted, 2 * size);
    free(text->items);
    *text = (SpanBuffer){converted, count, count};
    return bytes.size ? FAIL("%s: not valid %s; fix the file or fetch it again", path, recoder.name)
                      : STATUS_OK;
}
