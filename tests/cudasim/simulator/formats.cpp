#include "tests/cudasim/simulator/formats.h"

#include <cuda_fp8.h>

namespace cudasim
{

uint8_t round_to_e4m3(float value)
{
    return __nv_cvt_float_to_fp8(value, __NV_SATFINITE, __NV_E4M3);
}

uint8_t round_to_e5m2(float value)
{
    return __nv_cvt_float_to_fp8(value, __NV_SATFINITE, __NV_E5M2);
}

} // namespace cudasim
