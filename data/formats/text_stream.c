#include "data/formats/text_stream.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "data/encoding.h"
#include "data/files.h"
#include "data/formats/limits.h"

#define BLOCK_BYTES (64 * KIB)
#define CHARACTER_BYTES 16       /* more than any encoding needs for one */
#define PROGRESS_FROM (16 * MIB) /* a smaller file is read before a progress bar could be */
#define TAR_MAGIC_AT 257
#define REMEDY_WORKBOOK "save the sheet as \"CSV UTF-8\""

struct TextStream {
    const char *path;
    const Reporter *reporter;
    gzFile file; /* zlib passes on what is not gzipped as it is */
    int64_t file_bytes, bytes_read, bytes_unpacked;
    Recoder recoder;
    bool after_return; /* the last character was CR, so an LF now ends no further line */
    bool is_broken;    /* what follows the converted text is invalid */
    bool has_zero;     /* but a zero byte */
    int64_t line;

    Span unread;              /* what waits in `raw` to be converted */
    size_t text_at, text_end; /* what waits to be read */
    char raw[BLOCK_BYTES], text[2 * BLOCK_BYTES];
};

static Status refuse_binary_format(const char *path, Span head)
{
    static const struct {
        const char *magic, *what, *remedy;
        const char *member; /* of a zip archive, which tells its kind */
    } formats[] = {
        {"\x1f\x8b", "a file gzipped twice", "unpack it once with `gunzip`"},
        {"\x28\xb5\x2f\xfd", "a Zstandard file", "unpack it with `unzstd`"},
        {"\xfd\x37zXZ", "an xz file", "unpack it with `unxz`"},
        {"BZh91AY&SY", "a bzip2 file", "unpack it with `bunzip2`"},
        {"PK\x03\x04", "an Excel workbook", REMEDY_WORKBOOK, "xl/work"},
        {"PK\x03\x04", "an OpenDocument workbook", REMEDY_WORKBOOK, "opendocument.spreadsheet"},
        {"PK\x03\x04", "a Word document", "save it as plain text in UTF-8", "word/document"},
        {"PK\x03\x04", "a zip archive", "unpack it with `unzip`"},
        {"\xd0\xcf\x11\xe0", "an older Excel workbook or Word document",
         "save it as \"CSV UTF-8\" or as text"},
        {"%PDF-", "a PDF", "extract its text with `pdftotext`"},
        {"PAR1\x15", "Parquet in a pipe or in a gzip file", "save or unpack it as a file of its own"},
        {"\xff\xff\xff\xff", "an Arrow file", "convert it with datasets: Dataset.from_file(IN).to_json(OUT)"},
    };
    for (int i = 0; i < COUNT_OF(formats); i++)
        if (span_starts_with(head, span_of(formats[i].magic)) &&
            (!formats[i].member || span_find(head, span_of(formats[i].member))))
            return FAIL("%s: this is %s, which heft does not read; %s", path, formats[i].what,
                        formats[i].remedy);
    if (head.size > TAR_MAGIC_AT &&
        span_starts_with(span_slice(head, TAR_MAGIC_AT - 1, head.size), (Span){"\0ustar", 6}))
        return FAIL("%s: this is a tar archive, which heft does not read; unpack it with `tar xf`", path);
    return refuse_lfs_pointer(path, head.bytes, head.size);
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
    size_t kept = stream->unread.size;
    memmove(stream->raw, stream->unread.bytes, kept);
    int error, got = gzread(stream->file, stream->raw + kept, (unsigned)(BLOCK_BYTES - kept));
    gzerror(stream->file, &error);
    if (error == Z_ERRNO)
        return FAIL("%s: cannot read it: %s", stream->path, strerror(errno));
    if (error != Z_OK)
        return FAIL("%s: this gzip file is %s; copy it again", stream->path,
                    error == Z_BUF_ERROR ? "cut short" : "damaged");
    stream->unread = (Span){stream->raw, (int64_t)kept + got};
    stream->bytes_unpacked += got;
    TRY(check_growth(stream));
    int64_t before = stream->bytes_read;
    if (stream->file_bytes >= PROGRESS_FROM)
        stream->bytes_read = gzeof(stream->file) ? stream->file_bytes : gzoffset(stream->file);
    if (stream->bytes_read > before && stream->bytes_read <= stream->file_bytes)
        report_progress(stream->reporter, stream->path, stream->bytes_read, stream->file_bytes);
    return STATUS_OK;
}

