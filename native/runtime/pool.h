/* The process's one thread pool. */
#pragma once

#include <stddef.h>

#include "ge_abi.h"

typedef struct {
    ge_kernel kernel;
    const int64_t *args;
    int64_t chunks;
    char *scratch; /* thread i uses scratch + i * scratch_stride */
    size_t scratch_stride;
} ge_job;

/* Runs every chunk on up to `threads` threads, of which the caller is thread 0. Runs them all on the caller if the
 * pool is busy. Needs 2 <= threads <= min(chunks, GE_MAX_THREADS). */
void ge_pool_run(const ge_job *, int threads);
