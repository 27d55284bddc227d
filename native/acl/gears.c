/* Listing gears and choosing one. The choice is kept in the dataset; the generated code goes by the inputs' shapes. */
#include <string.h>

#include "datasets.h"
#include "models.h"

/* The kinds of gears, by the number of words in their labels. */
enum { BY_DIMS, BY_BATCH, BY_IMAGE_SIZE };

static size_t count_gears(const model *owner, int kind) {
    const ge_gears *gears = &owner->description->gears;
    return gears->label_words == kind ? (size_t)gears->count : 0;
}

/* What a program calls a gear: its label, or else all dims of all real inputs. */
static bool spell_gear(const model *owner, int kind, size_t gear, aclmdlIODims *spelling) {
    const ge_gears *gears = &owner->description->gears;
    *spelling = (aclmdlIODims){.dimCount = (size_t)kind};
    memcpy(spelling->dims, gears->table + (int64_t)gear * gears->row_words, (size_t)kind * sizeof(int64_t));
    for (size_t i = 0; kind == BY_DIMS && i + 1 < owner->inputs.count; i++) {
        const ge_tensor_spec *spec = owner->inputs.ports[i].spec;
        if (spelling->dimCount + (size_t)spec->rank > ACL_MAX_DIM_CNT) return false;
        for (int64_t a = 0; a < spec->rank; a++)
            spelling->dims[spelling->dimCount++] = acl_shape_in_gear(owner, spec, (int64_t)gear)[a];
    }
    return true;
}

static aclError list_labels(const aclmdlDesc *desc, int kind, size_t *count, uint64_t *labels) {
    LOCKED;
    const model *owner = acl_described(desc);
    if (!owner) return ACL_ERROR_INVALID_PARAM;
    const ge_gears *gears = &owner->description->gears;
    *count = count_gears(owner, kind);
    for (size_t gear = 0; gear < *count; gear++)
        memcpy((char *)labels + gear * (size_t)kind * sizeof *labels, gears->table + (int64_t)gear * gears->row_words,
               (size_t)kind * sizeof *labels);
    return ACL_SUCCESS;
}

aclError aclmdlGetDynamicBatch(const aclmdlDesc *desc, aclmdlBatch *batch) {
    _Static_assert(GE_MAX_GEARS <= ACL_MAX_BATCH_NUM, "every gear has a place");
    return batch ? list_labels(desc, BY_BATCH, &batch->batchCount, batch->batch) : acl_fail_null("batch");
}

aclError aclmdlGetDynamicHW(const aclmdlDesc *desc, size_t index, aclmdlHW *hw) {
    _Static_assert(GE_MAX_GEARS <= ACL_MAX_HW_NUM, "every gear has a place");
    (void)index;
    return hw ? list_labels(desc, BY_IMAGE_SIZE, &hw->hwCount, (uint64_t *)hw->hw) : acl_fail_null("hw");
}

aclError aclmdlGetInputDynamicGearCount(const aclmdlDesc *desc, size_t index, size_t *gearCount) {
    (void)index;
    LOCKED;
    const model *owner = acl_described(desc);
    if (!owner) return ACL_ERROR_INVALID_PARAM;
    if (!gearCount) return acl_fail_null("gearCount");
    *gearCount = count_gears(owner, BY_DIMS);
    return ACL_SUCCESS;
}

aclError aclmdlGetInputDynamicDims(const aclmdlDesc *desc, size_t index, aclmdlIODims *dims, size_t gearCount) {
    (void)index;
    LOCKED;
    const model *owner = acl_described(desc);
    if (!owner) return ACL_ERROR_INVALID_PARAM;
    size_t count = count_gears(owner, BY_DIMS);
    if (gearCount < count)
        return acl_fail(ACL_ERROR_INVALID_PARAM, "there is room for %zu of the model's %zu gears", gearCount, count);
    if (count && !dims) return acl_fail_null("dims");
    for (size_t gear = 0; gear < count; gear++)
        if (!spell_gear(owner, BY_DIMS, gear, &dims[gear]))
            return acl_fail(ACL_ERROR_FEATURE_UNSUPPORTED, "the inputs have more than %d dims in all", ACL_MAX_DIM_CNT);
    return ACL_SUCCESS;
}

static aclError choose(uint32_t id, aclmdlDataset *dataset, size_t index, int kind, const int64_t *words,
                       size_t count) {
    static const char *const NOUNS[] = {"dims", "batch size", "image size"};
    LOCKED;
    model *owner = acl_find_model(id);
    if (!owner) return ACL_ERROR_GE_EXEC_MODEL_ID_INVALID;
    if (!acl_resolve(dataset, DATASET)) return ACL_ERROR_INVALID_PARAM;
    size_t gears = count_gears(owner, kind);
    if (!gears) return acl_fail(ACL_ERROR_GE_PARAM_INVALID, "the model has no gears for the %s", NOUNS[kind]);
    if (index + 1 != owner->inputs.count || index >= dataset->count)
        return acl_fail(ACL_ERROR_INVALID_PARAM,
                        "the index must be %zu, that of '%s', which needs a buffer in the dataset",
                        owner->inputs.count - 1, ACL_DYNAMIC_TENSOR_NAME);
    for (size_t gear = 0; gear < gears; gear++) {
        aclmdlIODims own;
        if (!spell_gear(owner, kind, gear, &own) || own.dimCount != count) continue;
        if (memcmp(own.dims, words, count * sizeof *words) != 0) continue;
        dataset->geared_model = id;
        dataset->gear = owner->chosen_gear = (int64_t)gear;
        return ACL_SUCCESS;
    }
    return acl_fail(ACL_ERROR_GE_DYNAMIC_BATCH_SIZE_INVALID, "none of the model's %zu gears has the given %s", gears,
                    NOUNS[kind]);
}

aclError aclmdlSetDynamicBatchSize(uint32_t modelId, aclmdlDataset *dataset, size_t index, uint64_t batchSize) {
    return choose(modelId, dataset, index, BY_BATCH, (int64_t[]){(int64_t)batchSize}, 1);
}

aclError aclmdlSetDynamicHWSize(uint32_t modelId, aclmdlDataset *dataset, size_t index, uint64_t height,
                                uint64_t width) {
    return choose(modelId, dataset, index, BY_IMAGE_SIZE, (int64_t[]){(int64_t)height, (int64_t)width}, 2);
}

aclError aclmdlSetInputDynamicDims(uint32_t modelId, aclmdlDataset *dataset, size_t index, const aclmdlIODims *dims) {
    return dims ? choose(modelId, dataset, index, BY_DIMS, dims->dims, dims->dimCount) : acl_fail_null("dims");
}
