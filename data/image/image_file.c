#include "data/image/image_file.h"

#include <ctype.h>
#include <stb_image.h>
#include <webp/demux.h>

#include "data/string_list.h"

#define HEAD_BYTES 32
#define DIM_LEVELS 16
#define SAME_LEVELS 8 /* values this near look the same */

typedef struct {
    const char *name;
    const char *magic; /* '?' stands for any byte, '0' for a zero, '_' for white space */
    Status (*scan)(const OpenFile *in, ImageFile *file); /* null for a format that is only named */
} Format;

#define WEBP_MAGIC "RIFF????WEBP"

static const Format FORMATS[] = {
    {"JPEG", "\xff\xd8\xff", scan_jpeg},
    {"PNG", "\x89PNG\r\n\x1a\n", scan_png},
    {"WebP", WEBP_MAGIC, scan_webp},
    {"GIF", "GIF8?a", scan_gif},
    {"BMP", "BM?????????????000", scan_bmp},
    {"PGM", "P5_", scan_netpbm},
    {"PPM", "P6_", scan_netpbm},
    {"TIFF", "II*0"},
    {"TIFF", "MM0*"},
    {"AVIF", "????ftypavi"},
    {"HEIC", "????ftyphe"},
    {"HEIC", "????ftypmif1"},
    {"JPEG 2000", "000\x0cjP  "},
    {"JPEG XL", "000\x0cJXL "},
    {"JPEG XL", "\xff\x0a"},
};

static bool matches(char byte, char sign)
{
    return sign == '_' ? isspace((unsigned char)byte) : sign == '?' || byte == (sign == '0' ? '\0' : sign);
}

static bool starts_as(const char *head, const char *magic)
{
    for (; *magic; magic++, head++)
        if (!matches(*head, *magic))
            return false;
    return true;
}

bool named_as_image(const char *path)
{
    const char *ending = strrchr(path, '.');
    return ending && text_is_among_any_case(ending, NAMES(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".gif",
                                                          ".bmp", ".pgm", ".ppm", ".tif", ".tiff", ".avif",
                                                          ".heic", ".heif", ".jp2", ".jxl"));
}

Status image_scan(const OpenFile *in, ImageFile *file, bool *is_image)
{
    char head[HEAD_BYTES] = {0};
    if (in->size == 0)
        return FAIL("%s: the file is empty", in->path);
    TRY(file_read_at(in, head, MIN(in->size, HEAD_BYTES), 0));
    TRY(refuse_lfs_pointer(in->path, head, HEAD_BYTES));
    const Format *format = FORMATS;
    while (!starts_as(head, format->magic))
        if (++format == FORMATS + COUNT_OF(FORMATS))
            return FAIL("%s: %s", in->path,
                        head[0] == '<' ? "this is a web page or XML, not an image"
                                       : "not a known kind of image");
    *is_image = true;
    if (!format->scan)
        return FAIL("%s: this is %s, which heft does not read; convert it to JPEG or PNG", in->path,
                    format->name);
    if (in->size > MAX_IMAGE_FILE_BYTES)
        return FAIL("%s: over the limit of 1 GiB for an image's file; shrink it", in->path);
    *file = (ImageFile){.orientation = 1, .file_bytes = in->size};
    TRY(format->scan(in, file));
    file->decode_bytes += in->size + image_shape_values(file->shape);
    return STATUS_OK;
}

Status image_file_scan(const char *path, ImageFile *file, bool *is_image)
{
    *is_image = named_as_image(path);
    AUTO(file_close) OpenFile in = {0};
    TRY(file_open(path, &in));
    return image_scan(&in, file, is_image);
}

/* The decoders give null where they fail. Each checks the size first, in case the file was replaced. A shape
 * of 2 or 4 channels has alpha last. */
static uint8_t *decode_webp(const uint8_t *bytes, int64_t size, ImageShape shape)
{
    WebPDemuxer *parts = WebPDemux(&(WebPData){bytes, size});
    WebPIterator frame;
    uint8_t *pixels = NULL;
    if (parts && WebPDemuxGetFrame(parts, 1, &frame)) {
        int64_t values = image_shape_values(shape);
        pixels = frame.height == shape.height && frame.width == shape.width ? malloc(values) : NULL;
        if (pixels &&
            !(shape.channels == 4 ? WebPDecodeRGBAInto : WebPDecodeRGBInto)(
                frame.fragment.bytes, frame.fragment.size, pixels, values, shape.channels * shape.width)) {
            free(pixels);
            pixels = NULL;
        }
        WebPDemuxReleaseIterator(&frame);
    }
    WebPDemuxDelete(parts);
    return pixels;
}

/* Keeps each value's high byte, or its low one if no value needs more. */
static uint8_t *narrow_values(uint16_t *values, ImageShape shape, Look *look)
{
    int64_t count = image_shape_values(shape);
    int alpha = shape.channels % 2 ? -1 : shape.channels - 1;
    uint16_t max = 0;
    for (int64_t i = 0; i < count; i++)
        max = i % shape.channels == alpha ? max : MAX(max, values[i]);
    int shift = max > UINT8_MAX ? 8 : 0;
    if (max >> 8 < DIM_LEVELS)
        *look = shift ? LOOK_DIM : LOOK_LOW_BYTE;
    uint8_t *bytes = (uint8_t *)values;
    for (int64_t i = 0; i < count; i++)
        bytes[i] = (uint8_t)(values[i] >> (i % shape.channels == alpha ? 8 : shift));
    return bytes;
}

