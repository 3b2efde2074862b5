/* Checks each format's structure without decoding it. */
#include <ctype.h>
#include <libexif/exif-data.h>
#include <webp/demux.h>

#undef MIN /* libexif has these two as well */
#undef MAX
#include "data/image/image_file.h"

#define PIECE_BYTES (16 * KIB)
#define MAX_EXIF_BYTES 65536
#define EXIF_MARK "Exif\0" /* and the string's own zero. JPEG starts with it, PNG does not, and WebP may */

static int64_t number_in(const ExifEntry *entry, ExifByteOrder order)
{
    if (entry && entry->format == EXIF_FORMAT_SHORT && entry->size >= 2)
        return exif_get_short(entry->data, order);
    if (entry && entry->format == EXIF_FORMAT_LONG && entry->size >= 4)
        return exif_get_long(entry->data, order);
    return 0;
}

/* The orientation, 1 to 8, in a block of EXIF data; `otherwise` if it has none or is damaged. */
static int32_t exif_orientation(const uint8_t *exif, int64_t size, int32_t otherwise)
{
    uint8_t block[sizeof EXIF_MARK + MAX_EXIF_BYTES];
    bool marked = size >= (int64_t)sizeof EXIF_MARK && memcmp(exif, EXIF_MARK, sizeof EXIF_MARK) == 0;
    int64_t start = marked ? 0 : sizeof EXIF_MARK;
    size = MIN(size, MAX_EXIF_BYTES);
    memcpy(block, EXIF_MARK, sizeof EXIF_MARK);
    memcpy(block + start, exif, size);

    ExifData *data = exif_data_new();
    if (!data)
        return otherwise;
    exif_data_unset_option(data, EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
    exif_data_load_data(data, block, (unsigned)(start + size));
    int64_t value = number_in(exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION),
                              exif_data_get_byte_order(data));
    exif_data_unref(data);
    return value >= 1 && value <= 8 ? (int32_t)value : otherwise;
}

static Status peek(const OpenFile *in, int64_t offset, void *bytes, int64_t size)
{
    return file_read_at(in, bytes, size, offset);
}

static Status truncated(const OpenFile *in)
{
    return FAIL("%s: it is truncated, so copy or download it again", in->path);
}

static Status damaged(const OpenFile *in, const char *format)
{
    return FAIL("%s: a damaged %s file", in->path, format);
}

static Status set_shape(const OpenFile *in, ImageFile *file, int64_t height, int64_t width, bool grey)
{
    if (height < 1 || width < 1)
        return FAIL("%s: its header gives it no pixels", in->path);
    if (height > MAX_IMAGE_SIDE || width > MAX_IMAGE_SIDE || height * width > MAX_IMAGE_PIXELS)
        return FAIL("%s: %lld x %lld pixels is over the limit of %d million, and %d a side; shrink it",
                    in->path, (long long)width, (long long)height, MAX_IMAGE_PIXELS / 1000000,
                    MAX_IMAGE_SIDE);
    file->shape = (ImageShape){(int32_t)height, (int32_t)width, grey ? 1 : 3};
    return STATUS_OK;
}

static int64_t pixel_count(const ImageFile *file)
{
    return (int64_t)file->shape.height * file->shape.width;
}

static void add_alpha(ImageFile *file)
{
    file->has_alpha = true;
    file->decode_bytes += pixel_count(file);
}

static Status read_orientation(const OpenFile *in, int64_t offset, int64_t size, ImageFile *file)
{
    size = MIN(size, MAX_EXIF_BYTES);
    AUTO_FREE uint8_t *exif = host_zeroed(size + 1, 1);
    TRY(peek(in, offset, exif, size));
    file->orientation = exif_orientation(exif, size, file->orientation);
    return STATUS_OK;
}

