/* Questions about a model's inputs and outputs. */
#include <stdio.h>
#include <string.h>

#include "datasets.h"
#include "models.h"

/* The compiler gives this as the end of an input's range where the user gave none. */
#define LARGEST_SIZE INT32_MAX

struct aclmdlDesc {
    entry entry;
    model *model;
};

typedef enum { INPUT, OUTPUT } side;

aclmdlDesc *aclmdlCreateDesc(void) {
    LOCKED;
    return acl_new_handle(MODEL_DESC, sizeof(aclmdlDesc));
}

aclError aclmdlGetDesc(aclmdlDesc *desc, uint32_t modelId) {
    LOCKED;
    if (!acl_resolve(desc, MODEL_DESC)) return ACL_ERROR_INVALID_PARAM;
    model *found = acl_find_model(modelId);
    if (!found) return ACL_ERROR_GE_EXEC_MODEL_ID_INVALID;
    acl_hold(found);
    acl_release(desc->model);
    desc->model = found;
    return ACL_SUCCESS;
}

aclError aclmdlDestroyDesc(aclmdlDesc *desc) {
    LOCKED;
    if (!acl_resolve(desc, MODEL_DESC)) return ACL_ERROR_INVALID_PARAM;
    acl_release(desc->model);
    acl_free_handle(desc);
    return ACL_SUCCESS;
}

const model *acl_described(const aclmdlDesc *desc) {
    if (!acl_resolve(desc, MODEL_DESC)) return NULL;
    if (!desc->model) acl_fail(ACL_ERROR_INVALID_PARAM, "the description is empty: get that of a model first");
    return desc->model;
}

static const port_list *find_ports(const aclmdlDesc *desc, side which) {
    const model *owner = acl_described(desc);
    return !owner ? NULL : which == INPUT ? &owner->inputs : &owner->outputs;
}

static const port *find_port(const aclmdlDesc *desc, side which, size_t index) {
    const port_list *list = find_ports(desc, which);
    if (!list) return NULL;
    if (index < list->count) return &list->ports[index];
    acl_fail(ACL_ERROR_INVALID_PARAM, "there is no %s %zd: the model has %zu", which == INPUT ? "input" : "output",
             index, list->count);
    return NULL;
}

static size_t count_of(const aclmdlDesc *desc, side which) {
    LOCKED;
    const port_list *list = find_ports(desc, which);
    return list ? list->count : 0;
}

static int64_t highest_size(const ge_axis *axis) { return axis->highest >= LARGEST_SIZE ? -1 : axis->highest; }

static size_t most_bytes(const aclmdlDesc *desc, side which, size_t index) {
    LOCKED;
    const port *tensor = find_port(desc, which, index);
    if (!tensor) return 0;
    const ge_tensor_spec *spec = tensor->spec;
    int64_t gears = tensor->index < 0 ? 0 : desc->model->description->gears.count, most = 0, dims[GE_MAX_RANK];
    for (int64_t gear = 0; gear == 0 || gear < gears; gear++) {
        for (int64_t a = 0; a < spec->rank; a++) {
            dims[a] = gears ? acl_shape_in_gear(desc->model, spec, gear)[a] : -1;
            if (dims[a] < 0) dims[a] = highest_size(&spec->axes[a]);
        }
        int64_t bytes = acl_bytes_of(dims, spec->rank, spec->dtype->size);
        if (bytes < 0) return 0;
        if (bytes > most) most = bytes;
    }
    return (size_t)most;
}

static const char *name_of(const aclmdlDesc *desc, side which, size_t index) {
    LOCKED;
    const port *tensor = find_port(desc, which, index);
    return tensor ? tensor->spec->name : "";
}

/* An output called "node:0:tensor" is also found as "tensor", if nothing has exactly that name. */
static aclError index_of(const aclmdlDesc *desc, side which, const char *name, size_t *index) {
    LOCKED;
    const port_list *list = find_ports(desc, which);
    if (!list) return ACL_ERROR_INVALID_PARAM;
    if (!name || !index) return acl_fail_null(name ? "index" : "name");
    size_t length = strlen(name), found = list->count;
    for (size_t i = 0; i < list->count; i++) {
        const char *own = list->ports[i].spec->name;
        if (strcmp(own, name) == 0) return *index = i, ACL_SUCCESS;
        if (which == INPUT || found < list->count || strlen(own) <= length) continue;
        const char *tail = own + strlen(own) - length;
        if (tail[-1] == ':' && strchr(own, ':') < tail - 1 && strcmp(tail, name) == 0) found = i;
    }
    if (found < list->count) return *index = found, ACL_SUCCESS;
    return acl_fail(ACL_ERROR_INVALID_PARAM, "the model has no %s '%s'", which == INPUT ? "input" : "output", name);
}