static uint8_t *decode(const uint8_t *bytes, int64_t size, ImageShape shape, Look *look)
{
    if (starts_as((const char *)bytes, WEBP_MAGIC))
        return decode_webp(bytes, size, shape);
    int width, height, channels;
    if (!stbi_info_from_memory(bytes, (int)size, &width, &height, &channels) || width != shape.width ||
        abs(height) != shape.height)
        return NULL;
    if (!stbi_is_16_bit_from_memory(bytes, (int)size))
        return stbi_load_from_memory(bytes, (int)size, &width, &height, &channels, shape.channels);
    uint16_t *values = stbi_load_16_from_memory(bytes, (int)size, &width, &height, &channels, shape.channels);
    return values ? narrow_values(values, shape, look) : NULL;
}

static bool is_flat(const uint8_t *pixels, ImageShape shape)
{
    int64_t rest = image_shape_values(shape) - shape.channels;
    return rest > 0 && memcmp(pixels, pixels + shape.channels, rest) == 0;
}

static bool look_alike(const uint8_t *first, const uint8_t *second, int channels)
{
    for (int c = 0; c < channels; c++)
        if (abs(first[c] - second[c]) > SAME_LEVELS)
            return false;
    return true;
}

/* The next three take pixels with alpha, and their shape without it. This gives the max transparent. */
static const uint8_t *find_ground(const uint8_t *pixels, ImageShape shape)
{
    int channels = shape.channels;
    const uint8_t *ground = pixels;
    for (int64_t i = 0; i < (int64_t)shape.height * shape.width; i++)
        if (pixels[i * (channels + 1) + channels] < ground[channels])
            ground = pixels + i * (channels + 1);
    return ground;
}

/* Whether dropping alpha would lose all that is drawn, or a quarter of its outline. Area would not do, since
 * lines have little. */
static bool is_ink(const uint8_t *pixels, ImageShape shape, const uint8_t *ground)
{
    int channels = shape.channels, clear = ground[channels] + SAME_LEVELS;
    int64_t outline = 0, lost = 0;
    bool one_colour = true, shaped = false;
    for (int64_t i = 0; i < (int64_t)shape.height * shape.width; i++) {
        const uint8_t *here = pixels + i * (channels + 1);
        one_colour = one_colour && memcmp(here, ground, channels) == 0;
        shaped |= here[channels] != ground[channels];
        int64_t back[] = {i % shape.width > 0, i >= shape.width ? shape.width : 0}; /* left and up */
        for (int way = 0; way < COUNT_OF(back); way++) {
            const uint8_t *there = here - back[way] * (channels + 1);
            if ((here[channels] > clear) == (there[channels] > clear))
                continue;
            outline++;
            lost += look_alike(here, ground, channels) && look_alike(there, ground, channels);
        }
    }
    return (one_colour && shaped) || (lost > 0 && 4 * lost >= outline);
}

/* Alpha is dropped, as other programs drop it, unless the picture is ink: that is laid on paper. */
static void remove_alpha(uint8_t *pixels, ImageShape shape, Look *look)
{
    int channels = shape.channels;
    const uint8_t *ground = find_ground(pixels, shape);
    int paper = (ground[0] + ground[channels / 2] + ground[channels - 1]) / 3 < 128 ? UINT8_MAX : 0;
    bool on_paper = is_ink(pixels, shape, ground);
    for (int64_t i = 0; i < (int64_t)shape.height * shape.width; i++) {
        const uint8_t *ink = pixels + i * (channels + 1);
        int alpha = on_paper ? ink[channels] : UINT8_MAX;
        for (int c = 0; c < channels; c++)
            pixels[i * channels + c] =
                (uint8_t)((ink[c] * alpha + paper * (UINT8_MAX - alpha) + 127) / UINT8_MAX);
    }
    if (on_paper)
        *look = LOOK_INK;
}

static uint8_t *decode_visibly(const uint8_t *bytes, const ImageFile *file, Look *look)
{
    ImageShape stored = file->shape;
    stored.channels += file->has_alpha;
    uint8_t *pixels = decode(bytes, file->file_bytes, stored, look);
    if (pixels && file->has_alpha)
        remove_alpha(pixels, file->shape, look);
    if (pixels && is_flat(pixels, file->shape))
        *look = LOOK_FLAT;
    return pixels;
}

static bool scans_alike(const OpenFile *in, const ImageFile *file)
{
    ImageFile again;
    bool is_image;
    return image_scan(in, &again, &is_image) == STATUS_OK &&
           memcmp(&again.shape, &file->shape, sizeof file->shape) == 0;
}

static Status changed(const OpenFile *in)
{
    return FAIL("%s: it has changed since the run began", in->path);
}

Status image_decode(const OpenFile *in, const ImageFile *file, uint8_t **pixels, Look *look)
{
    *look = LOOK_PLAIN;
    if (in->size != file->file_bytes)
        return changed(in);
    uint8_t *bytes = calloc(MAX(in->size, HEAD_BYTES), 1);
    if (!bytes)
        return FAIL("%s: there is too little memory to read it; shrink it", in->path);
    Status status = file_read_at(in, bytes, in->size, 0);
    *pixels = status == STATUS_OK ? decode_visibly(bytes, file, look) : NULL;
    free(bytes);
    if (*pixels || status != STATUS_OK)
        return status;
    if (!scans_alike(in, file))
        return changed(in);
    *look = LOOK_DAMAGED;
    return FAIL("%s: its pixels cannot be decoded", in->path);
}

Status image_file_decode(const char *path, const ImageFile *file, uint8_t **pixels, Look *look)
{
    AUTO(file_close) OpenFile in = {0};
    *look = LOOK_PLAIN;
    TRY(file_open(path, &in));
    return image_decode(&in, file, pixels, look);
}