enum {
    JPEG_BASELINE = 0xc0,
    JPEG_PROGRESSIVE = 0xc2,
    JPEG_HUFFMAN_TABLES = 0xc4,
    JPEG_LAST_FRAME_KIND = 0xcf,
    JPEG_SCAN = 0xda,
    JPEG_EXIF = 0xe1,
    JPEG_MARKER = 0xff
};

static Status read_jpeg_frame(const OpenFile *in, int64_t offset, int kind, ImageFile *file)
{
    uint8_t frame[6 + 3 * 4]; /* precision, height, width, components; each one's name, sampling, table */
    TRY(peek(in, offset, frame, sizeof frame));
    if (kind > JPEG_PROGRESSIVE || frame[0] != 8)
        return FAIL(
            "%s: a lossless, arithmetic-coded or 12-bit JPEG, which heft does not read; convert it to "
            "an ordinary one",
            in->path);
    int components = frame[5], blocks = 0, max_blocks = 1;
    if (components != 1 && components != 3 && components != 4)
        return damaged(in, "JPEG");
    TRY(set_shape(in, file, big_endian(frame + 1, 2), big_endian(frame + 3, 2), components == 1));
    for (int i = 0; i < components; i++) {
        int own = (frame[7 + 3 * i] >> 4) * (frame[7 + 3 * i] & 15);
        blocks += own;
        max_blocks = MAX(max_blocks, own);
    }
    /* A byte a sample, and for a progressive file a 16-bit coefficient too. */
    file->decode_bytes = pixel_count(file) * blocks / max_blocks * (kind == JPEG_PROGRESSIVE ? 3 : 1);
    return STATUS_OK;
}

/* From version 2.28, stb_image reports success at a damaged table, with pixels that it never wrote. */
static Status check_huffman_tables(const OpenFile *in, int64_t at, int64_t end)
{
    while (at < end) {
        uint8_t head[17]; /* its class and number, and how many codes it has of each length */
        TRY(peek(in, at, head, sizeof head));
        int codes = 0, unused = 1;
        for (int length = 1; length < COUNT_OF(head) && unused >= 0; length++) {
            codes += head[length];
            unused = 2 * unused - head[length];
        }
        at += (int64_t)sizeof head + codes;
        if (head[0] >> 4 > 1 || (head[0] & 15) > 3 || unused < 0 || codes > 256 || at > end)
            return damaged(in, "JPEG");
    }
    return STATUS_OK;
}

/* Phones put more after the picture, such as a video, so the marker need not be last. */
static Status find_jpeg_end(const OpenFile *in, int64_t scan)
{
    static const uint8_t end[] = {0xff, 0xd9};
    uint8_t piece[PIECE_BYTES];
    TRY(peek(in, in->size - 2, piece, 2));
    if (memcmp(piece, end, 2) == 0)
        return STATUS_OK;
    for (int64_t at = scan; at < in->size; at += PIECE_BYTES - 1) {
        int64_t size = MIN(PIECE_BYTES, in->size - at);
        TRY(peek(in, at, piece, size));
        if (memmem(piece, size, end, 2))
            return STATUS_OK;
    }
    return truncated(in);
}

Status scan_jpeg(const OpenFile *in, ImageFile *file)
{
    int64_t at = 2, padding = 0;
    for (;;) {
        uint8_t head[4 + sizeof EXIF_MARK]; /* the marker, the length, and how the contents start */
        TRY(peek(in, at, head, sizeof head));
        int kind = head[1];
        int64_t length = big_endian(head + 2, 2);
        if (head[0] != JPEG_MARKER || kind == JPEG_MARKER) {
            if (++padding > PIECE_BYTES)
                return damaged(in, "JPEG");
            at++;
            continue;
        }
        if (kind < JPEG_BASELINE || length < 2 || (kind == JPEG_SCAN && pixel_count(file) == 0))
            return damaged(in, "JPEG");
        if (kind == JPEG_SCAN)
            break;
        if (kind == JPEG_EXIF && memcmp(head + 4, EXIF_MARK, sizeof EXIF_MARK) == 0)
            TRY(read_orientation(in, at + 4, length - 2, file));
        if (kind == JPEG_HUFFMAN_TABLES)
            TRY(check_huffman_tables(in, at + 4, at + 2 + length));
        else if (kind <= JPEG_LAST_FRAME_KIND)
            TRY(read_jpeg_frame(in, at + 4, kind, file));
        at += 2 + length;
    }
    bool too_short = (in->size - at) * 8 < pixel_count(file) / 64; /* a block takes at least a bit */
    return too_short ? truncated(in) : find_jpeg_end(in, at);
}

