/* bf16 and fp16: every code, and both sides of every rounding boundary. */
#include <float.h>
#include <math.h>

#include "engine/base/dtype.h"
#include "engine/base/scalar.h"
#include "tests/support/support.h"

#define SIGN 0x8000

typedef struct {
    Dtype dtype;
    int fraction_bits, bias;
    uint16_t infinity;
} Format;

static const Format FORMATS[] = {{DTYPE_BF16, 7, 127, 0x7f80}, {DTYPE_F16, 10, 15, 0x7c00}};

static float decode(Format format, unsigned code)
{
    float value;
    dtype_to_floats(&value, &(uint16_t){(uint16_t)code}, format.dtype, 1);
    return value;
}

static uint16_t encode(Format format, float value)
{
    uint16_t code;
    dtype_from_floats(&code, format.dtype, &value, 1);
    return code;
}

/* A positive code's value by IEEE 754. Infinity's gives the power of two that rounding takes it for. */
static double defined_value(Format format, unsigned code)
{
    int exponent = (int)(code >> format.fraction_bits);
    double fraction = ldexp(code & ((1u << format.fraction_bits) - 1), -format.fraction_bits);
    return exponent == 0 ? ldexp(fraction, 1 - format.bias) : ldexp(1 + fraction, exponent - format.bias);
}

static void assert_rounds_to(Format format, float value, unsigned code)
{
    assert_int_equal(encode(format, value), code);
    assert_int_equal(encode(format, -value), code | SIGN);
}

TEST(every_finite_code_has_its_defined_value_and_comes_back)
{
    for (const Format *format = FORMATS; format < FORMATS + COUNT_OF(FORMATS); format++) {
        for (unsigned code = 0; code < format->infinity; code++) {
            float value = (float)defined_value(*format, code);
            assert_int_equal(float_bits(decode(*format, code)), float_bits(value));
            assert_int_equal(float_bits(decode(*format, code | SIGN)), float_bits(-value));
            assert_rounds_to(*format, value, code);
        }
    }
}

TEST(rounding_is_to_nearest_with_ties_to_even)
{
    for (const Format *format = FORMATS; format < FORMATS + COUNT_OF(FORMATS); format++) {
        for (unsigned code = 0; code < format->infinity; code++) {
            float tie = (float)((defined_value(*format, code) + defined_value(*format, code + 1)) / 2);
            assert_rounds_to(*format, nextafterf(tie, 0), code);
            assert_rounds_to(*format, tie, code + code % 2);
            assert_rounds_to(*format, nextafterf(tie, INFINITY), code + 1);
        }
    }
}

TEST(the_extremes_and_nans_survive)
{
    for (const Format *format = FORMATS; format < FORMATS + COUNT_OF(FORMATS); format++) {
        assert_true(decode(*format, format->infinity) == INFINITY);
        assert_true(decode(*format, format->infinity | SIGN) == -INFINITY);
        assert_rounds_to(*format, INFINITY, format->infinity);
        assert_rounds_to(*format, FLT_MAX, format->infinity);
        assert_rounds_to(*format, FLT_TRUE_MIN, 0);
        for (unsigned code = format->infinity + 1; code < SIGN; code++)
            assert_true(isnan(decode(*format, code)) && isnan(decode(*format, code | SIGN)));
        for (int bits = 1; bits <= 23; bits++) { /* payloads that truncation or a carry would lose */
            float nan = float_from_bits(float_bits(INFINITY) | ((1u << bits) - 1));
            assert_true(isnan(decode(*format, encode(*format, nan))));
            assert_true(isnan(decode(*format, encode(*format, -nan))));
        }
    }
}

static uint16_t encode_with_noise(Format format, float value, uint32_t noise)
{
    return (format.dtype == DTYPE_BF16 ? bf16_from_float_stochastic : f16_from_float_stochastic)(value,
                                                                                                 noise);
}

/* A value k sixteenths of the way to the next code goes there for just the top k sixteenths of the noise. */
TEST(stochastic_rounding_has_no_bias)
{
    for (const Format *format = FORMATS; format < FORMATS + COUNT_OF(FORMATS); format++) {
        for (unsigned code = 0; code < format->infinity; code++) {
            double low = defined_value(*format, code), gap = defined_value(*format, code + 1) - low;
            assert_int_equal(encode_with_noise(*format, (float)low, UINT32_MAX), code);
            for (uint32_t k = 1; k < 16; k++) {
                float value = (float)(low + gap * k / 16);
                uint32_t threshold = (16 - k) << 28;
                assert_int_equal(encode_with_noise(*format, value, 0), code);
                assert_int_equal(encode_with_noise(*format, -value, threshold - 1), code | SIGN);
                assert_int_equal(encode_with_noise(*format, value, threshold), code + 1);
                assert_int_equal(encode_with_noise(*format, -value, UINT32_MAX), (code + 1) | SIGN);
            }
        }
    }
}

TEST(stochastic_rounding_keeps_the_last_bit_and_the_extremes)
{
    for (const Format *format = FORMATS; format < FORMATS + COUNT_OF(FORMATS); format++) {
        assert_int_equal(encode_with_noise(*format, nextafterf(1, 2), UINT32_MAX), encode(*format, 1) + 1);
        assert_int_equal(encode_with_noise(*format, FLT_MAX, UINT32_MAX), format->infinity);
        assert_int_equal(encode_with_noise(*format, INFINITY, UINT32_MAX), format->infinity);
        assert_int_equal(encode_with_noise(*format, -INFINITY, 0), format->infinity | SIGN);
        assert_true(isnan(decode(*format, encode_with_noise(*format, float_from_bits(0x7f800001u), 0))));
        assert_true(isnan(decode(*format, encode_with_noise(*format, float_from_bits(~0u), UINT32_MAX))));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_finite_code_has_its_defined_value_and_comes_back),
        cmocka_unit_test(rounding_is_to_nearest_with_ties_to_even),
        cmocka_unit_test(the_extremes_and_nans_survive),
        cmocka_unit_test(stochastic_rounding_has_no_bias),
        cmocka_unit_test(stochastic_rounding_keeps_the_last_bit_and_the_extremes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
