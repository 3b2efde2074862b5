/* ResNets: transformers', timm's, and those for small images. They differ in their names, their stems and
 * their config.json. */
#include <math.h>
#include <string.h>

#include "models/families/family.h"
#include "models/io/classes.h"

#define MAX_STAGES 8
#define REDUCTION 4 /* of a bottleneck's width */
#define EPSILON 1e-5f

/* The names of a convolution and of the BatchNorm after it. */
typedef struct {
    const char *convolution, *norm;
} Unit;

typedef struct {
    Unit stem, units[3], shortcut;
    const char *stage, *block; /* a block's scope is STAGE number BLOCK number */
    int first_stage;
} Naming;

typedef struct {
    const Naming *names;
    int32_t stem; /* its width */
    int32_t stages, depths[MAX_STAGES], widths[MAX_STAGES];
    bool bottleneck, stride_in_first_stage, stride_in_first_convolution;
    bool small_stem;         /* for images of about 32 pixels a side */
    bool starts_as_identity; /* each block's last BatchNorm starts at zero */
} Resnet;

static Images convolve(Builder *b, Unit unit, Images x, int32_t width, int32_t size, int32_t stride)
{
    float kaiming = sqrtf(2.0f / ((float)width * (float)(size * size)));
    return convolution(b, x, (Convolution){unit.convolution, width, size, stride, size / 2, kaiming});
}

static Images rectified(Builder *b, Unit unit, Images x, int32_t width, int32_t size, int32_t stride)
{
    return batch_norm(b, convolve(b, unit, x, width, size, stride),
                      (BatchNorm){unit.norm, EPSILON, .relu = true});
}

static Images block(Builder *b, const Resnet *r, Images x, int32_t width, int32_t stride)
{
    const Unit *units = r->names->units, *last = &units[r->bottleneck ? 2 : 1];
    Images h;
    if (r->bottleneck) {
        bool early = r->stride_in_first_convolution;
        h = rectified(b, units[0], x, width / REDUCTION, 1, early ? stride : 1);
        h = rectified(b, units[1], h, width / REDUCTION, 3, early ? 1 : stride);
        h = convolve(b, *last, h, width, 1, 1);
    } else {
        h = convolve(b, *last, rectified(b, units[0], x, width, 3, stride), width, 3, 1);
    }
    if (stride > 1 || width_of(b, x.pixels) != width)
        x = batch_norm(b, convolve(b, r->names->shortcut, x, width, 1, stride),
                       (BatchNorm){r->names->shortcut.norm, EPSILON});
    BatchNorm joined = {last->norm, EPSILON, x.pixels, .relu = true, .starts_at_zero = r->starts_as_identity};
    return batch_norm(b, h, joined);
}

static Images stem(Builder *b, const Resnet *r, Images x)
{
    if (r->small_stem)
        return rectified(b, r->names->stem, x, r->stem, 3, 1);
    return max_pool(b, "max_pool", rectified(b, r->names->stem, x, r->stem, 7, 2), 3, 2);
}

/* The stem is a layer too, since its images are the largest. */
static Tensor build(Builder *b, const Config *c)
{
    const Resnet *r = OWN(const Resnet, c);
    const Naming *names = r->names;
    int layer = 0;
    enter_scope(b, layer, "");
    Images x = stem(b, r, input_images(b, c->image.height, c->image.width));
    for (int stage = 0; stage < r->stages; stage++) {
        for (int i = 0; i < r->depths[stage]; i++) {
            Name scope = name_format("%s%d%s%d.", names->stage, names->first_stage + stage, names->block, i);
            enter_scope(b, ++layer, scope.text);
            bool halves = i == 0 && (stage > 0 || r->stride_in_first_stage);
            x = block(b, r, x, r->widths[stage], halves ? 2 : 1);
        }
    }
    enter_layer(b, NULL, NO_LAYER);
    return mean_pool(b, "mean_pool", x);
}

static bool computes_alike(const Config *a, const Config *b)
{
    const Resnet *x = OWN(const Resnet, a), *y = OWN(const Resnet, b);
    return x->stages == y->stages && memcmp(x->depths, y->depths, x->stages * sizeof *x->depths) == 0 &&
           x->stride_in_first_stage == y->stride_in_first_stage &&
           x->stride_in_first_convolution == y->stride_in_first_convolution;
}

#define RESNET_FAMILY                                                                                        \
    .takes_images = true, .build = build, .computes_alike = computes_alike, .head_starts_uniform = true