/* The checksum follows a chunk's name and contents, and covers both. */
static Status check_png_chunk(const OpenFile *in, int64_t name, int64_t length)
{
    uint8_t piece[PIECE_BYTES];
    uint32_t checksum = 0;
    int64_t end = name + 4 + length;
    for (int64_t at = name; at < end; at += PIECE_BYTES) {
        int64_t size = MIN(PIECE_BYTES, end - at);
        TRY(peek(in, at, piece, size));
        checksum = checksum_add(checksum, piece, size);
    }
    TRY(peek(in, end, piece, 4));
    return big_endian(piece, 4) == checksum ? STATUS_OK : damaged(in, "PNG");
}

static Status read_png_header(const OpenFile *in, int64_t offset, ImageFile *file)
{
    enum { PALETTE = 1, COLOUR = 2, ALPHA = 4 };
    uint8_t header[10]; /* width, height, bits, kind */
    TRY(peek(in, offset, header, sizeof header));
    int bits = header[8], kind = header[9];
    TRY(set_shape(in, file, big_endian(header + 4, 4), big_endian(header, 4), !(kind & COLOUR)));
    file->has_alpha = kind & ALPHA;
    int samples = kind & PALETTE ? 1 : file->shape.channels + (kind & ALPHA ? 1 : 0);
    /* The inflated rows and the unfiltered ones; the latter are the result where nothing is converted. */
    int stored = samples * (bits == 16 ? 2 : 1);
    file->decode_bytes = pixel_count(file) * MAX(stored, 2 * stored - file->shape.channels);
    return STATUS_OK;
}

Status scan_png(const OpenFile *in, ImageFile *file)
{
    bool has_pixels = false;
    for (int64_t at = 8;;) {
        uint8_t head[9] = {0}; /* the length and the name */
        TRY(peek(in, at, head, 8));
        int64_t length = big_endian(head, 4);
        const char *name = (const char *)head + 4;
        if (!isalpha(head[4]))
            return damaged(in, "PNG");
        if (text_equal(name, "IEND"))
            return has_pixels ? STATUS_OK : damaged(in, "PNG");
        if (text_equal(name, "IHDR"))
            TRY(read_png_header(in, at + 8, file));
        if (text_equal(name, "tRNS"))
            add_alpha(file);
        if (text_equal(name, "eXIf"))
            TRY(read_orientation(in, at + 8, length, file));
        if (isupper(head[4])) /* a chunk that the pixels depend on */
            TRY(check_png_chunk(in, at + 4, length));
        has_pixels |= text_equal(name, "IDAT") && pixel_count(file) > 0;
        at += 12 + length;
    }
}

static Status describe_webp(const OpenFile *in, const WebPDemuxer *parts, ImageFile *file)
{
    enum { LOSSLESS = 2 };
    WebPChunkIterator exif;
    if (WebPDemuxGetChunk(parts, "EXIF", 1, &exif)) {
        file->orientation = exif_orientation(exif.chunk.bytes, (int64_t)exif.chunk.size, file->orientation);
        WebPDemuxReleaseChunkIterator(&exif);
    }
    WebPIterator frame;
    WebPBitstreamFeatures features;
    if (!WebPDemuxGetFrame(parts, 1, &frame))
        return damaged(in, "WebP");
    VP8StatusCode code = WebPGetFeatures(frame.fragment.bytes, frame.fragment.size, &features);
    WebPDemuxReleaseIterator(&frame);
    if (code != VP8_STATUS_OK)
        return damaged(in, "WebP");
    TRY(set_shape(in, file, features.height, features.width, false));
    file->decode_bytes = pixel_count(file) * (features.format == LOSSLESS ? 4 : features.has_alpha ? 2 : 0);
    if (features.has_alpha)
        add_alpha(file);
    return STATUS_OK;
}

