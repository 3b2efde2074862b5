#include "data/encoding.h"

const char *take_byte_order_mark(Span *head)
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

Status recoder_open(const char *encoding, Recoder *recoder)
{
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

size_t recoder_run(Recoder *recoder, Span *bytes, char *text, size_t room)
{
    char *in = (char *)bytes->bytes, *out = text;
    size_t unread = bytes->size;
    iconv(recoder->converter, unread ? &in : NULL, &unread, &out, &room);
    *bytes = (Span){in, (int64_t)unread};
    return out - text;
}
