#include "context.h"

#include <inttypes.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>

#include "clock.h"
#include "cuda_run.h"
#include "error.h"
#include "pool.h"
#include "streams.h"

/* One thread's scratch for one depth of nested launches. */
typedef struct ge_scratch_level {
    alignas(GE_LINE_PAIR) ge_buffer buffer;
    bool in_use;
    struct ge_scratch_level *deeper;
} scratch_level;

/* Services may fail on several threads at once. Only the first writes the message. */
static bool is_first_failure(ge_context *context, ge_status status) {
    ge_status none = GE_OK;
    return atomic_compare_exchange_strong(&context->failure, &none, status);
}

void ge_context_abandon(ge_context *context) {
    if (is_first_failure(context, GE_FAULT))
        ge_fail(context->error, GE_FAULT, "the model failed without a known reason; this is a bug in its compiler");
}

static void fail_to_allocate(ge_context *context, int64_t bytes, const char *purpose) {
    if (!is_first_failure(context, GE_NO_MEMORY)) return;
    if (bytes < 0)
        ge_fail(context->error, GE_NO_MEMORY, "the size of %s overflows or is negative at these shapes", purpose);
    else
        ge_fail(context->error, GE_NO_MEMORY, "cannot allocate %" PRId64 " bytes for %s", bytes, purpose);
}

static scratch_level *unused_level(scratch_level **link) {
    while (*link && (*link)->in_use) link = &(*link)->deeper;
    if (!*link && (*link = aligned_alloc(alignof(scratch_level), sizeof **link))) **link = (scratch_level){0};
    return *link;
}

/* Other threads may be launching too, in every turn of their loops, so this writes nothing that they read. */
static bool launch_nested(ge_context *context, ge_job job) {
    scratch_level *level = unused_level(&context->nested_scratch[ge_pool_thread_index()]);
    job.scratch = level ? ge_buffer_reserve(&level->buffer, job.scratch_stride) : NULL;
    if (!job.scratch) return false;
    level->in_use = true;
    ge_job_run_alone(&job);
    level->in_use = false;
    return true;
}

static bool launch_outermost(ge_context *context, ge_job job) {
    int threads = job.chunks < context->model->threads ? (int)job.chunks : context->model->threads;
    size_t bytes;
    if (__builtin_mul_overflow(job.scratch_stride, (size_t)threads, &bytes)) return false;
    job.scratch = ge_buffer_reserve(&context->scratch, bytes);
    if (!job.scratch) return false;
    context->in_launch = true;
    if (threads == 1)
        ge_job_run_alone(&job);
    else
        ge_pool_run(&job, threads, NULL);
    context->in_launch = false;
    return true;
}

static int64_t interrupted(ge_call *call);

static int64_t launch(ge_call *call, ge_kernel kernel, const int64_t *args, int64_t chunks, int64_t scratch_bytes) {
    if (chunks <= 0) return 0;
    ge_context *context = ge_context_of(call);
    if (!context->in_launch && interrupted(call)) return 1;
    ge_job job = {kernel, args, chunks, NULL, ge_round_up((size_t)scratch_bytes, GE_LINE_PAIR)};
    if (scratch_bytes >= 0 && (context->in_launch ? launch_nested(context, job) : launch_outermost(context, job)))
        return 0;
    fail_to_allocate(context, scratch_bytes, "a kernel's scratch memory");
    return 1;
}

static void *reserve(ge_call *call, int64_t region, int64_t bytes) {
    ge_context *context = ge_context_of(call);
    if (region < 0 || region >= GE_MAX_REGIONS) {
        if (is_first_failure(context, GE_UNSUPPORTED))
            ge_fail(context->error, GE_UNSUPPORTED, "the model uses arena region %" PRId64 ", but there are only %d",
                    region, GE_MAX_REGIONS);
        return NULL;
    }
    void *data = bytes < 0 ? NULL : ge_buffer_reserve(&context->regions[region], (size_t)bytes);
    if (!data) fail_to_allocate(context, bytes, "the arena");
    return data;
}

