/* Recording when each kernel of a run ends. */
#pragma once

#include <stdint.h>

#include "ge_abi.h"
#include "ge_runtime.h"

/* As given to ge_model_trace. `events` is NULL for a run that is not traced. */
typedef struct {
    ge_trace_event *events;
    int64_t capacity;
} ge_trace;

/* What the calling thread has asked for this model. */
ge_trace ge_trace_wanted(const ge_model *);
/* The service `mark`. */
void ge_trace_mark(ge_call *, int64_t what, int64_t value);

/* Notes that this thread takes up the model's code, so that the time before is no kernel's. */
static inline void ge_trace_resume(ge_call *call) {
    if (call->services->mark) ge_trace_mark(call, GE_MARK_RESUME, 0);
}
