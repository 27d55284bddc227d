/* Loading, querying and running models. */
#ifndef ACL_ACL_MDL_H
#define ACL_ACL_MDL_H

#include "acl_base.h"
#include "acl_rt.h"

#ifdef __cplusplus
extern "C" {
#endif

#define ACL_MAX_DIM_CNT 128
#define ACL_MAX_TENSOR_NAME_LEN 128
#define ACL_MAX_BATCH_NUM 128
#define ACL_MAX_HW_NUM 128
/* The last input of a model with gears. */
#define ACL_DYNAMIC_TENSOR_NAME "ascend_mbatch_shape_data"

typedef struct aclmdlDataset aclmdlDataset;
typedef struct aclmdlDesc aclmdlDesc;

typedef struct aclmdlIODims {
    char name[ACL_MAX_TENSOR_NAME_LEN];
    size_t dimCount;
    int64_t dims[ACL_MAX_DIM_CNT];
} aclmdlIODims;

typedef struct aclmdlIODimsRange {
    size_t rangeCount;
    int64_t range[ACL_MAX_DIM_CNT][2]; /* both ends included; -1 is no bound */
} aclmdlIODimsRange;

typedef struct aclmdlBatch {
    size_t batchCount;
    uint64_t batch[ACL_MAX_BATCH_NUM];
} aclmdlBatch;

typedef struct aclmdlHW {
    size_t hwCount;
    uint64_t hw[ACL_MAX_HW_NUM][2];
} aclmdlHW;

/* A model that is unloaded first finishes the runs that have been started or queued. */
ACL_API aclError aclmdlLoadFromFile(const char *modelPath, uint32_t *modelId);
ACL_API aclError aclmdlLoadFromMem(const void *model, size_t modelSize, uint32_t *modelId);
ACL_API aclError aclmdlUnload(uint32_t modelId);
/* A model owns its arena and maps its weights, so it leaves the caller's memory unused. */
ACL_API aclError aclmdlQuerySize(const char *modelPath, size_t *workSize, size_t *weightSize);
ACL_API aclError aclmdlLoadFromFileWithMem(const char *modelPath, uint32_t *modelId, void *workPtr, size_t workSize,
                                           void *weightPtr, size_t weightSize);
ACL_API aclError aclmdlLoadFromMemWithMem(const void *model, size_t modelSize, uint32_t *modelId, void *workPtr,
                                          size_t workSize, void *weightPtr, size_t weightSize);

/* The models of a bundle share their variables, and are unloaded together. */
ACL_API aclError aclmdlBundleLoadFromFile(const char *modelPath, uint32_t *bundleId);
ACL_API aclError aclmdlBundleGetModelNum(uint32_t bundleId, size_t *modelNum);
ACL_API aclError aclmdlBundleGetModelId(uint32_t bundleId, size_t index, uint32_t *modelId);
ACL_API aclError aclmdlBundleUnload(uint32_t bundleId);

ACL_API aclmdlDesc *aclmdlCreateDesc(void);
ACL_API aclError aclmdlGetDesc(aclmdlDesc *desc, uint32_t modelId);
ACL_API aclError aclmdlDestroyDesc(aclmdlDesc *desc);
ACL_API size_t aclmdlGetNumInputs(const aclmdlDesc *desc);
ACL_API size_t aclmdlGetNumOutputs(const aclmdlDesc *desc);
/* The most bytes that the tensor can have, or 0 if there is no bound. */
ACL_API size_t aclmdlGetInputSizeByIndex(const aclmdlDesc *desc, size_t index);
ACL_API size_t aclmdlGetOutputSizeByIndex(const aclmdlDesc *desc, size_t index);
ACL_API const char *aclmdlGetInputNameByIndex(const aclmdlDesc *desc, size_t index);
ACL_API const char *aclmdlGetOutputNameByIndex(const aclmdlDesc *desc, size_t index);
ACL_API aclError aclmdlGetInputIndexByName(const aclmdlDesc *desc, const char *name, size_t *index);
ACL_API aclError aclmdlGetOutputIndexByName(const aclmdlDesc *desc, const char *name, size_t *index);
ACL_API aclDataType aclmdlGetInputDataType(const aclmdlDesc *desc, size_t index);
ACL_API aclDataType aclmdlGetOutputDataType(const aclmdlDesc *desc, size_t index);
ACL_API aclFormat aclmdlGetInputFormat(const aclmdlDesc *desc, size_t index);
ACL_API aclFormat aclmdlGetOutputFormat(const aclmdlDesc *desc, size_t index);
/* A size that varies is -1. With gears, outputs are those of the largest gear or, for Cur, of the last one chosen. */
ACL_API aclError aclmdlGetInputDims(const aclmdlDesc *desc, size_t index, aclmdlIODims *dims);
ACL_API aclError aclmdlGetInputDimsV2(const aclmdlDesc *desc, size_t index, aclmdlIODims *dims);
ACL_API aclError aclmdlGetOutputDims(const aclmdlDesc *desc, size_t index, aclmdlIODims *dims);
ACL_API aclError aclmdlGetCurOutputDims(const aclmdlDesc *desc, size_t index, aclmdlIODims *dims);
ACL_API aclError aclmdlGetInputDimsRange(const aclmdlDesc *desc, size_t index, aclmdlIODimsRange *range);

/* A dataset borrows one buffer for each input, or for each output, in order. */
ACL_API aclmdlDataset *aclmdlCreateDataset(void);
ACL_API aclError aclmdlDestroyDataset(const aclmdlDataset *dataset);
ACL_API aclError aclmdlAddDatasetBuffer(aclmdlDataset *dataset, aclDataBuffer *buffer);
ACL_API size_t aclmdlGetDatasetNumBuffers(const aclmdlDataset *dataset);
ACL_API aclDataBuffer *aclmdlGetDatasetBuffer(const aclmdlDataset *dataset, size_t index);
/* Gives an input with ranges its shape. The description is copied, and NULL removes it. */
ACL_API aclError aclmdlSetDatasetTensorDesc(aclmdlDataset *dataset, aclTensorDesc *desc, size_t index);
/* After a run, an output's real shape. The dataset owns the description. */
ACL_API aclTensorDesc *aclmdlGetDatasetTensorDesc(const aclmdlDataset *dataset, size_t index);

/* An output buffer of (NULL, 0) gets memory, which the caller releases with aclrtFree; but not on a stream. */
ACL_API aclError aclmdlExecute(uint32_t modelId, const aclmdlDataset *input, aclmdlDataset *output);
ACL_API aclError aclmdlExecuteAsync(uint32_t modelId, const aclmdlDataset *input, aclmdlDataset *output,
                                    aclrtStream stream);

/* A model answers for its own kind of gears, and counts 0 for the others. `index` is unused: pass -1. */
ACL_API aclError aclmdlGetDynamicBatch(const aclmdlDesc *desc, aclmdlBatch *batch);
ACL_API aclError aclmdlGetDynamicHW(const aclmdlDesc *desc, size_t index, aclmdlHW *hw);
ACL_API aclError aclmdlGetInputDynamicGearCount(const aclmdlDesc *desc, size_t index, size_t *gearCount);
ACL_API aclError aclmdlGetInputDynamicDims(const aclmdlDesc *desc, size_t index, aclmdlIODims *dims, size_t gearCount);
/* Choose the gear for runs with this dataset. `index` is that of the input ACL_DYNAMIC_TENSOR_NAME. */
ACL_API aclError aclmdlSetDynamicBatchSize(uint32_t modelId, aclmdlDataset *dataset, size_t index, uint64_t batchSize);
ACL_API aclError aclmdlSetDynamicHWSize(uint32_t modelId, aclmdlDataset *dataset, size_t index, uint64_t height,
                                        uint64_t width);
ACL_API aclError aclmdlSetInputDynamicDims(uint32_t modelId, aclmdlDataset *dataset, size_t index,
                                           const aclmdlIODims *dims);

#ifdef __cplusplus
}
#endif

#endif
