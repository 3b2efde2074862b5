/* Making, changing and writing the settings. preprocess_read.c reads them. */
#include "data/image/preprocess.h"

#include <math.h>

#include "engine/base/util.h"

Preprocess preprocess_default(ImageShape shape)
{
    return (Preprocess){.shape = shape,
                        .resize = RESIZE_EXACT,
                        .resize_height = shape.height,
                        .resize_width = shape.width,
                        .resample = RESAMPLE_BILINEAR,
                        .rescale = 1.0 / 255,
                        .mean = {0.5, 0.5, 0.5},
                        .deviation = {0.5, 0.5, 0.5}};
}

static int32_t in_proportion(int32_t resized, int32_t side, int32_t new_side)
{
    return (int32_t)MIN(MAX((int64_t)resized * new_side / side, 1), MAX_RESIZED_SIDE);
}

void preprocess_set_size(Preprocess *preprocess, int32_t height, int32_t width)
{
    ImageShape *shape = &preprocess->shape;
    if (height == shape->height && width == shape->width)
        return;
    preprocess->resize_height = in_proportion(preprocess->resize_height, shape->height, height);
    preprocess->resize_width = in_proportion(preprocess->resize_width, shape->width, width);
    if (preprocess->resize == RESIZE_SHORTEST_EDGE && preprocess->resize_height != preprocess->resize_width)
        preprocess->resize = RESIZE_EXACT;
    shape->height = height;
    shape->width = width;
}

/* The fraction with the fewest digits from which a reader gets the resized sides back. */
static double crop_fraction(const Preprocess *preprocess)
{
    ImageShape shape = preprocess->shape;
    for (int scale = 10; scale <= 1000000; scale *= 10) {
        double fraction = floor((double)scale * shape.height / preprocess->resize_height) / scale;
        if (fraction > 0 && side_before_crop(shape.height, fraction) == preprocess->resize_height &&
            side_before_crop(shape.width, fraction) == preprocess->resize_width)
            return fraction;
    }
    return shape.height / (preprocess->resize_height + 0.5);
}

static json_t *per_channel(const Preprocess *preprocess, const double *values, double unit)
{
    json_t *list = json_array();
    for (int channel = 0; channel < preprocess->shape.channels; channel++)
        json_array_append_new(list, json_real(values[channel] / unit));
    return list;
}

static json_t *sides(int32_t height, int32_t width)
{
    return json_pack("{si si}", "height", height, "width", width);
}

/* The simplest of transformers' processors that can do it. */
static json_t *geometry_to_json(const Preprocess *preprocess)
{
    ImageShape shape = preprocess->shape;
    bool by_edge = preprocess->resize == RESIZE_SHORTEST_EDGE, resizes = preprocess->resize != RESIZE_NONE;
    if (preprocess->resize == RESIZE_EXACT && preprocess->resize_height == shape.height &&
        preprocess->resize_width == shape.width)
        return json_pack("{ss sb so}", "image_processor_type", "ViTImageProcessor", "do_resize", true, "size",
                         sides(shape.height, shape.width));
    if (by_edge && shape.height == shape.width && shape.height < CONVNEXT_UNCROPPED_SIDE)
        return json_pack("{ss sb s{si} sf}", "image_processor_type", "ConvNextImageProcessor", "do_resize",
                         true, "size", "shortest_edge", shape.height, "crop_pct", crop_fraction(preprocess));
    json_t *size = by_edge ? json_pack("{si}", "shortest_edge", preprocess->resize_height)
                           : sides(preprocess->resize_height, preprocess->resize_width);
    return json_pack("{ss sb so sb so}", "image_processor_type", "BitImageProcessor", "do_resize", resizes,
                     "size", size, "do_center_crop", true, "crop_size", sides(shape.height, shape.width));
}

json_t *preprocess_to_json(const Preprocess *preprocess)
{
    json_t *object = geometry_to_json(preprocess);
    json_object_set_new(object, "resample", json_integer(preprocess->resample));
    json_object_set_new(object, "do_convert_rgb", json_boolean(preprocess->shape.channels == 3));
    json_object_set_new(object, "do_rescale", json_true());
    json_object_set_new(object, "rescale_factor", json_real(preprocess->rescale));
    json_object_set_new(object, "do_normalize", json_true());
    json_object_set_new(object, "image_mean", per_channel(preprocess, preprocess->mean, 1));
    json_object_set_new(object, "image_std", per_channel(preprocess, preprocess->deviation, 1));
    if (preprocess->crop_rounds_to_even)
        json_object_set_new(object, ROUNDING_KEY, json_true());
    return object;
}

bool preprocess_is_in_config(const json_t *config)
{
    return json_is_object(json_object_get(config, "pretrained_cfg"));
}

void preprocess_to_config(const Preprocess *preprocess, bool resized, json_t *config)
{
    json_t *pretrained_cfg = json_object_get(config, "pretrained_cfg");
    if (resized) { /* timm's scripts would test at the base model's size */
        json_object_del(pretrained_cfg, "test_input_size");
        json_object_del(pretrained_cfg, "test_crop_pct");
    }
    ImageShape shape = preprocess->shape;
    double unit = 255 * preprocess->rescale; /* timm always rescales by 1/255 */
    json_object_update_new(pretrained_cfg,
                           json_pack("{s[iii] ss sf ss so so}", "input_size", shape.channels, shape.height,
                                     shape.width, "interpolation", resample_name(preprocess->resample),
                                     "crop_pct", crop_fraction(preprocess), "crop_mode",
                                     preprocess->resize == RESIZE_EXACT ? "squash" : "center", "mean",
                                     per_channel(preprocess, preprocess->mean, unit), "std",
                                     per_channel(preprocess, preprocess->deviation, unit)));
}
