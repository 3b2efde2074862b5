#include "data/image/framing.h"

#include "data/image/resize.h"
#include "engine/base/random.h"
#include "engine/base/util.h"

#define SHIFT_SHARE 12   /* of the side */
#define LEAST_AREA 0.25  /* of the picture, in a random crop */
#define WIDEST (4.0 / 3) /* a random crop's width over its height, or the reverse */
#define CROP_ATTEMPTS 10

typedef struct {
    uint64_t key;
    uint32_t drawn;
} Dice;

static double roll_between(Dice *dice, double low, double high)
{
    return low + (high - low) * random_uniform(dice->key, dice->drawn++);
}

static int32_t roll_up_to(Dice *dice, int32_t most)
{
    return (int32_t)roll_between(dice, 0, most + 1);
}

static int32_t roll_shift(Dice *dice, int32_t side)
{
    int32_t most = (side + SHIFT_SHARE / 2) / SHIFT_SHARE;
    return roll_up_to(dice, 2 * most) - most;
}

/* The Inception crop. A picture so long that no attempt fits gives the longest part that is allowed. */
static Box roll_crop(Dice *dice, ImageShape shape)
{
    Box box = {.height = MIN(shape.height, (int32_t)(shape.width * WIDEST)),
               .width = MIN(shape.width, (int32_t)(shape.height * WIDEST))};
    for (int attempt = 0; attempt < CROP_ATTEMPTS; attempt++) {
        double area = roll_between(dice, LEAST_AREA, 1) * shape.height * shape.width;
        double ratio = pow(WIDEST, roll_between(dice, -1, 1));
        Box tried = {.height = (int32_t)lround(sqrt(area / ratio)),
                     .width = (int32_t)lround(sqrt(area * ratio))};
        if (tried.height > 0 && tried.height <= shape.height && tried.width > 0 &&
            tried.width <= shape.width) {
            box = tried;
            break;
        }
    }
    box.top = roll_up_to(dice, shape.height - box.height);
    box.left = roll_up_to(dice, shape.width - box.width);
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
    Dice dice = {key};
    if (roll_up_to(&dice, 1) && flip) /* always rolled, so that flips change no crop */
        picture = picture_mirrored(picture);
    ImageShape resized = preprocess->shape;
    Box window = {0, 0, resized.height, resized.width};
    if (framing == FRAMING_CROP) {
        picture = picture_cropped(picture, roll_crop(&dice, picture.shape));
    } else {
        resized = resized_shape(picture.shape, preprocess);
        window.top = half_margin(resized.height - window.height, preprocess->crop_rounds_to_even);
        window.left = half_margin(resized.width - window.width, preprocess->crop_rounds_to_even);
    }
    if (framing == FRAMING_SHIFT) {
        window.top += roll_shift(&dice, window.height);
        window.left += roll_shift(&dice, window.width);
    }
    resize_window(picture, resized.height, resized.width, preprocess->resample, window, out);
    if (picture.shape.channels < preprocess->shape.channels)
        pixels_to_colour(out, (int64_t)window.height * window.width);
}
