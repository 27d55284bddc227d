/* One run of a model on a GPU: its tensors' way there and back, and the services that its entry function calls. */
#pragma once

#include "context.h"

/* Calls `entry`, which runs the context's model, with its inputs, outputs and services moved to the GPU. */
ge_status ge_cuda_run(ge_context *, ge_status (*entry)(ge_context *, ge_error *), ge_error *);
/* Frees what a context has kept on the GPU. */
void ge_cuda_session_free(ge_context *);
