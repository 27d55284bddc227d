#include "trace.h"

#include "context.h"
#include "pool.h"

static _Thread_local const ge_model *traced_model;
static _Thread_local ge_trace trace;

void ge_model_trace(const ge_model *model, ge_trace_event *events, int64_t capacity) {
    traced_model = model;
    trace = (ge_trace){capacity > 0 ? events : NULL, capacity};
}

ge_trace ge_trace_wanted(const ge_model *model) { return model == traced_model ? trace : (ge_trace){0}; }

int64_t ge_ticks(void) {
#if defined(__x86_64__)
    return (int64_t)__builtin_ia32_rdtsc();
#else
    int64_t ticks;
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
#endif
}

/* Each thread writes only its own row, so that streams do not wait for one another here. */
void ge_trace_mark(ge_call *call, int64_t what, int64_t value) {
    const ge_context *context = ge_context_of(call);
    const ge_trace *own = &context->trace;
    int thread = ge_pool_thread_index();
    if (thread >= context->model->threads) return; /* a worker of a wider model has called this one */
    ge_trace_event *row = own->events + thread * own->capacity;
    int64_t place = ++row[0].value;
    if (place < own->capacity) row[place] = (ge_trace_event){what, what >= GE_MARK_RESUME ? ge_ticks() : value};
}
