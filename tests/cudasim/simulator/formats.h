/* The narrow formats, apart from heft's own conversions so that a fault in those cannot hide. */
#pragma once

#include <math.h>
#include <stdint.h>

namespace cudasim
{

inline float widen_bf16(uint16_t code)
{
    return __builtin_bit_cast(float, (uint32_t)code << 16);
}

inline float widen_f16(uint16_t code)
{
    return (float)__builtin_bit_cast(_Float16, code);
}

inline float widen_e5m2(uint8_t code)
{
    return widen_f16((uint16_t)(code << 8));
}

/* Its fields fit into fp16's, whose bias is larger by 8. It has no infinity, and one NaN of each sign. */
inline float widen_e4m3(uint8_t code)
{
    return (code & 0x7f) == 0x7f ? NAN : 256 * widen_f16((uint16_t)((code & 0x80) << 8 | (code & 0x7f) << 7));
}

/* To nearest, ties to even. */
inline uint16_t round_to_bf16(float value)
{
    uint32_t bits = __builtin_bit_cast(uint32_t, value);
    return value != value ? 0x7fff : (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

inline uint16_t round_to_f16(float value)
{
    return value != value ? 0x7fff : __builtin_bit_cast(uint16_t, (_Float16)value);
}

/* By NVIDIA's own model of the instruction. What is too large becomes the largest finite number. */
uint8_t round_to_e4m3(float value);
uint8_t round_to_e5m2(float value);

} // namespace cudasim
