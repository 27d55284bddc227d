/* The process's one thread pool. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "ge_abi.h"

typedef struct {
    ge_kernel kernel;
    const int64_t *args;
    int64_t chunks;
    char *scratch; /* thread i uses scratch + i * scratch_stride */
    size_t scratch_stride;
} ge_job;

/* Runs all chunks on the calling thread. */
void ge_job_run_alone(const ge_job *job);

/* Runs every chunk on up to `threads` threads, of which the caller is thread 0. Runs them all on the caller if the
 * pool is busy. Needs 2 <= threads <= min(chunks, GE_MAX_THREADS). While the caller waits for the others, it calls
 * `while_waiting` now and then, if that is set. */
void ge_pool_run(const ge_job *, int threads, void (*while_waiting)(const int64_t *args));

/* From 1 for a worker, and 0 for any other thread. */
int ge_pool_thread_index(void);

/* One turn, counted from 1, of a loop that waits for another thread. Returns true on the few that yield the core. */
bool ge_pool_pause(unsigned spin);
