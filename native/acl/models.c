/* Loading and unloading models and bundles. The layout of a bundle is in docs/om-format.md. */
#include "models.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "datasets.h"

static const char BUNDLE_MAGIC[8] = "\x89GEOB\r\n\x1a", VARIABLE_PREFIX[] = "variable::";

static unit *loaded;
static uint32_t last_id;

model *acl_find_model(uint32_t id) {
    for (unit *each = loaded; each; each = each->next)
        for (size_t i = 0; i < each->count; i++)
            if (each->models[i].id == id) return &each->models[i];
    acl_fail(ACL_ERROR_GE_EXEC_MODEL_ID_INVALID, "no model with the id %u is loaded", id);
    return NULL;
}

static void free_unit(unit *group) {
    if (!group) return;
    for (variable *each = group->variables, *next; each; each = next) {
        next = each->next;
        free(each->data);
        free(each);
    }
    for (model *each = group->models; each < group->models + group->count; each++) {
        ge_model_close(each->engine);
        free(each->inputs.ports);
        free(each->outputs.ports);
        free(each->variables);
    }
    free(group);
}

void acl_hold(model *used) { used->unit->users++; }

void acl_release(model *used) {
    if (used && --used->unit->users == 0) free_unit(used->unit);
}

const int64_t *acl_shape_in_gear(const model *owner, const ge_tensor_spec *spec, int64_t gear) {
    const ge_gears *gears = &owner->description->gears;
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): every port that is counted has its spec */
    return gears->table + gear * gears->row_words + spec->gear_column;
}

static aclError share_variable(unit *group, const ge_tensor_spec *spec, variable **shared) {
    const char *name = spec->name + strlen(VARIABLE_PREFIX);
    int64_t dims[GE_MAX_RANK];
    for (int64_t a = 0; a < spec->rank; a++) dims[a] = *spec->axes[a].expression ? -1 : spec->axes[a].lowest;
    int64_t bytes = acl_bytes_of(dims, spec->rank, spec->dtype->size);
    if (bytes < 0) return acl_fail(ACL_ERROR_GE_LOAD_MODEL, "the variable '%s' has no fixed size", name);
    for (*shared = group->variables; *shared; *shared = (*shared)->next) {
        if (strcmp((*shared)->spec->name, spec->name) != 0) continue;
        if ((*shared)->bytes == bytes && (*shared)->spec->dtype == spec->dtype) return ACL_SUCCESS;
        return acl_fail(ACL_ERROR_GE_LOAD_MODEL, "the models disagree on the type or size of the variable '%s'", name);
    }
    if (!(*shared = malloc(sizeof **shared))) return acl_fail_no_memory();
    **shared = (variable){group->variables, spec, calloc((size_t)bytes + 1, 1), bytes};
    group->variables = *shared;
    return (*shared)->data ? ACL_SUCCESS : acl_fail_no_memory();
}

static aclError list_ports(unit *group, const ge_tensor_spec *specs, int64_t count, port_list *list,
                           variable **variables) {
    if (!(list->ports = calloc((size_t)count + 1, sizeof(port)))) return acl_fail_no_memory();
    aclError status = ACL_SUCCESS;
    for (int64_t i = 0; i < count && status == ACL_SUCCESS; i++) {
        if (strncmp(specs[i].name, VARIABLE_PREFIX, strlen(VARIABLE_PREFIX)) == 0)
            status = share_variable(group, &specs[i], &variables[i]);
        else if (!specs[i].optional)
            list->ports[list->count++] = (port){&specs[i], i, (aclFormat)specs[i].format};
    }
    return status;
}

/* Finds the gear with the most bytes of input, and adds the input through which GE's programs choose one. */
static void add_gear_input(model *opened) {
    const ge_gears *gears = &opened->description->gears;
    double most = -1;
    for (int64_t gear = 0; gear < gears->count; gear++) {
        double bytes = 0;
        for (size_t i = 0; i < opened->inputs.count; i++) {
            const ge_tensor_spec *spec = opened->inputs.ports[i].spec;
            bytes += (double)acl_bytes_of(acl_shape_in_gear(opened, spec, gear), spec->rank, spec->dtype->size);
        }
        if (bytes > most) most = bytes, opened->largest_gear = opened->chosen_gear = gear;
    }
    int64_t words = gears->label_words ? gears->label_words : 1;
    opened->gear_axis = (ge_axis){words, words, ""};
    opened->gear_input = (ge_tensor_spec){
        .name = ACL_DYNAMIC_TENSOR_NAME, .dtype = ge_dtype_by_code(ACL_INT64), .rank = 1, .axes = &opened->gear_axis};
    opened->inputs.ports[opened->inputs.count++] = (port){&opened->gear_input, -1, ACL_FORMAT_ND};
}