/* Takes the first `size` bytes of the text buffer as the unread text, with "\n" for each line end. */
static void unify_line_ends(TextStream *stream, size_t size)
{
    stream->text_at = stream->text_end = 0;
    for (size_t i = 0; i < size; i++) {
        char c = stream->text[i];
        if (c != '\n' || !stream->after_return)
            stream->text[stream->text_end++] = (char)(c == '\r' ? '\n' : c);
        stream->after_return = c == '\r';
    }
    stream->text[stream->text_end] = '\0';
}

/* Stops at a zero byte too, and at a code past U+10FFFF, which glibc lets through. */
static void convert_block(TextStream *stream)
{
    int64_t before = stream->unread.size;
    size_t size = recoder_run(&stream->recoder, &stream->unread, stream->text, sizeof stream->text - 1);
    size_t good = span_valid_size((Span){stream->text, (int64_t)strnlen(stream->text, size)});
    stream->is_broken = good < size || (before > 0 && stream->unread.size == before);
    stream->has_zero = good < size && stream->text[good] == '\0';
    unify_line_ends(stream, good);
}

static Status refuse_broken_text(const TextStream *stream)
{
    long long line = stream->line;
    if (stream->has_zero)
        return FAIL(
            "%s:%lld: a zero byte, so this is not text in %s; remove it, or if the file is in another "
            "encoding, name that, as in --encoding utf-16le",
            stream->path, line, stream->recoder.name);
    return FAIL(
        "%s:%lld: not valid %s; save the file as UTF-8, or name its encoding with --encoding, such as "
        "windows-1252 for Excel's plain CSV in Western languages",
        stream->path, line, stream->recoder.name);
}

static Status read_head(TextStream *stream, const char *encoding)
{
    TRY(read_block(stream));
    TRY(refuse_binary_format(stream->path, stream->unread));
    if (recoder_open(&stream->unread, encoding ? encoding : "UTF-8", &stream->recoder) != STATUS_OK)
        return FAIL_USAGE("%s: %s; give --encoding a name that `iconv -l` lists, such as windows-1252",
                          stream->path, status_message());
    return STATUS_OK;
}

Status text_stream_open(const char *path, const char *encoding, const Reporter *reporter, TextStream **stream)
{
    int descriptor = path ? open(path, O_RDONLY | O_CLOEXEC) : fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
    path = path ? path : "standard input";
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
    opened->unread.bytes = opened->raw;
    Status status = read_head(opened, encoding);
    if (status == STATUS_OK)
        *stream = opened;
    else
        text_stream_close(opened);
    return status;
}

void text_stream_close(TextStream *stream)
{
    if (!stream)
        return;
    gzclose(stream->file);
    recoder_close(&stream->recoder);
    free(stream);
}

/* A fault is reported only once the text before it has been read, so that its line is known. */
Status text_stream_peek(TextStream *stream, Span *text)
{
    for (bool ended = false; stream->text_at == stream->text_end && !ended;) {
        if (stream->is_broken)
            return refuse_broken_text(stream);
        if (stream->unread.size < CHARACTER_BYTES)
            TRY(read_block(stream));
        ended = stream->unread.size == 0;
        convert_block(stream);
    }
    *text = (Span){stream->text + stream->text_at, (int64_t)(stream->text_end - stream->text_at)};
    return STATUS_OK;
}

void text_stream_skip(TextStream *stream, int64_t size)
{
    for (int64_t i = 0; i < size; i++)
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
