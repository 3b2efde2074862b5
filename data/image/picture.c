#include "data/image/picture.h"

#include <assert.h>
#include <math.h>

#include "engine/base/random.h"
#include "engine/base/util.h"

Picture picture_of(const uint8_t *pixels, ImageShape shape)
{
    return (Picture){shape, pixels, (int64_t)shape.width * shape.channels, shape.channels};
}

Picture picture_cropped(Picture picture, Box box)
{
    assert(box.top >= 0 && box.top + box.height <= picture.shape.height);
    assert(box.left >= 0 && box.left + box.width <= picture.shape.width);
    picture.origin += box.top * picture.down + box.left * picture.across;
    picture.shape.height = box.height;
    picture.shape.width = box.width;
    return picture;
}

static Picture picture_mirrored(Picture picture)
{
    picture.origin += (picture.shape.width - 1) * picture.across;
    picture.across = -picture.across;
    return picture;
}

static Picture upside_down(Picture picture)
{
    picture.origin += (picture.shape.height - 1) * picture.down;
    picture.down = -picture.down;
    return picture;
}

ImageShape upright_shape(ImageShape stored, int orientation)
{
    return orientation > 4 ? (ImageShape){stored.width, stored.height, stored.channels} : stored;
}

/* Orientations 5 to 8 are 1 to 4 after rows and columns have changed places. */
Picture picture_upright(Picture picture, int orientation)
{
    if (orientation > 4) {
        picture = (Picture){upright_shape(picture.shape, orientation), picture.origin, picture.across,
                            picture.down};
        orientation -= 4;
    }
    if (orientation == 2 || orientation == 3)
        picture = picture_mirrored(picture);
    return orientation >= 3 ? upside_down(picture) : picture;
}

void pixels_to_grey(uint8_t *pixels, int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        const uint8_t *rgb = pixels + 3 * i;
        pixels[i] = (uint8_t)((rgb[0] * 19595 + rgb[1] * 38470 + rgb[2] * 7471 + 0x8000) >> 16);
    }
}

static void pixels_to_colour(uint8_t *pixels, int64_t count)
{
    for (int64_t i = count - 1; i >= 0; i--)
        pixels[3 * i] = pixels[3 * i + 1] = pixels[3 * i + 2] = pixels[i];
}

/* ---- Framing and augmentation ---- */

#define SHIFT_SHARE 12   /* of the side */
#define MIN_AREA 0.25    /* of the picture, in a random crop */
#define WIDEST (4.0 / 3) /* a random crop's width over its height, or the reverse */
#define CROP_ATTEMPTS 10

typedef struct {
    uint64_t key;
    uint32_t drawn;
} Rng;

static double draw_between(Rng *rng, double low, double high)
{
    return low + (high - low) * random_uniform(rng->key, rng->drawn++);
}

static int32_t draw_up_to(Rng *rng, int32_t max)
{
    return (int32_t)draw_between(rng, 0, max + 1);
}

static int32_t draw_shift(Rng *rng, int32_t side)
{
    int32_t max = (side + SHIFT_SHARE / 2) / SHIFT_SHARE;
    return draw_up_to(rng, 2 * max) - max;
}

/* The Inception crop. A picture so long that no attempt fits gives the longest part that is allowed. */
static Box draw_crop(Rng *rng, ImageShape shape)
{
    Box box = {.height = MIN(shape.height, (int32_t)(shape.width * WIDEST)),
               .width = MIN(shape.width, (int32_t)(shape.height * WIDEST))};
    for (int attempt = 0; attempt < CROP_ATTEMPTS; attempt++) {
        double area = draw_between(rng, MIN_AREA, 1) * shape.height * shape.width;
        double ratio = pow(WIDEST, draw_between(rng, -1, 1));
        Box tried = {.height = (int32_t)lround(sqrt(area / ratio)),
                     .width = (int32_t)lround(sqrt(area * ratio))};
        if (tried.height > 0 && tried.height <= shape.height && tried.width > 0 &&
            tried.width <= shape.width) {
            box = tried;
            break;
        }
    }
    box.top = draw_up_to(rng, shape.height - box.height);
    box.left = draw_up_to(rng, shape.width - box.width);
    return box;
}

static ImageShape resized_shape(ImageShape shape, const Preprocess *preprocess)
{
    if (preprocess->resize == RESIZE_NONE)
        return shape;
    if (preprocess->resize == RESIZE_EXACT)
        return (ImageShape){preprocess->resize_height, preprocess->resize_width, shape.channels};
    int64_t edge = preprocess->resize_height, shorter = MIN(shape.height, shape.width);
    return (ImageShape){(int32_t)(edge * shape.height / shorter), (int32_t)(edge * shape.width / shorter),
                        shape.channels};
}

static int32_t half_margin(int32_t margin, bool to_even)
{
    return margin / 2 + (to_even && margin % 4 == 3);
}

void frame_picture(Picture picture, const Preprocess *preprocess, Framing framing, bool flip, uint64_t key,
                   uint8_t *out)
{
    Rng rng = {key};
    if (draw_up_to(&rng, 1) && flip) /* always drawn, so that flips change no crop */
        picture = picture_mirrored(picture);
    ImageShape resized = preprocess->shape;
    Box window = {0, 0, resized.height, resized.width};
    if (framing == FRAMING_CROP) {
        picture = picture_cropped(picture, draw_crop(&rng, picture.shape));
    } else {
        resized = resized_shape(picture.shape, preprocess);
        window.top = half_margin(resized.height - window.height, preprocess->crop_rounds_to_even);
        window.left = half_margin(resized.width - window.width, preprocess->crop_rounds_to_even);
    }
    if (framing == FRAMING_SHIFT) {
        window.top += draw_shift(&rng, window.height);
        window.left += draw_shift(&rng, window.width);
    }
    resize_window(picture, resized.height, resized.width, preprocess->resample, window, out);
    if (picture.shape.channels < preprocess->shape.channels)
        pixels_to_colour(out, (int64_t)window.height * window.width);
}