/* Once the stages are known. */
static void finish_reading(Fields f, const Resnet *r, Config *c)
{
    c->convolutional = c->batch_norm = c->image.imagenet_normalised = true;
    c->image.height = c->image.width = r->small_stem ? 32 : 224;
    c->max_positions = c->image.tokens = 1;
    c->layers = 1;
    for (int stage = 0; stage < r->stages; stage++) {
        c->layers += r->depths[stage];
        c->hidden = r->widths[stage];
        if (r->bottleneck && c->hidden < REDUCTION)
            fields_refuse(f, "a bottleneck needs a width of at least %d", REDUCTION);
    }
    if (c->layers > MAX_LAYERS)
        fields_refuse(f, "the stages may have %d blocks in all", MAX_LAYERS - 1);
}

/* Lists that are given replace the four stages that `r` has. */
static void read_stages(Fields f, const char *depths_key, const char *widths_key, Resnet *r)
{
    int depths = field_counts(f, depths_key, r->depths, MAX_STAGES, MAX_LAYERS);
    int widths = field_counts(f, widths_key, r->widths, MAX_STAGES, MAX_WIDTH / 16);
    r->stages = depths ? depths : 4;
    if (r->stages != (widths ? widths : 4))
        fields_refuse(f, "\"%s\" and \"%s\" must each have a number for every stage", depths_key, widths_key);
}

/* transformers' ResNet. */

static const Naming OF_TRANSFORMERS = {
    .stem = {"resnet.embedder.embedder.convolution", "resnet.embedder.embedder.normalization"},
    .units = {{"layer.0.convolution", "layer.0.normalization"},
              {"layer.1.convolution", "layer.1.normalization"},
              {"layer.2.convolution", "layer.2.normalization"}},
    .shortcut = {"shortcut.convolution", "shortcut.normalization"},
    .stage = "resnet.encoder.stages.",
    .block = ".layers.",
};

static void read_as_transformers(Fields f, Config *c, bool small_stem)
{
    Resnet *r = OWN(Resnet, c);
    *r = (Resnet){&OF_TRANSFORMERS, .depths = {3, 4, 6, 3}, .widths = {256, 512, 1024, 2048},
                  .small_stem = small_stem};
    read_stages(f, "depths", "hidden_sizes", r);
    r->stem = field_count(f, "embedding_size", 64, 1, MAX_WIDTH / 16);
    const char *type = field_text(f, "layer_type", "bottleneck");
    r->bottleneck = text_equal(type, "bottleneck");
    if (!r->bottleneck && !text_equal(type, "basic"))
        fields_refuse(f, "\"layer_type\" must be \"basic\" or \"bottleneck\"");
    r->stride_in_first_stage = field_flag(f, "downsample_in_first_stage", false);
    r->stride_in_first_convolution = field_flag(f, "downsample_in_bottleneck", false);
    const char *activation = field_text(f, "hidden_act", "relu");
    if (!text_equal(activation, "relu"))
        fields_refuse(f, "the activation \"%s\" is not supported in a ResNet, only relu", activation);
    c->image.channels = field_count(f, "num_channels", 3, 1, MAX_IMAGE_CHANNELS);
    finish_reading(f, r, c);
}

static void read_resnet(Fields f, Config *c)
{
    read_as_transformers(f, c, false);
}

static void read_small_resnet(Fields f, Config *c)
{
    read_as_transformers(f, c, true);
}

/* clang-format off */
#define STAGES(type, stem, classes, ...) "'layer_type': '" type "', 'embedding_size': " #stem \
    ", 'num_labels': " #classes ", 'depths': [" #__VA_ARGS__ "], "
#define SMALL(...) STAGES("basic", 16, 10, __VA_ARGS__) "'hidden_sizes': [16, 32, 64]"
#define BASIC(...) STAGES("basic", 64, 1000, __VA_ARGS__) "'hidden_sizes': [64, 128, 256, 512]"
#define BOTTLENECK(...) STAGES("bottleneck", 64, 1000, __VA_ARGS__) "'hidden_sizes': [256, 512, 1024, 2048]"
static const Preset SMALL_PRESETS[] = {{"resnet-8", NULL, SMALL(1, 1, 1)}, {"resnet-20", NULL, SMALL(3, 3, 3)}, {NULL}};
static const Preset PRESETS[] = {
    {"resnet-18", "microsoft/resnet-18", BASIC(2, 2, 2, 2)},
    {"resnet-34", "microsoft/resnet-34", BASIC(3, 4, 6, 3)},
    {"resnet-50", "microsoft/resnet-50", BOTTLENECK(3, 4, 6, 3)},
    {"resnet-101", "microsoft/resnet-101", BOTTLENECK(3, 4, 23, 3)},
    {"resnet-152", "microsoft/resnet-152", BOTTLENECK(3, 8, 36, 3)},
    {NULL},
};
/* clang-format on */

const Family RESNET = {
    "resnet",
    "ResNetForImageClassification",
    .read = read_resnet,
    .presets = PRESETS,
    .prefix = "resnet.",
    .head = "classifier.1",
    RESNET_FAMILY,
};

