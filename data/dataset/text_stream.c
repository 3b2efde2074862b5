#include "data/dataset/text_stream.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <utf8proc.h>
#include <zlib.h>

#include "data/dataset/limits.h"
#include "data/files.h"

#define BLOCK_BYTES (64 * KIB)
#define CHARACTER_BYTES 4        /* the most, in any of the encodings */
#define PROGRESS_FROM (16 * MIB) /* a smaller file is read before a progress bar could be */
#define TAR_MAGIC_AT 257
#define BYTE_ORDER_CHARACTER 0xfeff

typedef struct {
    int unit_bytes; /* 1, 2 or 4: UTF-8, UTF-16 or UTF-32 */
    bool big_endian;
} Encoding;

struct TextStream {
    const char *path;
    const Reporter *reporter;
    gzFile file; /* zlib passes on what is not gzipped as it is */
    int64_t file_bytes, bytes_read, bytes_unpacked;
    Encoding encoding;
    bool after_return; /* the last character was CR, so an LF now ends no further line */
    int64_t line;

    size_t raw_at, raw_end;   /* what waits to be decoded */
    size_t text_at, text_end; /* what waits to be read */
    uint8_t raw[BLOCK_BYTES];
    char text[2 * BLOCK_BYTES]; /* two bytes of UTF-16 can become three */
};

static bool raw_starts_with(const TextStream *stream, const char *magic)
{
    return stream->raw_end >= strlen(magic) && memcmp(stream->raw, magic, strlen(magic)) == 0;
}

static Status refuse_binary_format(const TextStream *stream)
{
    static const struct {
        const char *magic, *what, *remedy;
    } formats[] = {
        {"\x1f\x8b", "a file gzipped twice", "unpack it once with `gunzip`"},
        {"\x28\xb5\x2f\xfd", "a Zstandard file", "unpack it with `unzstd`"},
        {"\xfd\x37zXZ", "an xz file", "unpack it with `unxz`"},
        {"BZh91AY&SY", "a bzip2 file", "unpack it with `bunzip2`"},
        {"PK\x03\x04", "a zip archive or an Office document", "unpack it, or save it as text or JSON Lines"},
        {"%PDF-", "a PDF", "extract its text with `pdftotext`"},
        {"PAR1\x15", "a Parquet file",
         "convert it to JSON Lines with pandas: read_parquet(IN).to_json(OUT, orient=\"records\", "
         "lines=True)"},
        {"\xff\xff\xff\xff", "an Arrow file", "convert it with datasets: Dataset.from_file(IN).to_json(OUT)"},
    };
    for (int i = 0; i < COUNT_OF(formats); i++)
        if (raw_starts_with(stream, formats[i].magic))
            return FAIL("%s: this is %s, which heft does not read; %s", stream->path, formats[i].what,
                        formats[i].remedy);
    if (stream->raw_end > TAR_MAGIC_AT + sizeof "ustar" && stream->raw[TAR_MAGIC_AT - 1] == '\0' &&
        memcmp(stream->raw + TAR_MAGIC_AT, "ustar", strlen("ustar")) == 0)
        return FAIL("%s: this is a tar archive, which heft does not read; unpack it with `tar xf`",
                    stream->path);
    return refuse_lfs_pointer(stream->path, stream->raw, stream->raw_end);
}

static uint32_t unit_at(const uint8_t *bytes, Encoding encoding)
{
    uint32_t unit = 0;
    for (int i = 0; i < encoding.unit_bytes; i++)
        unit = unit << 8 | bytes[encoding.big_endian ? i : encoding.unit_bytes - 1 - i];
    return unit;
}

/* A wide encoding shows in its first unit: a byte-order mark, or an ASCII character padded with zeros. */
static Encoding detect_encoding(const uint8_t *head, size_t size)
{
    static const Encoding wide[] = {{4, false}, {4, true}, {2, false}, {2, true}};
    for (int i = 0; i < COUNT_OF(wide); i++) {
        uint32_t first = size >= (size_t)wide[i].unit_bytes ? unit_at(head, wide[i]) : 0;
        if (first == BYTE_ORDER_CHARACTER || (first >= '\t' && first <= '~'))
            return wide[i];
    }
    return (Encoding){1, false};
}

/* The character at the start of `bytes` and the bytes that it takes, or 0 if it is broken or cut short. */
static size_t decode_character(const uint8_t *bytes, size_t size, Encoding encoding, int32_t *character)
{
    if (size < (size_t)encoding.unit_bytes)
        return 0;
    if (encoding.unit_bytes == 1) {
        *character = bytes[0];
        utf8proc_ssize_t length = bytes[0] < 0x80 ? 1 : utf8proc_iterate(bytes, (ssize_t)size, character);
        return MAX(length, 0);
    }
    uint32_t unit = unit_at(bytes, encoding);
    uint32_t next = encoding.unit_bytes == 2 && size >= 4 ? unit_at(bytes + 2, encoding) : 0;
    bool surrogate_pair = unit >> 10 == 0xd800 >> 10 && next >> 10 == 0xdc00 >> 10;
    *character = (int32_t)(surrogate_pair ? 0x10000 + ((unit & 0x3ff) << 10 | (next & 0x3ff)) : unit);
    if (!utf8proc_codepoint_valid(*character))
        return 0;
    return surrogate_pair ? 4 : encoding.unit_bytes;
}

