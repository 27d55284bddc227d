#include "gpu.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

aclError acl_chosen_gpu(int *gpu) {
    const char *name = getenv("GE_ACL_DEVICE");
    char rest;
    *gpu = NO_GPU;
    if (!name || !*name || strcasecmp(name, "cpu") == 0) return ACL_SUCCESS;
    *gpu = 0;
    if (strcasecmp(name, "cuda") == 0) return ACL_SUCCESS;
    /* NOLINTNEXTLINE(cert-err34-c): two digits cannot overflow */
    if (sscanf(name, "cuda:%2d %c", gpu, &rest) == 1 && *gpu >= 0) return ACL_SUCCESS;
    *gpu = NO_GPU;
    return acl_fail(ACL_ERROR_INVALID_DEVICE, "GE_ACL_DEVICE must be cpu, cuda or the like of cuda:1, not '%s'", name);
}

aclError acl_gpu_outcome(ge_status status, const ge_error *error) {
    if (status == GE_OK) return ACL_SUCCESS;
    aclError code = status == GE_FAULT ? ACL_ERROR_INTERNAL_ERROR : ACL_ERROR_INVALID_DEVICE;
    return acl_fail(status == GE_NO_MEMORY ? ACL_ERROR_RT_MEMORY_ALLOCATION : code, "%s", error->message);
}