static aclError open_model(unit *group, size_t place, int fd, const char *label) {
    model *opened = &group->models[place];
    ge_error error;
    ge_status result = ge_model_open_fd(fd, label, 0, &opened->engine, &error);
    if (result == GE_OK) result = ge_model_check_runnable(opened->engine, &error);
    if (result == GE_OK) result = ge_model_check_self_contained(opened->engine, &error);
    if (result != GE_OK)
        return acl_fail(result == GE_NO_MEMORY ? ACL_ERROR_BAD_ALLOC : ACL_ERROR_GE_LOAD_MODEL, "%s", error.message);
    const ge_description *about = opened->description = ge_model_description(opened->engine);
    opened->unit = group;
    opened->variables = calloc((size_t)(about->input_count + about->output_count) + 1, sizeof(variable *));
    if (!opened->variables) return acl_fail_no_memory();
    aclError status = list_ports(group, about->inputs, about->input_count, &opened->inputs, opened->variables);
    if (status == ACL_SUCCESS)
        status = list_ports(group, about->outputs, about->output_count, &opened->outputs,
                            opened->variables + about->input_count);
    if (status == ACL_SUCCESS && about->gears.count) add_gear_input(opened);
    return status;
}

/* The runtime maps a whole file, so the bytes go into an anonymous one. */
static aclError open_bytes(unit *group, size_t place, const char *data, size_t bytes, const char *label) {
    int fd = memfd_create("graph-engine-model", MFD_CLOEXEC);
    ssize_t written = 1;
    for (; fd >= 0 && bytes && (written = write(fd, data, bytes)) > 0; bytes -= (size_t)written) data += written;
    aclError status = fd >= 0 && written > 0
                          ? open_model(group, place, fd, label)
                          : acl_fail(ACL_ERROR_BAD_ALLOC, "cannot hold %s in memory: %s", label, strerror(errno));
    if (fd >= 0) close(fd);
    return status;
}

static aclError new_unit(size_t count, unit **group) {
    if (!(*group = calloc(1, sizeof(unit) + count * sizeof(model)))) return acl_fail_no_memory();
    (*group)->count = count;
    return ACL_SUCCESS;
}

/* Ends a load, whether or not it has succeeded. */
static aclError publish(aclError status, unit *group, bool is_bundle, uint32_t *id) {
    if (status != ACL_SUCCESS) {
        free_unit(group);
        return status;
    }
    LOCKED;
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): only a failure leaves no group */
    for (size_t i = 0; i < group->count; i++) group->models[i].id = ++last_id;
    if (is_bundle) group->bundle_id = ++last_id;
    *id = last_id;
    group->users = 1;
    group->next = loaded;
    loaded = group;
    return ACL_SUCCESS;
}

static aclError withdraw(unit *group) {
    unit **link = &loaded;
    while (*link != group) link = &(*link)->next;
    *link = group->next;
    acl_release(&group->models[0]);
    return ACL_SUCCESS;
}

static aclError open_bundle(const char *file, size_t bytes, const char *path, unit **group) {
    const uint64_t *words = (const uint64_t *)file + 1; /* the count, and the size of each model */
    uint64_t count = bytes >= 16 ? words[0] : 0, end = 16 + 8 * count;
    bool sound = count >= 1 && count <= bytes / 8 - 2;
    for (uint64_t i = 0; sound && i < count; i++) sound = !__builtin_add_overflow(end, words[1 + i], &end);
    if (!sound || end != bytes) return acl_fail(ACL_ERROR_GE_LOAD_MODEL, "the bundle %s is damaged or cut short", path);
    aclError status = new_unit(count, group);
    const char *member = file + 16 + 8 * count;
    for (size_t i = 0; i < count && status == ACL_SUCCESS; member += words[1 + i++]) {
        char label[512];
        snprintf(label, sizeof label, "model %zu of %s", i, path);
        status = open_bytes(*group, i, member, words[1 + i], label);
    }
    return status;
}

static aclError open_file(int fd, const char *path, bool is_bundle, unit **group) {
    char magic[sizeof BUNDLE_MAGIC];
    bool found_bundle = pread(fd, magic, sizeof magic, 0) == sizeof magic && !memcmp(magic, BUNDLE_MAGIC, sizeof magic);
    if (found_bundle != is_bundle)
        return acl_fail(ACL_ERROR_GE_LOAD_MODEL, "%s is %s", path,
                        found_bundle ? "a bundle: load it as one" : "no bundle: load it as a single model");
    if (!is_bundle) return new_unit(1, group) == ACL_SUCCESS ? open_model(*group, 0, fd, path) : ACL_ERROR_BAD_ALLOC;
    struct stat about;
    void *file = fstat(fd, &about) == 0 ? mmap(NULL, (size_t)about.st_size, PROT_READ, MAP_PRIVATE, fd, 0) : MAP_FAILED;
    if (file == MAP_FAILED) return acl_fail(ACL_ERROR_GE_LOAD_MODEL, "cannot map %s: %s", path, strerror(errno));
    aclError status = open_bundle(file, (size_t)about.st_size, path, group);
    munmap(file, (size_t)about.st_size);
    return status;
}

