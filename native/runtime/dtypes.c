/* The element types that inputs and outputs may have. */
#include <string.h>

#include "ge_runtime.h"

static const ge_dtype DTYPES[] = {
    {0, "float32", 4},
    {1, "float16", 2},
    {2, "int8", 1},
    {3, "int32", 4},
    {4, "uint8", 1},
    {6, "int16", 2},
    {7, "uint16", 2},
    {8, "uint32", 4},
    {9, "int64", 8},
    {10, "uint64", 8},
    {11, "float64", 8},
    {12, "bool", 1},
    {27, "bfloat16", 2},

    {35, "float8_e5m2", 1},
    {36, "float8_e4m3fn", 1},
    {37, "float8_e8m0fnu", 1},

    /* Codes of our own: GE lacks these types, or packs several elements into a byte. */
    {64, "float8_e4m3fnuz", 1},
    {65, "float8_e5m2fnuz", 1},
    {66, "float6_e2m3fn", 1},
    {67, "float6_e3m2fn", 1},
    {68, "float4_e2m1fn", 1},
    {69, "int4", 1},
    {70, "uint4", 1},
    {71, "int2", 1},
    {72, "uint2", 1},
};
enum { DTYPE_COUNT = sizeof DTYPES / sizeof *DTYPES };

const ge_dtype *ge_dtype_by_code(int64_t code) {
    for (int i = 0; i < DTYPE_COUNT; i++)
        if (DTYPES[i].code == code) return &DTYPES[i];
    return NULL;
}

const ge_dtype *ge_dtype_by_name(const char *name) {
    for (int i = 0; i < DTYPE_COUNT; i++)
        if (strcmp(DTYPES[i].name, name) == 0) return &DTYPES[i];
    return NULL;
}
