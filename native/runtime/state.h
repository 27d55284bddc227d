/* The words that a model keeps from run to run, and the queue in which its callers wait for their turn. */
#pragma once

#include <pthread.h>

#include "ge_runtime.h"

/* All zeros is a model without state. */
typedef struct {
    int64_t *words;
    bool taken;
    pthread_t holder;
    struct ge_waiter *queue;
    uint64_t forks_seen;
    bool torn; /* by a fork in the middle of a run */
} ge_state;

/* Sleeps until all earlier callers have had their turn, unless `deadline` passes or `options` say to stop. */
ge_status ge_state_take_turn(ge_state *, const ge_run_options *options, double deadline, ge_error *);
void ge_state_end_turn(ge_state *);
