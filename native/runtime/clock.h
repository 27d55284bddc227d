/* Time, for timeouts and for asking a caller whether to stop. */
#pragma once

#include <math.h>
#include <time.h>

#define GE_POLL_SECONDS 0.05

/* Good to a few milliseconds, and read in a few nanoseconds. */
static inline double ge_coarse_seconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* A timeout of 0 is none. */
static inline double ge_deadline(double timeout_seconds) {
    return timeout_seconds > 0 ? ge_coarse_seconds() + timeout_seconds : INFINITY;
}
