/* GE's C interface for running an .om, on the CPU. Link with -lascendcl.
 *
 * Any thread may call any function. Each checks its handles and sizes first. One that fails returns an error code,
 * or NULL or 0 in place of a value, and leaves a message for aclGetRecentErrMsg. */
#ifndef ACL_ACL_H
#define ACL_ACL_H

#include "acl_base.h"
#include "acl_mdl.h"
#include "acl_rt.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The file, if one is named, must be readable. Its settings are for Ascend hardware, and have no effect. */
ACL_API aclError aclInit(const char *configPath);
ACL_API aclError aclFinalize(void);
/* The message of this thread's last failure, once; or else NULL. It is valid until the next failure. */
ACL_API const char *aclGetRecentErrMsg(void);

#ifdef __cplusplus
}
#endif

#endif
