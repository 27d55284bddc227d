/* Element types. */
#include <string.h>

#include "acl/acl.h"
#include "ge_runtime.h"

size_t aclDataTypeSize(aclDataType dataType) {
    const ge_dtype *known = ge_dtype_by_code(dataType);
    if (known) return (size_t)known->size;
    if (dataType >= ACL_HIFLOAT8 && dataType <= ACL_FLOAT8_E8M0) return 1;
    if (dataType == ACL_COMPLEX32) return 4;
    return dataType == ACL_COMPLEX64 ? 8 : dataType == ACL_COMPLEX128 ? 16 : 0;
}

static float from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* The exponents of the two types have biases that are 112 apart, and their fractions differ by 13 bits. */
float aclFloat16ToFloat(aclFloat16 value) {
    uint32_t sign = (uint32_t)(value & 0x8000) << 16, rest = value & 0x7FFF;
    if (rest >= 0x7C00) return from_bits(sign | 0x7F800000 | rest << 13);
    if (rest < 0x0400) return from_bits(sign | bits_of((float)rest * 0x1p-24f));
    return from_bits(sign | ((rest << 13) + (112u << 23)));
}

aclFloat16 aclFloatToFloat16(float value) {
    uint32_t sign = bits_of(value) >> 16 & 0x8000, rest = bits_of(value) & 0x7FFFFFFF;
    if (rest > 0x7F800000) return (aclFloat16)(sign | 0x7E00);
    if (rest >= bits_of(65520.0f)) return (aclFloat16)(sign | 0x7C00);
    /* Beside 0.5, the last bit of a float is worth that of a subnormal float16, so the addition does the rounding. */
    if (rest < bits_of(0x1p-14f)) return (aclFloat16)(sign | (bits_of(from_bits(rest) + 0.5f) - bits_of(0.5f)));
    uint32_t to_nearest_even = 0x0FFF + (rest >> 13 & 1);
    return (aclFloat16)(sign | (rest - (112u << 23) + to_nearest_even) >> 13);
}
