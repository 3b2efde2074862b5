/* One picture's file: what can be told without decoding it, and its pixels. */
#pragma once

#include "data/files.h"
#include "data/image/preprocess.h"

#define MAX_IMAGE_PIXELS 128000000
#define MAX_IMAGE_SIDE 65535
#define MAX_IMAGE_FILE_BYTES ((int64_t)1 << 30)

typedef struct {
    ImageShape shape;    /* as stored; 1 channel if it is grey */
    int32_t orientation; /* EXIF's, 1 to 8 */
    bool has_alpha;      /* or may have; the shape leaves it out */
    int64_t file_bytes;
    int64_t decode_bytes; /* the peak of memory while it is decoded */
} ImageFile;

bool named_as_image(const char *path);

/* Tells the format by its first bytes, and checks the structure as far as the end marker. After a failure,
 * `is_image` says whether the file's name or first bytes are an image's. */
Status image_file_scan(const char *path, ImageFile *file, bool *is_image);

/* What decoding shows. */
typedef enum {
    LOOK_PLAIN,
    LOOK_INK, /* drawn in the colour of its transparent ground: it is laid on white, or if light on black */
    LOOK_LOW_BYTE, /* 16 bits, with no value above 255: the values are taken as they are */
    LOOK_DIM,      /* 16 bits, with no value above 4,095 */
    LOOK_FLAT,     /* one colour */
    LOOK_DAMAGED,  /* the file is as it was scanned, and the decoder refuses it */
    LOOK_COUNT
} Look;

/* Gives file->shape's bytes, without alpha. Release them with free(). `look` is set on failure too. */
Status image_file_decode(const char *path, const ImageFile *file, uint8_t **pixels, Look *look);

/* The same two for a file that is open, or a part of one. */
Status image_scan(const OpenFile *in, ImageFile *file, bool *is_image);
Status image_decode(const OpenFile *in, const ImageFile *file, uint8_t **pixels, Look *look);

/* ---- image_formats.c: checks of each format's structure. The decoders cannot do this: they take some
 * truncated files for whole ones, and read no orientation. ---- */

/* Each fills in the shape, the orientation if there is one, and the decoder's own working memory. */
Status scan_jpeg(const OpenFile *in, ImageFile *file);
Status scan_png(const OpenFile *in, ImageFile *file);
Status scan_webp(const OpenFile *in, ImageFile *file);
Status scan_gif(const OpenFile *in, ImageFile *file);
Status scan_bmp(const OpenFile *in, ImageFile *file);
Status scan_netpbm(const OpenFile *in, ImageFile *file);

/* Unsigned integers of up to four bytes in a file's header. */
static inline int64_t big_endian(const uint8_t *bytes, int count)
{
    int64_t value = 0;
    for (int i = 0; i < count; i++)
        value = value << 8 | bytes[i];
    return value;
}

static inline int64_t little_endian(const uint8_t *bytes, int count)
{
    int64_t value = 0;
    for (int i = count - 1; i >= 0; i--)
        value = value << 8 | bytes[i];
    return value;
}
