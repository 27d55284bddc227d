/* Queues of work. Both functions need the lock. */
#pragma once

#include "acl/acl.h"

/* The first member of a piece of work. */
typedef struct task {
    aclError (*run)(struct task *); /* called without the lock; also frees the task */
    struct task *next;
    uint64_t number;
} task;

/* After a failure the task is still the caller's. */
aclError acl_enqueue(aclrtStream, task *);
/* Waits for all that is queued now, on any stream. The lock is released meanwhile, so look handles up afterwards. */
void acl_await_queued_work(void);
/* The CUDA stream of the stream whose work this thread does, or else NULL, the default one. The GPU must be entered. */
void *acl_cuda_stream(int gpu);
