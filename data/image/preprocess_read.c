/* The settings as transformers and timm save them. What a file leaves out is that library's default. */
#include <math.h>

#include "data/files.h"
#include "data/image/preprocess.h"
#include "data/json.h"

#define USUAL_SIDE 224
#define USUAL_CROP_FRACTION 0.875

typedef struct {
    const char *path;
    const json_t *object;
} Source;

typedef struct {
    double mean[3], deviation[3];
} Statistics;

static const Statistics HALVES = {{0.5, 0.5, 0.5}, {0.5, 0.5, 0.5}};
static const Statistics IMAGENET = {{0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}};
static const Statistics CLIP = {{0.48145466, 0.4578275, 0.40821073}, {0.26862954, 0.26130258, 0.27577711}};

typedef struct {
    const char *name; /* before "ImageProcessor" or "FeatureExtractor" */
    Resample resample;
    const Statistics *statistics;
    ResizeRule rule; /* what a bare number for `size` means */
    bool crops, has_crop_fraction;
} Processor;

static const Processor PROCESSORS[] = {
    {"ViT", RESAMPLE_BILINEAR, &HALVES, RESIZE_EXACT},
    {"ConvNext", RESAMPLE_BICUBIC, &HALVES, RESIZE_SHORTEST_EDGE, .has_crop_fraction = true},
    {"DeiT", RESAMPLE_BICUBIC, &HALVES, RESIZE_EXACT, .crops = true},
    {"Bit", RESAMPLE_BICUBIC, &CLIP, RESIZE_SHORTEST_EDGE, .crops = true},
    {"CLIP", RESAMPLE_BICUBIC, &CLIP, RESIZE_SHORTEST_EDGE, .crops = true},
};

static Status must_be(Source source, const char *key, const char *what)
{
    return FAIL("%s: \"%s\" must be %s", source.path, key, what);
}

/* These readers leave the value as it is where the key is absent. */
static Status read_switch(Source source, const char *key, bool *on)
{
    const json_t *value = json_member(source.object, key);
    if (value && !json_is_boolean(value))
        return must_be(source, key, "true or false");
    *on = value ? json_is_true(value) : *on;
    return STATUS_OK;
}

static Status read_positive(Source source, const char *key, double *number)
{
    const json_t *value = json_member(source.object, key);
    if (value && !(json_number_value(value) > 0))
        return must_be(source, key, "a number above 0");
    *number = value ? json_number_value(value) : *number;
    return STATUS_OK;
}

static bool take_whole(const json_t *value, int32_t min, int32_t max, int32_t *whole)
{
    double number = json_number_value(value);
    if (!json_is_number(value) || number < min || number > max || number != floor(number))
        return false;
    *whole = (int32_t)number;
    return true;
}

typedef struct {
    ResizeRule rule;
    int32_t height, width;
} Size;

/* A number, [height, width], {"height", "width"} or {"shortest_edge"}. */
static Status read_size(Source source, const char *key, int32_t max, Size *size)
{
    const json_t *value = json_member(source.object, key), *height = value, *width = value;
    if (!value)
        return STATUS_OK;
    if (json_member(value, "shortest_edge") && !json_member(value, "longest_edge")) {
        size->rule = RESIZE_SHORTEST_EDGE;
        height = width = json_member(value, "shortest_edge");
    } else if (json_is_object(value) || json_array_size(value) == 2) {
        size->rule = RESIZE_EXACT;
        height = json_is_array(value) ? json_array_get(value, 0) : json_member(value, "height");
        width = json_is_array(value) ? json_array_get(value, 1) : json_member(value, "width");
    }
    if (!take_whole(height, 1, max, &size->height) || !take_whole(width, 1, max, &size->width))
        return FAIL("%s: \"%s\" must be a whole number from 1 to %d, or give \"height\" and \"width\", or "
                    "\"shortest_edge\" alone",
                    source.path, key, max);
    return STATUS_OK;
}

