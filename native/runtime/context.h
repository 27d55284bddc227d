/* The state of one run in flight, and the services that generated code calls on it. A context keeps its memory for
 * the next run. */
#pragma once

#include <pthread.h>

#include "model.h"

typedef struct {
    ge_lease lease;
    ge_call call;
    ge_model *model;
    ge_input *inputs;
    int64_t (*absent_shapes)[GE_MAX_RANK]; /* for each input, its shape when it is left out */
    void **output_data; /* what `output` handed out: the caller's buffer, or a block from the output cache */

    /* Set for each run. */
    ge_tensor *outputs;
    ge_error *error;
    _Atomic ge_status failure; /* of the first service that failed, which also wrote `error` */
    ge_run_options options;
    pthread_t caller;
    double deadline, next_poll;

    bool in_launch;
    ge_buffer scratch;
    ge_lease_list nested_scratch;
    ge_buffer regions[GE_MAX_REGIONS];
} ge_context;

/* A context that is ready but for its inputs. Give it back with ge_lease_return. NULL if memory has run out. */
ge_context *ge_context_take(ge_model *, ge_tensor *outputs, const ge_run_options *, ge_error *);
void ge_contexts_free(ge_model *);

/* -1 if a size is negative or the total overflows. */
int64_t ge_tensor_bytes(const ge_tensor_spec *, const int64_t *shape);