int64_t ge_tensor_bytes(const ge_tensor_spec *spec, const int64_t *shape) {
    int64_t bytes = spec->dtype->size;
    bool empty = false;
    for (int64_t axis = 0; axis < spec->rank; axis++) {
        if (shape[axis] == 0)
            empty = true; /* the other axes must still fit, or the strides would not */
        else if (shape[axis] < 0 || __builtin_mul_overflow(bytes, shape[axis], &bytes))
            return -1;
    }
    return empty ? 0 : bytes;
}

static bool check_exact_shape(ge_context *context, const ge_tensor_spec *spec, const ge_tensor *buffer,
                              const int64_t *shape) {
    if (spec->rank == 0 || memcmp(buffer->shape, shape, (size_t)spec->rank * sizeof *shape) == 0) return true;
    if (is_first_failure(context, GE_BAD_ARGUMENT)) {
        ge_fail(context->error, GE_BAD_ARGUMENT, "output '%s' has shape ", spec->name);
        ge_error_append_shape(context->error, shape, spec->rank);
        ge_error_append(context->error, " for these inputs, but the array for it has shape ");
        ge_error_append_shape(context->error, buffer->shape, spec->rank);
    }
    return false;
}

static void *output(ge_call *call, int64_t index, const int64_t *shape) {
    ge_context *context = ge_context_of(call);
    const ge_description *description = &context->model->description;
    if (index < 0 || index >= description->output_count) return NULL;
    const ge_tensor_spec *spec = &description->outputs[index];
    ge_tensor *tensor = &context->outputs[index];
    if (tensor->data && context->options.exact_output_shapes && !check_exact_shape(context, spec, tensor, shape))
        return NULL;
    tensor->dtype = spec->dtype->code;
    tensor->rank = spec->rank;
    for (int64_t axis = 0; axis < spec->rank; axis++) tensor->shape[axis] = shape[axis];

    void **data = &context->output_data[index];
    if (*data != tensor->data) ge_output_free(*data); /* asked for twice */
    *data = NULL;
    int64_t bytes = ge_tensor_bytes(spec, shape);
    bool too_small = tensor->data && bytes > tensor->capacity;
    if (bytes >= 0 && !too_small)
        *data = context->in_place[index] ? tensor->data
                                         : ge_output_allocate(context->model->output_cache, index, (size_t)bytes);

    ge_status status = too_small ? GE_BAD_ARGUMENT : GE_NO_MEMORY;
    if (!*data && is_first_failure(context, status)) {
        ge_fail(context->error, status, "cannot allocate output '%s' of shape ", spec->name);
        ge_error_append_shape(context->error, shape, spec->rank);
        if (bytes < 0)
            ge_error_append(context->error, ": its size overflows or is negative");
        else
            ge_error_append(context->error, ": it needs %" PRId64 " bytes", bytes);
        if (too_small) ge_error_append(context->error, ", but its buffer holds %" PRId64, tensor->capacity);
    }
    return *data;
}

void ge_context_poll(ge_context *context) {
    if (!context->options.should_stop || !pthread_equal(pthread_self(), context->caller)) return;
    double now = ge_coarse_seconds();
    if (context->next_poll == 0) context->next_poll = now + GE_POLL_SECONDS;
    if (now < context->next_poll || atomic_load(&context->failure) != GE_OK) return;
    context->next_poll = now + GE_POLL_SECONDS;
    ge_float_mode_restore(context->callers_mode);
    bool stop = context->options.should_stop(context->options.user);
    context->callers_mode = ge_float_mode_standardise();
    if (stop && is_first_failure(context, GE_INTERRUPTED))
        ge_fail(context->error, GE_INTERRUPTED, "the run was stopped");
}

