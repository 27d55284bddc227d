/* Data buffers, tensor descriptions, and the datasets that list them. */
#pragma once

#include "ge_runtime.h"
#include "registry.h"

struct aclDataBuffer {
    entry entry;
    void *data;
    size_t bytes;
};

struct aclTensorDesc {
    entry entry;
    bool in_dataset; /* which owns it */
    aclDataType type;
    aclFormat format;
    int64_t rank, dims[GE_MAX_RANK];
};

typedef struct {
    aclDataBuffer *buffer; /* borrowed, so alive only while it has this serial number */
    uint64_t serial;
    aclTensorDesc *desc;
} dataset_slot;

struct aclmdlDataset {
    entry entry;
    size_t count;
    dataset_slot *slots;
    uint32_t geared_model; /* the id of the model for which `gear` was chosen, or 0 */
    int64_t gear;
};

/* -1 if a size is unknown or the result overflows. */
int64_t acl_bytes_of(const int64_t *dims, int64_t rank, int64_t element_bytes);
/* Needs the lock. */
aclError acl_describe_slot(dataset_slot *, aclDataType, aclFormat, const int64_t *dims, int64_t rank);
