#include "datasets.h"

#include <stdlib.h>
#include <string.h>

int64_t acl_bytes_of(const int64_t *dims, int64_t rank, int64_t element_bytes) {
    int64_t bytes = element_bytes;
    for (int64_t axis = 0; axis < rank; axis++)
        if (dims[axis] < 0 || __builtin_mul_overflow(bytes, dims[axis], &bytes)) return -1;
    return bytes;
}

aclDataBuffer *aclCreateDataBuffer(void *data, size_t size) {
    LOCKED;
    aclDataBuffer *buffer = acl_new_handle(DATA_BUFFER, sizeof *buffer);
    if (buffer) buffer->data = data, buffer->bytes = size;
    return buffer;
}

aclError aclUpdateDataBuffer(aclDataBuffer *buffer, void *data, size_t size) {
    LOCKED;
    if (!acl_resolve(buffer, DATA_BUFFER)) return ACL_ERROR_INVALID_PARAM;
    buffer->data = data, buffer->bytes = size;
    return ACL_SUCCESS;
}

aclError aclDestroyDataBuffer(const aclDataBuffer *buffer) {
    LOCKED;
    void *found = acl_resolve(buffer, DATA_BUFFER);
    acl_free_handle(found);
    return found ? ACL_SUCCESS : ACL_ERROR_INVALID_PARAM;
}

void *aclGetDataBufferAddr(const aclDataBuffer *buffer) {
    LOCKED;
    return acl_resolve(buffer, DATA_BUFFER) ? buffer->data : NULL;
}

size_t aclGetDataBufferSizeV2(const aclDataBuffer *buffer) {
    LOCKED;
    return acl_resolve(buffer, DATA_BUFFER) ? buffer->bytes : 0;
}

uint32_t aclGetDataBufferSize(const aclDataBuffer *buffer) { return (uint32_t)aclGetDataBufferSizeV2(buffer); }

static void fill(aclTensorDesc *desc, aclDataType type, aclFormat format, const int64_t *dims, int64_t rank) {
    desc->type = type, desc->format = format, desc->rank = rank;
    if (rank) memmove(desc->dims, dims, (size_t)rank * sizeof *dims);
}

aclTensorDesc *aclCreateTensorDesc(aclDataType dataType, int numDims, const int64_t *dims, aclFormat format) {
    LOCKED;
    if (numDims < 0 || numDims > GE_MAX_RANK || (numDims && !dims)) {
        acl_fail(ACL_ERROR_INVALID_PARAM, "a tensor description needs 0 to %d dims", GE_MAX_RANK);
        return NULL;
    }
    aclTensorDesc *desc = acl_new_handle(TENSOR_DESC, sizeof *desc);
    if (desc) fill(desc, dataType, format, dims, numDims);
    return desc;
}

void aclDestroyTensorDesc(const aclTensorDesc *desc) {
    LOCKED;
    aclTensorDesc *found = acl_resolve(desc, TENSOR_DESC);
    if (found && !found->in_dataset) acl_free_handle(found);
}

aclDataType aclGetTensorDescType(const aclTensorDesc *desc) {
    LOCKED;
    return acl_resolve(desc, TENSOR_DESC) ? desc->type : ACL_DT_UNDEFINED;
}

aclFormat aclGetTensorDescFormat(const aclTensorDesc *desc) {
    LOCKED;
    return acl_resolve(desc, TENSOR_DESC) ? desc->format : ACL_FORMAT_UNDEFINED;
}

static size_t measure(const aclTensorDesc *desc, bool in_bytes) {
    LOCKED;
    if (!acl_resolve(desc, TENSOR_DESC)) return 0;
    int64_t size = acl_bytes_of(desc->dims, desc->rank, in_bytes ? (int64_t)aclDataTypeSize(desc->type) : 1);
    return size < 0 ? 0 : (size_t)size;
}

size_t aclGetTensorDescSize(const aclTensorDesc *desc) { return measure(desc, true); }

size_t aclGetTensorDescElementCount(const aclTensorDesc *desc) { return measure(desc, false); }

size_t aclGetTensorDescNumDims(const aclTensorDesc *desc) {
    LOCKED;
    return acl_resolve(desc, TENSOR_DESC) ? (size_t)desc->rank : 0;
}