/* Loops on several threads call this in every turn, so it writes to the context only a few times a second. */
static int64_t interrupted(ge_call *call) {
    ge_context *context = ge_context_of(call);
    bool late = context->deadline != INFINITY && ge_coarse_seconds() > context->deadline;
    if (late && is_first_failure(context, GE_INTERRUPTED))
        ge_fail(context->error, GE_INTERRUPTED, "the run was stopped by its timeout of %g s",
                context->options.timeout_seconds);
    ge_context_poll(context);
    return atomic_load(&context->failure) != GE_OK;
}

/* One system call for each random operator is cheap, and leaves no state for threads or a fork to share. */
static uint64_t random_bits(ge_call *call) {
    (void)call;
    uint64_t bits;
    if (getrandom(&bits, sizeof bits, GRND_NONBLOCK) == sizeof bits) return bits;
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return (uint64_t)time.tv_sec * 1000000000u + (uint64_t)time.tv_nsec;
}

static int64_t call_host(ge_call *call, ge_host_request *request) {
    ge_context *context = ge_context_of(call);
    if (interrupted(call)) return 1;
    ge_float_mode_restore(context->callers_mode);
    bool succeeded = context->options.call_host && context->options.call_host(context->options.user, call, request);
    context->callers_mode = ge_float_mode_standardise();
    if (succeeded) return 0;
    if (is_first_failure(context, GE_FAULT)) ge_fail(context->error, GE_FAULT, "a host operator failed");
    return 1;
}

#define SERVICES_WITH(mark) \
    {launch, reserve, output, interrupted, random_bits, ge_run_streams, mark, .call_host = call_host}
static const ge_services SERVICES = SERVICES_WITH(NULL), TRACING_SERVICES = SERVICES_WITH(ge_trace_mark);

/* The arrays for inputs and outputs follow the context in its allocation. */
static void lay_out(ge_context *context, ge_model *model) {
    const ge_description *description = &model->description;
    context->model = model;
    context->inputs = (ge_input *)(context + 1);
    context->input_bytes = (int64_t *)(context->inputs + description->input_count);
    context->output_data = (void **)(context->input_bytes + description->input_count);
    context->absent_shapes = (void *)(context->output_data + description->output_count);
    context->in_place = (bool *)(context->absent_shapes + description->input_count);
}

ge_context *ge_context_take(ge_model *model, ge_tensor *outputs, const ge_run_options *options, double deadline,
                            ge_error *error) {
    size_t bytes = sizeof(ge_context) + (size_t)model->description.output_count * (sizeof(void *) + sizeof(bool)) +
                   (size_t)model->description.input_count * (sizeof(ge_input) + sizeof(int64_t[1 + GE_MAX_RANK]));
    ge_context *context = ge_lease_take(&model->contexts, bytes);
    if (!context) return NULL;
    if (!context->model) lay_out(context, model);
    context->call = (ge_call){
        .services = &SERVICES, .weights = model->weights, .inputs = context->inputs, .state = model->state.words};
    context->trace = ge_trace_wanted(model);
    if (context->trace.events) context->call.services = &TRACING_SERVICES;
    context->call.threads = model->threads;
    context->outputs = outputs;
    context->error = error;
    atomic_store_explicit(&context->failure, GE_OK, memory_order_relaxed);
    context->options = *options;
    context->caller = pthread_self();
    context->deadline = deadline;
    context->next_poll = 0;
    return context;
}

static void free_context(ge_context *context) {
    ge_cuda_session_free(context);
    for (int thread = 0; thread < GE_MAX_THREADS; thread++) {
        for (scratch_level *level = context->nested_scratch[thread], *deeper; level; level = deeper) {
            deeper = level->deeper;
            ge_buffer_free(&level->buffer);
            free(level);
        }
    }
    for (int region = 0; region < GE_MAX_REGIONS; region++) ge_buffer_free(&context->regions[region]);
    ge_buffer_free(&context->scratch);
    free(context);
}

void ge_contexts_free(ge_model *model) {
    for (ge_lease *lease = model->contexts, *next; lease; lease = next) {
        next = lease->next;
        free_context((ge_context *)lease);
    }
}
