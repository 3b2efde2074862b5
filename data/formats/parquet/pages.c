/* Unpacks pages. A writer may put a gigabyte in one, so a large page goes to a temporary file in pieces. */
#define ZLIB_CONST
#include <snappy-c.h>
#include <zlib.h>
#include <zstd.h>

#include "data/formats/parquet/parquet.h"

#define PAGE_BYTES (16 * MIB)  /* the largest page that is unpacked at once */
#define HELD_BYTES (48 * MIB)  /* of all the pages in memory */
#define PIECE_BYTES MIB        /* a multiple of the 64 KiB blocks that Snappy packs one by one */
#define GZIP_OR_ZLIB_HEADER 32 /* added to zlib's window bits */

typedef struct {
    Cursor in;
    bool is_whole; /* the page is one piece */
    bool has_begun;
    Span unread; /* taken from `in` */
    z_stream gzip;
    ZSTD_DCtx *zstd;
} Unpacker;

static void unpacker_release(Unpacker *u)
{
    cursor_release(&u->in);
    inflateEnd(&u->gzip);
    ZSTD_freeDCtx(u->zstd);
}

/* About as much input as gives `size` bytes. */
static Span take_input(Unpacker *u, int64_t size)
{
    return cursor_take(&u->in, MIN(cursor_left(&u->in), size + size / 4 + KIB));
}

/* Each of these fills `out` with the next `size` bytes, or returns false. */

static bool unpack_plain(Unpacker *u, char *out, int64_t size)
{
    return cursor_left(&u->in) >= size &&
           file_read_at(u->in.rest.file, out, size, cursor_skip(&u->in, size).at) == STATUS_OK;
}

/* How many bytes of Snappy's literals and copies give `size` bytes. */
static int64_t measure_snappy(Span packed, int64_t size)
{
    Cursor in = {{.memory = packed.bytes, .end = packed.size}};
    while (size > 0 && !in.failed) {
        int tag = (int)cursor_little_endian(&in, 1), kind = tag & 3;
        int64_t length = kind == 1 ? (tag >> 2 & 7) + 4 : (tag >> 2) + 1;
        if (kind == 0 && length > 60)
            length = (int64_t)cursor_little_endian(&in, (int)length - 60) + 1;
        cursor_skip(&in, kind == 0 ? length : 1 << (kind - 1));
        size -= length;
    }
    return in.rest.at;
}

/* The library unpacks only whole streams, so each piece is made one, by its length in front. */
static bool unpack_snappy(Unpacker *u, char *out, int64_t size)
{
    if (!u->is_whole && !u->has_begun)
        cursor_varint(&u->in);
    Span packed = take_input(u, size);
    AUTO_FREE SpanBuffer piece = {0};
    if (!u->is_whole) {
        int64_t used = measure_snappy(packed, size);
        u->in.rest.at -= packed.size - used;
        for (int64_t rest = size; rest > 0; rest >>= 7)
            ARRAY_PUSH(&piece, (char)((rest & 0x7f) | (rest > 0x7f) << 7));
        span_append(&piece, span_slice(packed, 0, used));
        packed = SPAN_OF_BUFFER(piece);
    }
    size_t written = size;
    return snappy_uncompress(packed.bytes, packed.size, out, &written) == SNAPPY_OK &&
           (int64_t)written == size;
}

static bool unpack_gzip(Unpacker *u, char *out, int64_t size)
{
    z_stream *z = &u->gzip;
    if (!u->has_begun && inflateInit2(z, MAX_WBITS + GZIP_OR_ZLIB_HEADER) != Z_OK)
        return false;
    z->next_out = (Bytef *)out;
    z->avail_out = (uInt)size;
    while (z->avail_out > 0) {
        if (z->avail_in == 0) {
            Span more = take_input(u, size);
            z->next_in = (const Bytef *)more.bytes;
            z->avail_in = (uInt)more.size;
        }
        int result = inflate(z, Z_NO_FLUSH);
        if ((result == Z_STREAM_END ? inflateReset(z) : result) != Z_OK) /* another member may follow */
            return false;
    }
    return true;
}

