/* A C program on acl. Its argument is an .om that adds two float inputs of the shape [8~20, 3]. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "acl/acl.h"

#define CHECK(condition) check(condition, #condition, __LINE__)
#define OK(call) CHECK((call) == ACL_SUCCESS)

enum { BYTES = 20 * 3 * sizeof(float) };

static void check(int holds, const char *what, int line) {
    if (holds) return;
    const char *message = aclGetRecentErrMsg();
    fprintf(stderr, "line %d: %s: %s\n", line, what, message ? message : "");
    exit(1);
}

static aclmdlDataset *new_dataset(int count, size_t bytes) {
    aclmdlDataset *dataset = aclmdlCreateDataset();
    for (int i = 0; i < count; i++) {
        void *data = NULL;
        if (bytes) OK(aclrtMalloc(&data, bytes, ACL_MEM_MALLOC_HUGE_FIRST));
        OK(aclmdlAddDatasetBuffer(dataset, aclCreateDataBuffer(data, bytes)));
    }
    return dataset;
}

static void *data_of(const aclmdlDataset *dataset, size_t index) {
    return aclGetDataBufferAddr(aclmdlGetDatasetBuffer(dataset, index));
}

static void free_dataset(aclmdlDataset *dataset) {
    for (size_t i = 0; i < aclmdlGetDatasetNumBuffers(dataset); i++) {
        OK(aclrtFree(data_of(dataset, i)));
        OK(aclDestroyDataBuffer(aclmdlGetDatasetBuffer(dataset, i)));
    }
    OK(aclmdlDestroyDataset(dataset));
}

static void set_batch(aclmdlDataset *inputs, int64_t batch) {
    int64_t dims[] = {batch, 3};
    aclTensorDesc *desc = aclCreateTensorDesc(ACL_FLOAT, 2, dims, ACL_FORMAT_ND);
    for (size_t i = 0; i < 2; i++) OK(aclmdlSetDatasetTensorDesc(inputs, desc, i));
    aclDestroyTensorDesc(desc);
}

static void check_sums(const aclmdlDataset *outputs, int64_t batch) {
    const aclTensorDesc *desc = aclmdlGetDatasetTensorDesc(outputs, 0);
    CHECK(aclGetTensorDescDim(desc, 0) == batch);
    float sums[60];
    OK(aclrtMemcpy(sums, sizeof sums, data_of(outputs, 0), aclGetTensorDescSize(desc), ACL_MEMCPY_DEVICE_TO_HOST));
    for (int i = 0; i < batch * 3; i++) CHECK(sums[i] == (float)(2 * i));
}

static void test_running(const char *path) {
    uint32_t id;
    size_t work_bytes, weight_bytes;
    OK(aclmdlQuerySize(path, &work_bytes, &weight_bytes));
    OK(aclmdlLoadFromFileWithMem(path, &id, NULL, 0, NULL, 0));
    aclmdlDesc *desc = aclmdlCreateDesc();
    OK(aclmdlGetDesc(desc, id));
    CHECK(aclmdlGetInputSizeByIndex(desc, 1) == BYTES);
    CHECK(aclmdlGetInputDims(desc, 0, NULL) == ACL_ERROR_INVALID_PARAM);

    aclmdlDataset *inputs = new_dataset(2, BYTES), *outputs = new_dataset(1, BYTES), *allocated = new_dataset(1, 0);
    aclrtStream stream;
    OK(aclrtCreateStream(&stream));
    float values[60];
    for (int i = 0; i < 60; i++) values[i] = (float)i;
    for (size_t i = 0; i < 2; i++)
        OK(aclrtMemcpyAsync(data_of(inputs, i), BYTES, values, BYTES, ACL_MEMCPY_HOST_TO_DEVICE, stream));
    for (int64_t batch = 8; batch <= 20; batch++) {
        set_batch(inputs, batch);
        OK(aclmdlExecuteAsync(id, inputs, outputs, stream));
    }
    OK(aclrtSynchronizeStream(stream));
    check_sums(outputs, 20);
    set_batch(inputs, 21);
    CHECK(aclmdlExecute(id, inputs, outputs) == ACL_ERROR_GE_SHAPE_INVALID);
    set_batch(inputs, 8);
    OK(aclmdlExecute(id, inputs, allocated));
    check_sums(allocated, 8);

    /* Everything goes away under work that is still queued. */
    for (int i = 0; i < 50; i++) OK(aclmdlExecuteAsync(id, inputs, outputs, stream));
    OK(aclmdlDestroyDesc(desc));
    OK(aclmdlUnload(id));
    free_dataset(outputs);
    free_dataset(inputs);
    free_dataset(allocated);
    OK(aclrtDestroyStream(stream));
}

static void test_float16(void) {
    CHECK(aclFloat16ToFloat(0xC100) == -2.5f && aclFloat16ToFloat(1) == 0x1p-24f && isnan(aclFloat16ToFloat(0x7E00)));
    CHECK(aclFloatToFloat16(65519.0f) == 0x7BFF && aclFloatToFloat16(65520.0f) == 0x7C00);
    for (aclFloat16 bits = 0; bits < 0x7BFF; bits++) {
        float value = aclFloat16ToFloat(bits), next = aclFloat16ToFloat((aclFloat16)(bits + 1));
        CHECK(aclFloatToFloat16(-value) == (bits | 0x8000));
        CHECK(aclFloatToFloat16((value + next) / 2) == bits + bits % 2); /* a tie goes to the even one */
    }
}

int main(int count, char **arguments) {
    CHECK(count == 2);
    OK(aclInit(NULL));
    OK(aclrtSetDevice(0));
    test_running(arguments[1]);
    test_float16();
    OK(aclrtResetDevice(0));
    OK(aclFinalize());
    return 0;
}