static aclDataType type_of(const aclmdlDesc *desc, side which, size_t index) {
    LOCKED;
    const port *tensor = find_port(desc, which, index);
    return tensor ? (aclDataType)tensor->spec->dtype->code : ACL_DT_UNDEFINED;
}

static aclFormat format_of(const aclmdlDesc *desc, side which, size_t index) {
    LOCKED;
    const port *tensor = find_port(desc, which, index);
    return tensor ? tensor->format : ACL_FORMAT_UNDEFINED;
}

static aclError dims_of(const aclmdlDesc *desc, side which, size_t index, bool chosen, aclmdlIODims *dims) {
    LOCKED;
    const port *tensor = find_port(desc, which, index);
    if (!tensor) return ACL_ERROR_INVALID_PARAM;
    if (!dims) return acl_fail_null("dims");
    const model *owner = desc->model;
    const ge_tensor_spec *spec = tensor->spec;
    snprintf(dims->name, sizeof dims->name, "%s", spec->name);
    dims->dimCount = (size_t)spec->rank;
    for (int64_t a = 0; a < spec->rank; a++) {
        if (which == OUTPUT && owner->description->gears.count)
            dims->dims[a] = acl_shape_in_gear(owner, spec, chosen ? owner->chosen_gear : owner->largest_gear)[a];
        else
            dims->dims[a] = spec->axes[a].lowest == spec->axes[a].highest ? spec->axes[a].lowest : -1;
    }
    return ACL_SUCCESS;
}

aclError aclmdlGetInputDimsRange(const aclmdlDesc *desc, size_t index, aclmdlIODimsRange *range) {
    LOCKED;
    const port *tensor = find_port(desc, INPUT, index);
    if (!tensor) return ACL_ERROR_INVALID_PARAM;
    if (!range) return acl_fail_null("range");
    range->rangeCount = desc->model->description->gears.count ? 0 : (size_t)tensor->spec->rank;
    for (size_t a = 0; a < range->rangeCount; a++) {
        range->range[a][0] = tensor->spec->axes[a].lowest;
        range->range[a][1] = highest_size(&tensor->spec->axes[a]);
    }
    return ACL_SUCCESS;
}

size_t aclmdlGetNumInputs(const aclmdlDesc *desc) { return count_of(desc, INPUT); }
size_t aclmdlGetNumOutputs(const aclmdlDesc *desc) { return count_of(desc, OUTPUT); }
size_t aclmdlGetInputSizeByIndex(const aclmdlDesc *desc, size_t index) { return most_bytes(desc, INPUT, index); }
size_t aclmdlGetOutputSizeByIndex(const aclmdlDesc *desc, size_t index) { return most_bytes(desc, OUTPUT, index); }
const char *aclmdlGetInputNameByIndex(const aclmdlDesc *desc, size_t index) { return name_of(desc, INPUT, index); }
const char *aclmdlGetOutputNameByIndex(const aclmdlDesc *desc, size_t index) { return name_of(desc, OUTPUT, index); }
aclDataType aclmdlGetInputDataType(const aclmdlDesc *desc, size_t index) { return type_of(desc, INPUT, index); }
aclDataType aclmdlGetOutputDataType(const aclmdlDesc *desc, size_t index) { return type_of(desc, OUTPUT, index); }
aclFormat aclmdlGetInputFormat(const aclmdlDesc *desc, size_t index) { return format_of(desc, INPUT, index); }
aclFormat aclmdlGetOutputFormat(const aclmdlDesc *desc, size_t index) { return format_of(desc, OUTPUT, index); }

aclError aclmdlGetInputIndexByName(const aclmdlDesc *desc, const char *name, size_t *index) {
    return index_of(desc, INPUT, name, index);
}

aclError aclmdlGetOutputIndexByName(const aclmdlDesc *desc, const char *name, size_t *index) {
    return index_of(desc, OUTPUT, name, index);
}

aclError aclmdlGetInputDims(const aclmdlDesc *desc, size_t index, aclmdlIODims *dims) {
    return dims_of(desc, INPUT, index, false, dims);
}

aclError aclmdlGetInputDimsV2(const aclmdlDesc *desc, size_t index, aclmdlIODims *dims) {
    return dims_of(desc, INPUT, index, false, dims);
}

aclError aclmdlGetOutputDims(const aclmdlDesc *desc, size_t index, aclmdlIODims *dims) {
    return dims_of(desc, OUTPUT, index, false, dims);
}

aclError aclmdlGetCurOutputDims(const aclmdlDesc *desc, size_t index, aclmdlIODims *dims) {
    return dims_of(desc, OUTPUT, index, true, dims);
}
