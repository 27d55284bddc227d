/* Initialisation, the device and contexts. None of them owns anything, so no other call depends on them. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "cpu_features.h"
#include "gpu.h"
#include "registry.h"
#include "streams.h"

static enum { NEVER, INITIALISED, FINALISED } stage;
static entry default_context;
static _Thread_local entry *current_context;
static _Thread_local uint64_t current_serial;

aclError aclInit(const char *configPath) {
    LOCKED;
    if (stage == INITIALISED) return acl_fail(ACL_ERROR_REPEAT_INITIALIZE, "acl is already initialised");
    if (configPath && *configPath && access(configPath, R_OK) != 0)
        return acl_fail(ACL_ERROR_INVALID_FILE, "cannot open %s: %s", configPath, strerror(errno));
    stage = INITIALISED;
    return ACL_SUCCESS;
}

aclError aclFinalize(void) {
    LOCKED;
    if (stage == NEVER) return acl_fail(ACL_ERROR_UNINITIALIZE, "acl has not been initialised");
    if (stage == FINALISED) return acl_fail(ACL_ERROR_REPEAT_FINALIZE, "acl is already finalised");
    stage = FINALISED;
    acl_await_queued_work();
    return ACL_SUCCESS;
}

const char *aclrtGetSocName(void) { return GE_ARCHITECTURE; }

static aclError check_device(int32_t id) {
    return id == 0 ? ACL_SUCCESS : acl_fail(ACL_ERROR_INVALID_DEVICE, "there is no device %d: the CPU is device 0", id);
}

aclError aclrtSetDevice(int32_t deviceId) {
    int gpu;
    aclError status = deviceId == 0 ? acl_chosen_gpu(&gpu) : check_device(deviceId);
    if (deviceId != 0 || status != ACL_SUCCESS) return status;
    current_context = NULL;
    return gpu == NO_GPU ? ACL_SUCCESS : ON_GPU(gpu, error, GE_OK);
}

aclError aclrtResetDevice(int32_t deviceId) {
    LOCKED;
    acl_await_queued_work();
    return check_device(deviceId);
}

aclError aclrtGetDevice(int32_t *deviceId) {
    if (!deviceId) return acl_fail_null("deviceId");
    *deviceId = 0;
    return ACL_SUCCESS;
}

aclError aclrtGetDeviceCount(uint32_t *count) {
    if (!count) return acl_fail_null("count");
    *count = 1;
    return ACL_SUCCESS;
}

/* Programs then put their tensors into memory from aclrtMalloc, whose bounds can be checked. */
aclError aclrtGetRunMode(aclrtRunMode *runMode) {
    if (!runMode) return acl_fail_null("runMode");
    *runMode = ACL_HOST;
    return ACL_SUCCESS;
}

static void make_current(entry *context) {
    current_context = context;
    current_serial = context->serial;
}

aclError aclrtCreateContext(aclrtContext *context, int32_t deviceId) {
    LOCKED;
    if (!context) return acl_fail_null("context");
    if (deviceId != 0) return check_device(deviceId);
    if (!(*context = acl_new_handle(CONTEXT, sizeof(entry)))) return ACL_ERROR_BAD_ALLOC;
    make_current(*context);
    return ACL_SUCCESS;
}

aclError aclrtDestroyContext(aclrtContext context) {
    LOCKED;
    if (context == &default_context) return acl_fail(ACL_ERROR_INVALID_PARAM, "the default context stays");
    if (!acl_resolve(context, CONTEXT)) return ACL_ERROR_INVALID_PARAM;
    acl_free_handle(context);
    return ACL_SUCCESS;
}

aclError aclrtSetCurrentContext(aclrtContext context) {
    LOCKED;
    if (context != &default_context && !acl_resolve(context, CONTEXT)) return ACL_ERROR_INVALID_PARAM;
    make_current(context);
    return ACL_SUCCESS;
}

aclError aclrtGetCurrentContext(aclrtContext *context) {
    LOCKED;
    if (!context) return acl_fail_null("context");
    *context = acl_is_alive(current_context, current_serial) ? current_context : &default_context;
    return ACL_SUCCESS;
}