/* A type of its own, since transformers would take it for a ResNet with the large stem. */
const Family SMALL_RESNET = {
    "small_resnet",
    NULL,
    .read = read_small_resnet,
    .presets = SMALL_PRESETS,
    .prefix = "resnet.",
    .head = "classifier.1",
    RESNET_FAMILY,
};

/* timm's. */

static const Naming OF_TIMM = {
    .stem = {"conv1", "bn1"},
    .units = {{"conv1", "bn1"}, {"conv2", "bn2"}, {"conv3", "bn3"}},
    .shortcut = {"downsample.0", "downsample.1"},
    .stage = "layer",
    .block = ".",
    .first_stage = 1,
};

static bool is_timm_config(const json_t *json)
{
    return json_member(json, "architecture") && !json_member(json, "model_type");
}

static void read_timm_architecture(Fields f, Resnet *r)
{
    static const struct {
        const char *name;
        int32_t depths[4];
        bool bottleneck;
    } known[] = {
        {"resnet18", {2, 2, 2, 2}},         {"resnet34", {3, 4, 6, 3}},
        {"resnet50", {3, 4, 6, 3}, true},   {"resnet101", {3, 4, 23, 3}, true},
        {"resnet152", {3, 8, 36, 3}, true},
    };
    const char *name = field_text(f, "architecture", "");
    *r = (Resnet){&OF_TIMM, .stem = 64, .widths = {64, 128, 256, 512}, .starts_as_identity = true};
    for (int i = 0; i < COUNT_OF(known); i++) {
        if (text_equal(name, known[i].name)) {
            memcpy(r->depths, known[i].depths, sizeof known[i].depths);
            r->bottleneck = known[i].bottleneck;
            return;
        }
    }
    fields_refuse(
        f,
        "timm's architecture \"%s\" is not supported; heft builds its resnet18, resnet34, resnet50, "
        "resnet101 and resnet152",
        name);
}

static void refuse_timm_variants(Fields f, Fields arguments)
{
    for (void *at = json_object_iter((json_t *)arguments.object); at;
         at = json_object_iter_next((json_t *)arguments.object, at)) {
        const char *key = json_object_iter_key(at);
        if (!text_equal(key, "layers") && !text_equal(key, "channels") && !text_equal(key, "in_chans") &&
            !text_equal(key, "num_classes"))
            fields_refuse(f, "\"%s\" in \"model_args\" is not supported; use a plain ResNet", key);
    }
    const char *pool = field_text(f, "global_pool", "avg");
    if (!text_equal(pool, "avg"))
        fields_refuse(f, "\"global_pool\": \"%s\" is not supported, only avg", pool);
}

static void read_timm(Fields f, Config *c)
{
    Fields arguments = field_object(f, "model_args");
    Resnet *r = OWN(Resnet, c);
    read_timm_architecture(f, r);
    refuse_timm_variants(f, arguments);
    read_stages(arguments, "layers", "channels", r);
    for (int stage = 0; r->bottleneck && stage < r->stages; stage++)
        r->widths[stage] *= REDUCTION;
    c->image.channels = field_count(arguments, "in_chans", 3, 1, MAX_IMAGE_CHANNELS);
    finish_reading(f, r, c);
    int32_t size[3]; /* channels, height, width */
    if (field_counts(field_object(f, "pretrained_cfg"), "input_size", size, 3, MAX_IMAGE_SIDE) == 3) {
        c->image.height = size[1];
        c->image.width = size[2];
    }
}

static int32_t count_timm_classes(Fields f)
{
    return field_count(f, "num_classes", 0, 0, MAX_CLASSES);
}

static void write_timm_classes(const Config *c, const json_t *names, json_t *json)
{
    json_object_set_new(json, "num_classes", json_integer(c->classes));
    json_object_set_new(json, "label_names", json_deep_copy(names));
    if (c->new_head)
        json_object_del(json, "label_descriptions");
    json_t *pretrained = json_member(json, "pretrained_cfg");
    json_object_set_new(pretrained, "num_classes", json_integer(c->classes));
    json_t *arguments = json_member(json, "model_args");
    json_object_del(arguments, "num_classes");
    if (arguments)
        json_object_set_new(arguments, "in_chans", json_integer(c->image.channels));
    else if (c->image.channels != 3)
        json_object_set_new(json, "model_args", json_pack("{s:i}", "in_chans", c->image.channels));
}

static const ClassFormat TIMM_CLASSES = {"label_names", count_timm_classes, write_timm_classes};

const Family TIMM_RESNET = {
    "resnet",
    NULL,
    .read = read_timm,
    .prefix = "",
    .head = "fc",
    .recognises = is_timm_config,
    .class_format = &TIMM_CLASSES,
    RESNET_FAMILY,
};
