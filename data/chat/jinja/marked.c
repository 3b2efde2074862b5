#include "data/chat/jinja/marked.h"

#include <utf8proc.h>

const String *string_new(Machine *m, Span span, int32_t origin)
{
    if (origin == NO_ORIGIN)
        return MACHINE_NEW(m, String, span);
    const Mark *mark = MACHINE_NEW(m, Mark, 0, (int32_t)span.size, origin, MARK_DATA);
    return MACHINE_NEW(m, String, span, mark, 1);
}

/* A slice keeps the marks that it overlaps. Where either is empty, touching is enough. */
static bool reaches(Mark mark, int64_t start, int64_t end)
{
    if (mark.start == mark.end || start == end)
        return mark.start <= end && mark.end >= start;
    return mark.start < end && mark.end > start;
}

static void add_mark(Machine *m, Writer *out, Mark mark)
{
    if (out->marks.count > out->shared_marks) {
        Mark *last = &out->marks.items[out->marks.count - 1];
        if (last->kind == mark.kind && last->origin == mark.origin && last->end == mark.start) {
            last->end = mark.end;
            return;
        }
    }
    MACHINE_PUSH(m, &out->marks, mark);
}

/* Adds the marks of a slice that lies at `at` in `out`. */
static void add_marks(Machine *m, Writer *out, int64_t at, const String *string, int64_t start, int64_t end)
{
    machine_spend(m, string->mark_count / 2);
    for (int64_t i = 0; i < string->mark_count; i++) {
        Mark mark = string->marks[i];
        if (!reaches(mark, start, end))
            continue;
        mark.start = (int32_t)(MAX(mark.start, start) - start + at);
        mark.end = (int32_t)(MIN(mark.end, end) - start + at);
        add_mark(m, out, mark);
    }
}

const String *string_slice(Machine *m, const String *string, int64_t start, int64_t end)
{
    if (start == 0 && end == string->span.size)
        return string;
    Writer slice = {0};
    add_marks(m, &slice, 0, string, start, end);
    return MACHINE_NEW(m, String, span_slice(string->span, start, end), slice.marks.items, slice.marks.count);
}

const String *string_concatenate(Machine *m, const String *left, const String *right)
{
    Writer *out = left->writer;
    if (!out || out->bytes.count != left->span.size || out->marks.count != left->mark_count) {
        out = MACHINE_NEW(m, Writer, .shared_marks = 0);
        MACHINE_RESERVE(m, &out->bytes, MIN(left->span.size + right->span.size, TEMPLATE_TEXT_LIMIT));
        writer_string(m, out, left);
    }
    writer_string(m, out, right);
    out->shared_marks = out->marks.count;
    return MACHINE_NEW(m, String, SPAN_OF_BUFFER(out->bytes), out->marks.items, out->marks.count, out);
}

int64_t string_find(Machine *m, const String *string, Span needle, int64_t from)
{
    Span rest = span_slice(string->span, from, string->span.size);
    const char *found = memmem(rest.bytes, rest.size, needle.bytes, needle.size);
    machine_spend(m, 1 + ((found ? found - rest.bytes : rest.size) + needle.size) / BYTES_PER_STEP);
    return found ? found - string->span.bytes : NOT_FOUND;
}

void writer_span(Machine *m, Writer *out, Span span)
{
    if (out->bytes.count + span.size > TEMPLATE_TEXT_LIMIT)
        machine_error(m, "the text grows past %d MiB, the limit", (int)(TEMPLATE_TEXT_LIMIT / MIB));
    machine_spend(m, 1 + span.size / BYTES_PER_STEP);
    MACHINE_RESERVE(m, &out->bytes, out->bytes.count + span.size);
    memcpy(out->bytes.items + out->bytes.count, span.bytes, span.size);
    out->bytes.count += span.size;
}

void writer_text(Machine *m, Writer *out, const char *text)
{
    writer_span(m, out, span_of(text));
}

void writer_character(Machine *m, Writer *out, int32_t character)
{
    uint8_t bytes[4];
    writer_span(m, out, (Span){(const char *)bytes, utf8proc_encode_char(character, bytes)});
}

void writer_string(Machine *m, Writer *out, const String *string)
{
    writer_slice(m, out, string, 0, string->span.size);
}

void writer_slice(Machine *m, Writer *out, const String *string, int64_t start, int64_t end)
{
    int64_t at = out->bytes.count;
    writer_span(m, out, span_slice(string->span, start, end));
    add_marks(m, out, at, string, start, end);
}

void writer_instead(Machine *m, Writer *out, const String *string, int64_t start, int64_t end,
                    Span replacement)
{
    int64_t at = out->bytes.count;
    writer_span(m, out, replacement);
    machine_spend(m, string->mark_count / 2);
    for (int64_t i = 0; i < string->mark_count; i++) {
        Mark mark = string->marks[i];
        if (mark.start < mark.end && mark.start <= start && mark.end >= end)
            writer_mark(m, out, at, mark.kind, mark.origin);
    }
}

void writer_mark(Machine *m, Writer *out, int64_t start, MarkKind kind, int32_t origin)
{
    add_mark(m, out, (Mark){(int32_t)start, (int32_t)out->bytes.count, origin, kind});
}

const String *writer_finish(Machine *m, Writer *out)
{
    Span span = out->bytes.items ? SPAN_OF_BUFFER(out->bytes) : span_of("");
    return MACHINE_NEW(m, String, span, out->marks.items, out->marks.count);
}