/* A pipe has no offset, and so no limit. */
static Status check_growth(const TextStream *stream)
{
    if (stream->bytes_unpacked <= GZIP_ALLOWANCE || gzdirect(stream->file))
        return STATUS_OK;
    int64_t packed = gzoffset(stream->file);
    if (packed <= 0 || stream->bytes_unpacked / packed < GZIP_GROWTH_LIMIT)
        return STATUS_OK;
    return FAIL(
        "%s: this gzip file unpacks to more than the limit of %d times its size, as only the same few "
        "bytes over and over do; if that is meant, unpack it with `gunzip`",
        stream->path, GZIP_GROWTH_LIMIT);
}

/* Tops the raw block up, keeping the part of a character that the last one ended with. */
static Status read_block(TextStream *stream)
{
    size_t kept = stream->raw_end - stream->raw_at;
    memmove(stream->raw, stream->raw + stream->raw_at, kept);
    int error, got = gzread(stream->file, stream->raw + kept, (unsigned)(BLOCK_BYTES - kept));
    gzerror(stream->file, &error);
    if (error == Z_ERRNO)
        return FAIL("%s: cannot read it: %s", stream->path, strerror(errno));
    if (error != Z_OK)
        return FAIL("%s: this gzip file is %s; copy it again", stream->path,
                    error == Z_BUF_ERROR ? "cut short" : "damaged");
    stream->raw_at = 0;
    stream->raw_end = kept + got;
    stream->bytes_unpacked += got;
    TRY(check_growth(stream));
    int64_t before = stream->bytes_read;
    if (stream->file_bytes >= PROGRESS_FROM)
        stream->bytes_read = gzeof(stream->file) ? stream->file_bytes : gzoffset(stream->file);
    if (stream->bytes_read > before && stream->bytes_read <= stream->file_bytes)
        report_progress(stream->reporter, stream->path, stream->bytes_read, stream->file_bytes);
    return STATUS_OK;
}

/* Decodes up to the first character that is broken, cut short or zero. Returns whether it took any. */
static bool decode_block(TextStream *stream)
{
    size_t start = stream->raw_at;
    stream->text_at = stream->text_end = 0;
    for (;;) {
        int32_t character = 0;
        size_t length = decode_character(stream->raw + stream->raw_at, stream->raw_end - stream->raw_at,
                                         stream->encoding, &character);
        if (length == 0 || character == 0)
            break;
        stream->raw_at += length;
        if (!(character == '\n' && stream->after_return))
            stream->text_end += utf8proc_encode_char(character == '\r' ? '\n' : character,
                                                     (uint8_t *)stream->text + stream->text_end);
        stream->after_return = character == '\r';
    }
    stream->text[stream->text_end] = '\0';
    return stream->raw_at > start;
}

static Status refuse_next_character(const TextStream *stream)
{
    const uint8_t *bytes = stream->raw + stream->raw_at;
    long long line = stream->line;
    int32_t character;
    if (decode_character(bytes, stream->raw_end - stream->raw_at, stream->encoding, &character) > 0)
        return FAIL(
            "%s:%lld: a zero byte, so this is not text; give a text, CSV or JSON Lines file saved as UTF-8",
            stream->path, line);
    if (stream->encoding.unit_bytes > 1)
        return FAIL("%s:%lld: not valid UTF-%d; save the file again as UTF-8", stream->path, line,
                    8 * stream->encoding.unit_bytes);
    return FAIL("%s:%lld: not valid UTF-8 (byte 0x%02X); save the file as UTF-8, or if it is Latin-1 or "
                "Windows text, convert it with `iconv -f WINDOWS-1252 -t UTF-8`",
                stream->path, line, bytes[0]);
}

static Status read_head(TextStream *stream)
{
    TRY(read_block(stream));
    TRY(refuse_binary_format(stream));
    stream->encoding = detect_encoding(stream->raw, stream->raw_end);
    int32_t first = 0;
    size_t length = decode_character(stream->raw, stream->raw_end, stream->encoding, &first);
    if (first == BYTE_ORDER_CHARACTER)
        stream->raw_at = length;
    return STATUS_OK;
}

Status text_stream_open(const char *path, const Reporter *reporter, TextStream **stream)
{
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    gzFile file = descriptor < 0 ? NULL : gzdopen(descriptor, "rb");
    if (!file)
        return FAIL("%s: cannot open it: %s", path, strerror(errno));

    TextStream *opened = host_zeroed(1, sizeof *opened);
    struct stat info;
    opened->path = path;
    opened->reporter = reporter;
    opened->file = file;
    opened->file_bytes = fstat(descriptor, &info) == 0 ? info.st_size : 0;
    opened->line = 1;
    Status status = read_head(opened);
    if (status == STATUS_OK)
        *stream = opened;
    else
        text_stream_close(opened);
    return status;
}

void text_stream_close(TextStream *stream)
{
    if (stream)
        gzclose(stream->file);
    free(stream);
}

/* A fault is reported only once the text before it has been read, so that its line is known. */
Status text_stream_peek(TextStream *stream, const char **text, size_t *size)
{
    while (stream->text_at == stream->text_end) {
        if (stream->raw_end - stream->raw_at < CHARACTER_BYTES)
            TRY(read_block(stream));
        if (stream->raw_at == stream->raw_end)
            break;
        if (!decode_block(stream))
            return refuse_next_character(stream);
    }
    *text = stream->text + stream->text_at;
    *size = stream->text_end - stream->text_at;
    return STATUS_OK;
}

void text_stream_skip(TextStream *stream, size_t size)
{
    for (size_t i = 0; i < size; i++)
        stream->line += stream->text[stream->text_at + i] == '\n';
    stream->text_at += size;
}

const char *text_stream_path(const TextStream *stream)
{
    return stream->path;
}

int64_t text_stream_line(const TextStream *stream)
{
    return stream->line;
}
