// Element types, formats and placements.
#ifndef GE_GRAPH_TYPES_H
#define GE_GRAPH_TYPES_H

#include <cstddef>
#include <cstdint>
#include <vector>

#include "ge_error_codes.h"
#include "graph/type_enums.h"

namespace ge {
using char_t = char;
using float32_t = float;
using float64_t = double;

enum Placement : int32_t { kPlacementHost = 0, kPlacementDevice = 1 };

constexpr int64_t UNKNOWN_DIM = -1;
constexpr int64_t UNKNOWN_DIM_NUM = -2;
constexpr int kDataTypeSizeBitOffset = 1000;

// In bytes. For a type of less than a byte, kDataTypeSizeBitOffset plus its bits; -1 for one of no fixed size.
inline int GetSizeByDataType(DataType type) {
    // clang-format off
    switch (type) {
    case DT_INT8: case DT_UINT8: case DT_BOOL: case DT_QINT8: case DT_QUINT8: case DT_DUAL_SUB_INT8:
    case DT_DUAL_SUB_UINT8: case DT_HIFLOAT8: case DT_FLOAT8_E5M2: case DT_FLOAT8_E4M3FN: case DT_FLOAT8_E8M0: return 1;
    case DT_FLOAT16: case DT_BF16: case DT_INT16: case DT_UINT16: case DT_QINT16: case DT_QUINT16: return 2;
    case DT_FLOAT: case DT_INT32: case DT_UINT32: case DT_QINT32: case DT_COMPLEX32: return 4;
    case DT_DUAL: return 5;
    case DT_DOUBLE: case DT_INT64: case DT_UINT64: case DT_COMPLEX64: case DT_RESOURCE: case DT_VARIANT: return 8;
    case DT_COMPLEX128: return 16;
    case DT_UINT1: return kDataTypeSizeBitOffset + 1;
    case DT_INT2: case DT_UINT2: return kDataTypeSizeBitOffset + 2;
    case DT_INT4: case DT_FLOAT4_E2M1: case DT_FLOAT4_E1M2: case DT_HIFLOAT4: return kDataTypeSizeBitOffset + 4;
    case DT_FLOAT6_E3M2: case DT_FLOAT6_E2M3: return kDataTypeSizeBitOffset + 6;
    default: return -1;
    }
    // clang-format on
}

// The bytes of so many elements, or -1.
inline int64_t GetSizeInBytes(int64_t element_count, DataType type) {
    const int size = GetSizeByDataType(type);
    int64_t bits = size > kDataTypeSizeBitOffset ? size - kDataTypeSizeBitOffset : size * 8;
    if (size < 0 || element_count < 0 || __builtin_mul_overflow(bits, element_count, &bits)) return -1;
    return bits / 8 + (bits % 8 != 0);
}
} // namespace ge

#endif