aclError aclGetTensorDescDimV2(const aclTensorDesc *desc, size_t index, int64_t *dimSize) {
    LOCKED;
    if (!acl_resolve(desc, TENSOR_DESC)) return ACL_ERROR_INVALID_PARAM;
    if (!dimSize) return acl_fail_null("dimSize");
    if (index >= (size_t)desc->rank)
        return acl_fail(ACL_ERROR_INVALID_PARAM, "there is no dim %zd: the tensor has %d", index, (int)desc->rank);
    *dimSize = desc->dims[index];
    return ACL_SUCCESS;
}

int64_t aclGetTensorDescDim(const aclTensorDesc *desc, size_t index) {
    int64_t size = -1;
    aclGetTensorDescDimV2(desc, index, &size);
    return size;
}

aclmdlDataset *aclmdlCreateDataset(void) {
    LOCKED;
    return acl_new_handle(DATASET, sizeof(aclmdlDataset));
}

aclError aclmdlDestroyDataset(const aclmdlDataset *dataset) {
    LOCKED;
    aclmdlDataset *found = acl_resolve(dataset, DATASET);
    if (!found) return ACL_ERROR_INVALID_PARAM;
    for (size_t i = 0; i < found->count; i++) acl_free_handle(found->slots[i].desc);
    free(found->slots);
    acl_free_handle(found);
    return ACL_SUCCESS;
}

aclError aclmdlAddDatasetBuffer(aclmdlDataset *dataset, aclDataBuffer *buffer) {
    LOCKED;
    if (!acl_resolve(dataset, DATASET) || !acl_resolve(buffer, DATA_BUFFER)) return ACL_ERROR_INVALID_PARAM;
    dataset_slot *slots = reallocarray(dataset->slots, dataset->count + 1, sizeof *slots);
    if (!slots) return acl_fail_no_memory();
    dataset->slots = slots;
    slots[dataset->count++] = (dataset_slot){buffer, buffer->entry.serial, NULL};
    return ACL_SUCCESS;
}

size_t aclmdlGetDatasetNumBuffers(const aclmdlDataset *dataset) {
    LOCKED;
    return acl_resolve(dataset, DATASET) ? dataset->count : 0;
}

static dataset_slot *find_slot(const aclmdlDataset *dataset, size_t index) {
    if (!acl_resolve(dataset, DATASET)) return NULL;
    if (index < dataset->count) return &dataset->slots[index];
    acl_fail(ACL_ERROR_INVALID_PARAM, "there is no buffer %zd: the dataset has %zu", index, dataset->count);
    return NULL;
}

aclDataBuffer *aclmdlGetDatasetBuffer(const aclmdlDataset *dataset, size_t index) {
    LOCKED;
    const dataset_slot *slot = find_slot(dataset, index);
    return slot ? slot->buffer : NULL;
}

aclError acl_describe_slot(dataset_slot *slot, aclDataType type, aclFormat format, const int64_t *dims, int64_t rank) {
    if (!slot->desc && !(slot->desc = acl_new_handle(TENSOR_DESC, sizeof *slot->desc))) return ACL_ERROR_BAD_ALLOC;
    slot->desc->in_dataset = true;
    fill(slot->desc, type, format, dims, rank);
    return ACL_SUCCESS;
}

aclError aclmdlSetDatasetTensorDesc(aclmdlDataset *dataset, aclTensorDesc *desc, size_t index) {
    LOCKED;
    dataset_slot *slot = find_slot(dataset, index);
    if (!slot || (desc && !acl_resolve(desc, TENSOR_DESC))) return ACL_ERROR_INVALID_PARAM;
    if (desc) return acl_describe_slot(slot, desc->type, desc->format, desc->dims, desc->rank);
    acl_free_handle(slot->desc);
    slot->desc = NULL;
    return ACL_SUCCESS;
}

aclTensorDesc *aclmdlGetDatasetTensorDesc(const aclmdlDataset *dataset, size_t index) {
    LOCKED;
    const dataset_slot *slot = find_slot(dataset, index);
    return slot ? slot->desc : NULL;
}
