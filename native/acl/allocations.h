/* Memory that the library has handed out. All of these need the lock. */
#pragma once

#include "registry.h"

/* NULL, with a message, on failure. */
void *acl_allocate(size_t bytes, entry_kind);
void acl_deallocate(void *data);
/* Succeeds if the range lies within one allocation. `role` names it in the message. */
aclError acl_check_allocated(const void *data, size_t bytes, const char *role);
/* The GPU whose memory this is, or NO_GPU. Needs the lock. */
int acl_gpu_of(const void *data);
/* Copies between any kinds of memory or, without a source, fills with `byte`. `gpu` is that of either side. */
aclError acl_move(void *to, const void *from, int byte, size_t bytes, int gpu);
