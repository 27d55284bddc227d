/* The state of one run in flight, and the services that generated code calls on it. A context keeps its memory for
 * the next run. */
#pragma once

#include <pthread.h>

#include "float_mode.h"
#include "model.h"
#include "trace.h"

typedef struct {
    ge_lease lease;
    ge_call call;
    ge_model *model;
    ge_input *inputs;
    int64_t *input_bytes;
    int64_t (*absent_shapes)[GE_MAX_RANK]; /* for each input, its shape when it is left out */
    void **output_data; /* what `output` handed out: the caller's buffer, or a block from the output cache */
    bool *in_place;     /* for each output, whether the code may write straight into the caller's buffer */

    /* Set for each run. */
    ge_tensor *outputs;
    ge_error *error;
    _Atomic ge_status failure; /* of the first service that failed, which also wrote `error` */
    ge_run_options options;
    pthread_t caller;
    ge_float_mode callers_mode; /* which is back in force while any code of the caller's runs */
    double deadline, next_poll;
    ge_trace trace;

    bool in_launch;
    ge_buffer scratch;
    struct ge_scratch_level *nested_scratch[GE_MAX_THREADS]; /* by ge_pool_thread_index */
    ge_buffer regions[GE_MAX_REGIONS];
    struct ge_cuda_session *cuda; /* once it has run a model on a GPU */
} ge_context;

static inline ge_context *ge_context_of(ge_call *call) {
    return (ge_context *)((char *)call - offsetof(ge_context, call));
}

/* A context that is ready but for its tensors. Give it back with ge_lease_return. NULL if memory has run out. */
ge_context *ge_context_take(ge_model *, ge_tensor *outputs, const ge_run_options *, double deadline, ge_error *);
void ge_contexts_free(ge_model *);

/* Fails the run, unless it has failed already, after its code returned non-zero. */
void ge_context_abandon(ge_context *);
/* Fails the run if this is the calling thread, it is time to ask, and the caller wants to stop. */
void ge_context_poll(ge_context *);

/* -1 if a size is negative or the total overflows. */
int64_t ge_tensor_bytes(const ge_tensor_spec *, const int64_t *shape);