static bool unpack_zstd(Unpacker *u, char *out, int64_t size)
{
    if (!u->has_begun && !(u->zstd = ZSTD_createDCtx()))
        return false;
    for (ZSTD_outBuffer output = {out, size}; output.pos < output.size;) {
        if (u->unread.size == 0)
            u->unread = take_input(u, size);
        ZSTD_inBuffer input = {u->unread.bytes, u->unread.size};
        size_t before = output.pos;
        if (ZSTD_isError(ZSTD_decompressStream(u->zstd, &output, &input)) ||
            (input.pos == 0 && output.pos == before))
            return false;
        u->unread = span_slice(u->unread, (int64_t)input.pos, u->unread.size);
    }
    return true;
}

/* By the format's numbers. */
static const struct {
    const char *name;
    bool (*unpack)(Unpacker *u, char *out, int64_t size);
} CODECS[] = {{"none", unpack_plain},
              {"Snappy", unpack_snappy},
              {"gzip", unpack_gzip},
              {"LZO"},
              {"Brotli"},
              {"LZ4"},
              {"Zstandard", unpack_zstd},
              {"LZ4"}};

Status check_codec(int64_t codec)
{
    bool is_known = codec >= 0 && codec < COUNT_OF(CODECS);
    if (is_known && CODECS[codec].unpack)
        return STATUS_OK;
    return FAIL("it is compressed with %s, and heft reads only Snappy, Zstandard and gzip; " REMEDY_REWRITE,
                is_known ? CODECS[codec].name : "an unknown codec");
}

Status check_growth(int64_t unpacked, int64_t stored)
{
    if (unpacked <= PARQUET_ALLOWANCE || unpacked / PARQUET_GROWTH_LIMIT <= stored)
        return STATUS_OK;
    return FAIL(
        "it unpacks to more than the limit of %d times its size, as only the same few values over and "
        "over do; if that is meant, save it as JSON Lines",
        PARQUET_GROWTH_LIMIT);
}

static Status unpack(Unpacker *u, int64_t codec, char *out, int64_t size)
{
    bool is_done = size == 0 || CODECS[codec].unpack(u, out, size);
    u->has_begun = true;
    return is_done ? STATUS_OK : FAIL_DAMAGED("a page cannot be unpacked");
}

static Status spill(PageStore *store, Unpacker *u, int64_t codec, int64_t size, Page *page)
{
    if (!store->spill)
        TRY(temp_file_open(&store->spill));
    int64_t start = temp_file_size(store->spill), piece_size = u->is_whole ? size : PIECE_BYTES;
    AUTO_FREE char *piece = host_resize(NULL, piece_size, 1);
    for (int64_t left = size; left > 0; left -= piece_size) {
        TRY(unpack(u, codec, piece, MIN(left, piece_size)));
        TRY(temp_file_append(store->spill, piece, MIN(left, piece_size)));
    }
    TRY(temp_file_flush(store->spill));
    store->spilled = temp_file_part(store->spill, 0, start + size);
    page->bytes = (Stretch){&store->spilled, NULL, start, start + size};
    return STATUS_OK;
}

Status page_load(PageStore *store, Stretch packed, int64_t codec, int64_t size, Page *page)
{
    page_release(store, page);
    if (size < 0 || size > INT32_MAX || (codec == 0 && size > packed.end - packed.at))
        return FAIL_DAMAGED("a page has a wrong size");
    TRY(check_growth(size, packed.end - packed.at));
    AUTO(unpacker_release) Unpacker u = {{packed}, size <= PAGE_BYTES};
    if (u.is_whole && store->held_bytes + size <= HELD_BYTES) {
        page->memory = host_resize(NULL, size + 1, 1);
        page->bytes = (Stretch){.memory = page->memory, .end = size};
        store->held_bytes += size;
        return unpack(&u, codec, page->memory, size);
    }
    if (codec != 0)
        return spill(store, &u, codec, size, page);
    page->bytes = cursor_skip(&u.in, size);
    return STATUS_OK;
}

void page_release(PageStore *store, Page *page)
{
    if (page->memory)
        store->held_bytes -= page->bytes.end;
    free(page->memory);
    *page = (Page){0};
}
