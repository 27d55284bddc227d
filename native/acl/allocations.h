/* Memory that the library has handed out. All of these need the lock. */
#pragma once

#include "registry.h"

/* NULL, with a message, on failure. */
void *acl_allocate(size_t bytes, entry_kind);
void acl_deallocate(void *data);
/* Succeeds if the range lies within one allocation. `role` names it in the message. */
aclError acl_check_allocated(const void *data, size_t bytes, const char *role);