/* One number, or one a channel. A model of one channel takes the mean of three. */
static Status read_per_channel(Source source, const char *key, const double *usual, int32_t channels,
                               double *values)
{
    const json_t *value = json_member(source.object, key);
    size_t count = json_is_array(value) ? json_array_size(value) : 1;
    for (size_t i = 0; i < 3; i++) {
        const json_t *one = json_is_array(value) ? json_array_get(value, count == 3 ? i : 0) : value;
        if (value && (!json_is_number(one) || (count != 1 && count != 3)))
            return must_be(source, key, "a number, or a list of one or three");
        values[i] = value ? json_number_value(one) : usual[i];
    }
    if (channels == 1 && (values[0] != values[1] || values[0] != values[2]))
        values[0] = values[1] = values[2] = (values[0] + values[1] + values[2]) / 3;
    return STATUS_OK;
}

static Status read_statistics(Source source, const char *mean_key, const char *deviation_key,
                              const Statistics *usual, Preprocess *preprocess)
{
    double *deviation = preprocess->deviation;
    TRY(read_per_channel(source, mean_key, usual->mean, preprocess->shape.channels, preprocess->mean));
    TRY(read_per_channel(source, deviation_key, usual->deviation, preprocess->shape.channels, deviation));
    bool positive = deviation[0] > 0 && deviation[1] > 0 && deviation[2] > 0;
    return positive ? STATUS_OK : must_be(source, deviation_key, "above 0");
}

static void set_geometry(Preprocess *preprocess, Size resized, Size input)
{
    preprocess->resize = resized.rule;
    preprocess->resize_height = resized.height;
    preprocess->resize_width = resized.width;
    preprocess->shape.height = input.height;
    preprocess->shape.width = input.width;
}

static Status read_crop_fraction(Source source, Size *resized)
{
    double fraction = USUAL_CROP_FRACTION;
    TRY(read_positive(source, "crop_pct", &fraction));
    if (fraction < 0.25 || fraction > 4)
        return must_be(source, "crop_pct", "a fraction, such as 0.875");
    resized->height = side_before_crop(resized->height, fraction);
    resized->width = side_before_crop(resized->width, fraction);
    return STATUS_OK;
}

/* Settings that leave the size open still give one: the model's without a resize, else a square. */
static Status read_geometry(Source source, const Processor *processor, Preprocess *preprocess)
{
    bool resizes = true, crops = processor->crops, pads = false;
    TRY(read_switch(source, "do_resize", &resizes));
    TRY(read_switch(source, "do_center_crop", &crops));
    TRY(read_switch(source, "do_pad", &pads));
    if (pads)
        return must_be(source, "do_pad", "false, since heft gives every image one size");
    Size model = {RESIZE_EXACT, preprocess->shape.height, preprocess->shape.width}, resized = model;
    if (resizes) {
        resized.rule = processor->rule;
        TRY(read_size(source, "size", crops ? MAX_RESIZED_SIDE : MAX_INPUT_SIDE, &resized));
    } else if (crops) {
        resized.rule = RESIZE_NONE;
    }
    Size input = crops ? model : resized;
    if (crops)
        TRY(read_size(source, "crop_size", MAX_INPUT_SIDE, &input));
    if (processor->has_crop_fraction && resized.rule == RESIZE_SHORTEST_EDGE) {
        if (resized.height < CONVNEXT_UNCROPPED_SIDE)
            TRY(read_crop_fraction(source, &resized));
        else
            resized.rule = RESIZE_EXACT;
    }
    set_geometry(preprocess, resized, input);
    return read_switch(source, ROUNDING_KEY, &preprocess->crop_rounds_to_even);
}

static Status find_processor(Source source, const Processor **processor)
{
    const char *type = json_string_value(json_member(source.object, "image_processor_type"));
    if (!type)
        type = json_string_value(json_member(source.object, "feature_extractor_type"));
    if (!type)
        type = json_member(source.object, "crop_pct") ? "ConvNextImageProcessor" : "ViTImageProcessor";
    for (int i = 0; i < COUNT_OF(PROCESSORS); i++) {
        *processor = &PROCESSORS[i];
        if (text_starts_with(type, path_format("%sImageProcessor", PROCESSORS[i].name).text) ||
            text_starts_with(type, path_format("%sFeatureExtractor", PROCESSORS[i].name).text))
            return STATUS_OK;
    }
    return FAIL(
        "%s: heft does not know what %s does; it follows the image processors of ViT, ConvNext, DeiT, "
        "Bit and CLIP",
        source.path, type);
}

