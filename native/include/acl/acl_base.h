/* Error codes, element types, data buffers and tensor descriptions. */
#ifndef ACL_ACL_BASE_H
#define ACL_ACL_BASE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define ACL_API __attribute__((visibility("default")))

typedef int aclError;
typedef uint16_t aclFloat16;
typedef struct aclDataBuffer aclDataBuffer;
typedef struct aclTensorDesc aclTensorDesc;

#define ACL_SUCCESS 0
#define ACL_ERROR_NONE 0
#define ACL_ERROR_INVALID_PARAM 100000
#define ACL_ERROR_UNINITIALIZE 100001
#define ACL_ERROR_REPEAT_INITIALIZE 100002
#define ACL_ERROR_INVALID_FILE 100003
#define ACL_ERROR_INVALID_MODEL_ID 100011
#define ACL_ERROR_PARSE_MODEL 100013
#define ACL_ERROR_REPEAT_FINALIZE 100037
#define ACL_ERROR_GE_PARAM_INVALID 145000
#define ACL_ERROR_GE_EXEC_MODEL_PATH_INVALID 145002
#define ACL_ERROR_GE_EXEC_MODEL_ID_INVALID 145003
#define ACL_ERROR_GE_EXEC_MODEL_DATA_SIZE_INVALID 145006
#define ACL_ERROR_GE_DYNAMIC_INPUT_LENGTH_INVALID 145012
#define ACL_ERROR_GE_DYNAMIC_BATCH_SIZE_INVALID 145013
#define ACL_ERROR_GE_SHAPE_INVALID 145021
#define ACL_ERROR_INVALID_BUNDLE_MODEL_ID 148053
#define ACL_ERROR_BAD_ALLOC 200000
#define ACL_ERROR_INVALID_DEVICE 200002
#define ACL_ERROR_FEATURE_UNSUPPORTED 200006
#define ACL_ERROR_RT_MEMORY_ALLOCATION 207001
#define ACL_ERROR_INTERNAL_ERROR 500000
#define ACL_ERROR_FAILURE 500001
#define ACL_ERROR_GE_FAILURE 500002
#define ACL_ERROR_GE_LOAD_MODEL 545001

typedef enum {
    ACL_DT_UNDEFINED = -1,
    ACL_FLOAT = 0,
    ACL_FLOAT16 = 1,
    ACL_INT8 = 2,
    ACL_INT32 = 3,
    ACL_UINT8 = 4,
    ACL_INT16 = 6,
    ACL_UINT16 = 7,
    ACL_UINT32 = 8,
    ACL_INT64 = 9,
    ACL_UINT64 = 10,
    ACL_DOUBLE = 11,
    ACL_BOOL = 12,
    ACL_STRING = 13,
    ACL_COMPLEX64 = 16,
    ACL_COMPLEX128 = 17,
    ACL_BF16 = 27,
    ACL_INT4 = 29,
    ACL_UINT1 = 30,
    ACL_INT2 = 31,
    ACL_UINT2 = 32,
    ACL_COMPLEX32 = 33,
    ACL_HIFLOAT8 = 34,
    ACL_FLOAT8_E5M2 = 35,
    ACL_FLOAT8_E4M3FN = 36,
    ACL_FLOAT8_E8M0 = 37,
    ACL_FLOAT6_E3M2 = 38,
    ACL_FLOAT6_E2M3 = 39,
    ACL_FLOAT4_E2M1 = 40,
    ACL_FLOAT4_E1M2 = 41,
    ACL_HIFLOAT4 = 42
} aclDataType;

typedef enum {
    ACL_FORMAT_UNDEFINED = -1,
    ACL_FORMAT_NCHW = 0,
    ACL_FORMAT_NHWC = 1,
    ACL_FORMAT_ND = 2,
    ACL_FORMAT_NC1HWC0 = 3,
    ACL_FORMAT_FRACTAL_Z = 4,
    ACL_FORMAT_NC1C0HWPAD = 5,
    ACL_FORMAT_NHWC1C0 = 6,
    ACL_FORMAT_FSR_NCHW = 7,
    ACL_FORMAT_FRACTAL_DECONV = 8,
    ACL_FORMAT_C1HWNC0 = 9,
    ACL_FORMAT_FRACTAL_DECONV_TRANSPOSE = 10,
    ACL_FORMAT_FRACTAL_DECONV_SP_STRIDE_TRANS = 11,
    ACL_FORMAT_NC1HWC0_C04 = 12,
    ACL_FORMAT_FRACTAL_Z_C04 = 13,
    ACL_FORMAT_CHWN = 14,
    ACL_FORMAT_FRACTAL_DECONV_SP_STRIDE8_TRANS = 15,
    ACL_FORMAT_HWCN = 16,
    ACL_FORMAT_NC1KHKWHWC0 = 17,
    ACL_FORMAT_BN_WEIGHT = 18,
    ACL_FORMAT_FILTER_HWCK = 19,
    ACL_FORMAT_NDHWC = 27,
    ACL_FORMAT_FRACTAL_NZ = 29,
    ACL_FORMAT_NCDHW = 30,
    ACL_FORMAT_DHWCN = 31,
    ACL_FORMAT_NDC1HWC0 = 32,
    ACL_FORMAT_FRACTAL_Z_3D = 33,
    ACL_FORMAT_NC = 35,
    ACL_FORMAT_NCL = 47
} aclFormat;

/* 0 for a type whose elements are no whole number of bytes. */
ACL_API size_t aclDataTypeSize(aclDataType dataType);
ACL_API float aclFloat16ToFloat(aclFloat16 value);
ACL_API aclFloat16 aclFloatToFloat16(float value);

/* A data buffer borrows its memory, which must come from aclrtMalloc or aclrtMallocHost. */
ACL_API aclDataBuffer *aclCreateDataBuffer(void *data, size_t size);
ACL_API aclError aclUpdateDataBuffer(aclDataBuffer *buffer, void *data, size_t size);
ACL_API aclError aclDestroyDataBuffer(const aclDataBuffer *buffer);
ACL_API void *aclGetDataBufferAddr(const aclDataBuffer *buffer);
ACL_API uint32_t aclGetDataBufferSize(const aclDataBuffer *buffer);
ACL_API size_t aclGetDataBufferSizeV2(const aclDataBuffer *buffer);

ACL_API aclTensorDesc *aclCreateTensorDesc(aclDataType dataType, int numDims, const int64_t *dims, aclFormat format);
ACL_API void aclDestroyTensorDesc(const aclTensorDesc *desc);
ACL_API aclDataType aclGetTensorDescType(const aclTensorDesc *desc);
ACL_API aclFormat aclGetTensorDescFormat(const aclTensorDesc *desc);
/* These two are 0 while a dimension is unknown. */
ACL_API size_t aclGetTensorDescSize(const aclTensorDesc *desc);
ACL_API size_t aclGetTensorDescElementCount(const aclTensorDesc *desc);
ACL_API size_t aclGetTensorDescNumDims(const aclTensorDesc *desc);
ACL_API int64_t aclGetTensorDescDim(const aclTensorDesc *desc, size_t index);
ACL_API aclError aclGetTensorDescDimV2(const aclTensorDesc *desc, size_t index, int64_t *dimSize);

#ifdef __cplusplus
}
#endif

#endif