static aclError load_file(const char *path, bool is_bundle, uint32_t *id) {
    if (!path || !id) return acl_fail_null(path ? "the place for the id" : "the path");
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* opening a pipe would otherwise wait for a writer */
    if (fd < 0) return acl_fail(ACL_ERROR_GE_EXEC_MODEL_PATH_INVALID, "cannot open %s: %s", path, strerror(errno));
    unit *group = NULL;
    aclError status = open_file(fd, path, is_bundle, &group);
    close(fd);
    return publish(status, group, is_bundle, id);
}

aclError aclmdlLoadFromFile(const char *modelPath, uint32_t *modelId) { return load_file(modelPath, false, modelId); }

aclError aclmdlLoadFromMem(const void *data, size_t modelSize, uint32_t *modelId) {
    if (!data || !modelId) return acl_fail_null(data ? "the place for the id" : "the model");
    if (modelSize == 0) return acl_fail(ACL_ERROR_GE_EXEC_MODEL_DATA_SIZE_INVALID, "the model has 0 bytes");
    unit *group = NULL;
    aclError status = geCheckHostMemory(data, modelSize);
    if (status == ACL_SUCCESS) status = new_unit(1, &group);
    if (status == ACL_SUCCESS) status = open_bytes(group, 0, data, modelSize, "the given data");
    return publish(status, group, false, modelId);
}

aclError aclmdlLoadFromFileWithMem(const char *modelPath, uint32_t *modelId, void *workPtr, size_t workSize,
                                   void *weightPtr, size_t weightSize) {
    (void)workPtr, (void)workSize, (void)weightPtr, (void)weightSize;
    return aclmdlLoadFromFile(modelPath, modelId);
}

aclError aclmdlLoadFromMemWithMem(const void *data, size_t modelSize, uint32_t *modelId, void *workPtr, size_t workSize,
                                  void *weightPtr, size_t weightSize) {
    (void)workPtr, (void)workSize, (void)weightPtr, (void)weightSize;
    return aclmdlLoadFromMem(data, modelSize, modelId);
}

aclError aclmdlQuerySize(const char *modelPath, size_t *workSize, size_t *weightSize) {
    if (!workSize || !weightSize) return acl_fail_null("the place for a size");
    uint32_t id = 0;
    aclError status = aclmdlLoadFromFile(modelPath, &id);
    *workSize = *weightSize = 1; /* programs allocate these, and 0 bytes cannot be allocated */
    return status == ACL_SUCCESS ? aclmdlUnload(id) : status;
}

aclError aclmdlUnload(uint32_t modelId) {
    LOCKED;
    const model *found = acl_find_model(modelId);
    if (!found) return ACL_ERROR_GE_EXEC_MODEL_ID_INVALID;
    if (found->unit->bundle_id)
        return acl_fail(ACL_ERROR_INVALID_PARAM, "the model %u is part of a bundle: unload that", modelId);
    return withdraw(found->unit);
}

aclError aclmdlBundleLoadFromFile(const char *modelPath, uint32_t *bundleId) {
    return load_file(modelPath, true, bundleId);
}

static unit *find_bundle(uint32_t id) {
    for (unit *each = loaded; each && id; each = each->next)
        if (each->bundle_id == id) return each;
    acl_fail(ACL_ERROR_INVALID_BUNDLE_MODEL_ID, "no bundle with the id %u is loaded", id);
    return NULL;
}

aclError aclmdlBundleGetModelNum(uint32_t bundleId, size_t *modelNum) {
    LOCKED;
    const unit *bundle = find_bundle(bundleId);
    if (!bundle) return ACL_ERROR_INVALID_BUNDLE_MODEL_ID;
    if (!modelNum) return acl_fail_null("modelNum");
    *modelNum = bundle->count;
    return ACL_SUCCESS;
}

aclError aclmdlBundleGetModelId(uint32_t bundleId, size_t index, uint32_t *modelId) {
    LOCKED;
    const unit *bundle = find_bundle(bundleId);
    if (!bundle) return ACL_ERROR_INVALID_BUNDLE_MODEL_ID;
    if (!modelId) return acl_fail_null("modelId");
    if (index >= bundle->count)
        return acl_fail(ACL_ERROR_INVALID_PARAM, "there is no model %zd: the bundle has %zu", index, bundle->count);
    *modelId = bundle->models[index].id;
    return ACL_SUCCESS;
}

aclError aclmdlBundleUnload(uint32_t bundleId) {
    LOCKED;
    unit *bundle = find_bundle(bundleId);
    return bundle ? withdraw(bundle) : ACL_ERROR_INVALID_BUNDLE_MODEL_ID;
}