static Status read_transformers(Source source, Preprocess *preprocess)
{
    const Processor *processor;
    TRY(find_processor(source, &processor));
    TRY(read_geometry(source, processor, preprocess));
    int32_t resample = processor->resample;
    const json_t *filter = json_member(source.object, "resample");
    if (filter && !take_whole(filter, RESAMPLE_NEAREST, RESAMPLE_HAMMING, &resample))
        return must_be(source, "resample", "the number of one of Pillow's filters, from 0 to 5");
    preprocess->resample = (Resample)resample;

    bool rescales = true, normalises = true;
    TRY(read_switch(source, "do_rescale", &rescales));
    TRY(read_switch(source, "do_normalize", &normalises));
    if (rescales)
        TRY(read_positive(source, "rescale_factor", &preprocess->rescale));
    else
        preprocess->rescale = 1;
    if (normalises)
        return read_statistics(source, "image_mean", "image_std", processor->statistics, preprocess);
    for (int channel = 0; channel < 3; channel++) {
        preprocess->mean[channel] = 0;
        preprocess->deviation[channel] = 1;
    }
    return STATUS_OK;
}

static Status read_interpolation(Source source, Resample *resample)
{
    const json_t *value = json_member(source.object, "interpolation");
    const char *name = value ? json_string_value(value) : "bicubic";
    for (*resample = RESAMPLE_NEAREST; *resample <= RESAMPLE_HAMMING; (*resample)++)
        if (text_equal(name, resample_name(*resample)))
            return STATUS_OK;
    return must_be(source, "interpolation", "bicubic, bilinear, nearest, lanczos, box or hamming");
}

static Status read_timm(Source source, Preprocess *preprocess)
{
    Size input = {RESIZE_EXACT, preprocess->shape.height, preprocess->shape.width};
    const json_t *sizes = json_member(source.object, "input_size");
    if (sizes && (!take_whole(json_array_get(sizes, 1), 1, MAX_INPUT_SIDE, &input.height) ||
                  !take_whole(json_array_get(sizes, 2), 1, MAX_INPUT_SIDE, &input.width)))
        return must_be(source, "input_size", "[channels, height, width], with sides from 1 to 4096");
    Size resized = input;
    const json_t *mode = json_member(source.object, "crop_mode");
    if (!text_equal(json_string_value(mode), "squash")) {
        if ((mode && !text_equal(json_string_value(mode), "center")) || input.height != input.width)
            return must_be(source, "crop_mode", "\"squash\", or \"center\" with a square input");
        resized.rule = RESIZE_SHORTEST_EDGE;
    }
    TRY(read_crop_fraction(source, &resized));
    set_geometry(preprocess, resized, input);
    preprocess->crop_rounds_to_even = true;
    TRY(read_interpolation(source, &preprocess->resample));
    return read_statistics(source, "mean", "std", &IMAGENET, preprocess);
}

void preprocess_use_imagenet(Preprocess *preprocess)
{
    for (int i = 0; i < 3; i++) {
        bool grey = preprocess->shape.channels == 1;
        preprocess->mean[i] = grey ? 0.449 : IMAGENET.mean[i];
        preprocess->deviation[i] = grey ? 0.226 : IMAGENET.deviation[i];
    }
}

Status preprocess_read(const char *folder, ImageShape model, Preprocess *preprocess, SettingsPlace *found)
{
    static const struct {
        const char *file, *key;
    } places[] = {{PROCESSOR_FILE, "image_processor"}, {PREPROCESS_FILE}, {"config.json", "pretrained_cfg"}};
    if (model.height < 1 || model.width < 1)
        model.height = model.width = USUAL_SIDE;
    *preprocess = preprocess_default(model);
    *found = SETTINGS_NONE;
    for (SettingsPlace place = 0; folder && place < *found; place++) {
        Path path = path_join(folder, places[place].file);
        json_auto_t *object = NULL;
        TRY(json_read_if_present(path.text, &object));
        Source source = {path.text, places[place].key ? json_member(object, places[place].key) : object};
        if (!source.object)
            continue;
        *found = place;
        TRY((place == SETTINGS_OF_TIMM ? read_timm : read_transformers)(source, preprocess));
    }
    return STATUS_OK;
}
