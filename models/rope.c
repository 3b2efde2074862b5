/* RoPE's frequencies. They are computed in fp32, as transformers does: at long positions, an angle shows a
 * frequency's last bit. */
#include <math.h>

#include "models/config.h"

#define ORIGINAL "original_max_position_embeddings" /* at the top, it wins over the one inside */
#define YARN_FAST 32
#define YARN_SLOW 1

/* Llama 3 slows the low frequencies by the factor, keeps the high ones, and blends those between. */
static void scale_as_llama3(Fields rope, Config *c)
{
    float factor = c->rope.factor = (float)field_number(rope, "factor", REQUIRED, 1e-6, 1e6);
    float low = (float)field_number(rope, "low_freq_factor", REQUIRED, 1e-6, 1e6);
    float high = (float)field_number(rope, "high_freq_factor", REQUIRED, 1e-6, 1e6);
    float context = (float)c->rope.original;
    c->rope.scaling = ROPE_OTHER;
    for (int i = 0; i < c->heads.size / 2; i++) {
        float *frequency = &c->frequencies[i], wavelength = 6.2831853f / *frequency;
        if (wavelength > context / low) {
            *frequency /= factor;
        } else if (wavelength > context / high) {
            float blend = (context / wavelength - low) / (high - low);
            *frequency = (1 - blend) * *frequency / factor + blend * *frequency;
        }
    }
}

static void scale_linearly(Fields rope, Config *c)
{
    c->rope.scaling = ROPE_LINEAR;
    c->rope.factor = (float)field_number(rope, "factor", REQUIRED, 1e-6, 1e6);
    for (int i = 0; i < c->heads.size / 2; i++)
        c->frequencies[i] /= c->rope.factor;
}

double yarn_magnitude(double factor, double mscale)
{
    return factor > 1 ? 1 + 0.1 * mscale * log(factor) : 1;
}

static double read_yarn_magnitude(Fields rope, double factor)
{
    double own = field_number(rope, "mscale", 0, 0, 1e3),
           all = field_number(rope, "mscale_all_dim", 0, 0, 1e3);
    double implied = own > 0 && all > 0 ? yarn_magnitude(factor, own) / yarn_magnitude(factor, all)
                                        : yarn_magnitude(factor, 1);
    return field_number(rope, "attention_factor", implied, 1e-3, 1e3);
}

/* The pair, as a fraction, that turns so many times within the original context. */
static double pair_with_turns(const Config *c, double turns)
{
    return c->heads.size * log(c->rope.original / (2 * M_PI * turns)) / (2 * log((double)c->rope.theta));
}

/* YaRN keeps the pairs that turn more than "beta_fast" times, slows by the factor those that turn less than
 * "beta_slow" times, and has a ramp between. */
static void scale_as_yarn(Fields rope, Config *c)
{
    double factor = field_number(rope, "factor", (double)c->max_positions / c->rope.original, 1, 1e6);
    double fast = field_number(rope, "beta_fast", YARN_FAST, 1e-6, 1e6),
           slow = field_number(rope, "beta_slow", YARN_SLOW, 1e-6, 1e6);
    bool whole = field_flag(rope, "truncate", !json_object_get(rope.object, "truncate")); /* null is false */
    double first = pair_with_turns(c, fast), last = pair_with_turns(c, slow);
    first = fmax(whole ? floor(first) : first, 0);
    last = fmin(whole ? ceil(last) : last, c->heads.size - 1);
    for (int i = 0; i < c->heads.size / 2; i++) {
        float ramp = ((float)i - (float)first) / (float)(last == first ? 0.001 : last - first);
        float kept = 1 - fminf(fmaxf(ramp, 0), 1);
        c->frequencies[i] = c->frequencies[i] / (float)factor * (1 - kept) + c->frequencies[i] * kept;
    }
    c->rope.scaling = fast == YARN_FAST && slow == YARN_SLOW && whole ? ROPE_YARN : ROPE_OTHER;
    c->rope.factor = (float)factor;
    c->rope.magnitude = (float)read_yarn_magnitude(rope, factor);
}

float unscaled_frequency(const Config *c, int pair)
{
    return 1.0f / powf(c->rope.theta, (float)(2 * pair) / (float)c->heads.size);
}

/* transformers 5 keeps everything in "rope_parameters"; version 4 has "rope_theta" beside "rope_scaling". */
static Fields read_layout(Fields fields, Config *c)
{
    Fields parameters = field_object(fields, "rope_parameters");
    Fields rope = field_is_set(fields, "rope_scaling") ? field_object(fields, "rope_scaling") : parameters;
    double theta =
        field_number(rope, "rope_theta", field_number(fields, "rope_theta", 10000, 1, 1e15), 1, 1e15);
    if (field_number(parameters, "rope_theta", theta, 1, 1e15) != theta)
        fields_refuse(fields,
                      "\"rope_scaling\" makes transformers ignore the \"rope_theta\" in \"rope_parameters\"; "
                      "move its members into \"rope_parameters\"");
    c->rope.theta = (float)theta;
    c->rope.original = field_count(fields, ORIGINAL,
                                   field_count(rope, ORIGINAL, c->max_positions, 1, INT32_MAX), 1, INT32_MAX);
    return rope;
}

void read_rope(Fields fields, Config *c)
{
    Fields rope = read_layout(fields, c);
    c->rope.factor = c->rope.magnitude = 1;
    for (int i = 0; i < c->heads.size / 2; i++)
        c->frequencies[i] = unscaled_frequency(c, i);

    double share = field_number(rope, "partial_rotary_factor",
                                field_number(fields, "partial_rotary_factor", 1, 0, 1), 0, 1);
    if (share != 1 || c->heads.size % 2)
        fields_refuse(
            fields,
            "RoPE on part of a head (\"partial_rotary_factor\", or an odd head size) is not supported");
    if (field_is_set(rope, "full_attention") || field_is_set(rope, "sliding_attention"))
        fields_refuse(fields, "\"rope_parameters\" that differ by the type of layer are not supported");

    const char *type = field_text(rope, "rope_type", field_text(rope, "type", "default"));
    if (text_equal(type, "llama3"))
        scale_as_llama3(rope, c);
    else if (text_equal(type, "linear"))
        scale_linearly(rope, c);
    else if (text_equal(type, "yarn"))
        scale_as_yarn(rope, c);
    else if (!text_equal(type, "default"))
        fields_refuse(
            fields, "the RoPE type \"%s\" is not supported; use a model with default, linear, llama3 or yarn",
            type);
}