Status scan_webp(const OpenFile *in, ImageFile *file)
{
    uint8_t riff[8];
    TRY(peek(in, 0, riff, sizeof riff));
    int64_t size = 8 + little_endian(riff + 4, 4);
    if (size > in->size)
        return truncated(in);
    uint8_t *bytes = malloc(size);
    if (!bytes)
        return FAIL("%s: there is too little memory to read it; shrink it", in->path);
    Status status = peek(in, 0, bytes, size);
    if (status == STATUS_OK) {
        WebPDemuxer *parts = WebPDemux(&(WebPData){bytes, size});
        status = parts ? describe_webp(in, parts, file) : damaged(in, "WebP");
        WebPDemuxDelete(parts);
    }
    free(bytes);
    return status;
}

Status scan_gif(const OpenFile *in, ImageFile *file)
{
    uint8_t bytes[16];
    TRY(peek(in, 0, bytes, sizeof bytes));
    TRY(set_shape(in, file, little_endian(bytes + 8, 2), little_endian(bytes + 6, 2), false));
    file->decode_bytes = 9 * pixel_count(file); /* the frame and its background in RGBA, and a mask */
    add_alpha(file);
    TRY(peek(in, in->size - (int64_t)sizeof bytes, bytes, sizeof bytes));
    return memmem(bytes, sizeof bytes, "\0;", 2) ? STATUS_OK : truncated(in);
}

Status scan_bmp(const OpenFile *in, ImageFile *file)
{
    enum { OS2_HEADER_BYTES = 12, PLAIN = 0, BIT_FIELDS = 3 };
    uint8_t head[34];
    TRY(peek(in, 0, head, sizeof head));
    int64_t packing = little_endian(head + 30, 4), bits = little_endian(head + 28, 2);
    if (head[14] == OS2_HEADER_BYTES || (packing != PLAIN && packing != BIT_FIELDS))
        return FAIL("%s: a compressed or OS/2 BMP, which heft does not read; convert it to PNG", in->path);
    int64_t height = (int32_t)little_endian(head + 22, 4); /* negative if the top row is first */
    TRY(set_shape(in, file, llabs(height), little_endian(head + 18, 4), false));
    if (bits == 16 || bits == 32)
        add_alpha(file);
    int64_t row_bytes = 4 * divide_up(file->shape.width * bits, 32);
    return little_endian(head + 10, 4) + file->shape.height * row_bytes > in->size ? truncated(in)
                                                                                   : STATUS_OK;
}

Status scan_netpbm(const OpenFile *in, ImageFile *file)
{
    char head[1024] = {0}, *at = head + 2;
    TRY(peek(in, 0, head, MIN(in->size, (int64_t)sizeof head - 1)));
    int64_t numbers[3]; /* width, height, white */
    for (int i = 0; i < 3; i++) {
        for (at += strspn(at, " \t\r\n"); *at == '#'; at += strspn(at, " \t\r\n"))
            at += strcspn(at, "\r\n");
        numbers[i] = strtoll(at, &at, 10);
    }
    TRY(set_shape(in, file, numbers[1], numbers[0], head[1] == '5'));
    if (numbers[2] != 255)
        return FAIL(
            "%s: a PGM or PPM file whose white is not 255, which heft does not read; convert it to PNG",
            in->path);
    return at + 1 - head + image_shape_values(file->shape) > in->size ? truncated(in) : STATUS_OK;
}
