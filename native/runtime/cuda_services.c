/* The services for a model on a GPU. All run on the calling thread, which only describes work and waits for it. */
#include <stdlib.h>
#include <string.h>

#include "cuda_session.h"
#include "error.h"

/* More launches than this are split into several graphs, which bounds what the cache holds. */
enum { MOST_GATHERED = 8192 };

static ge_cuda_session *session_of(ge_call *call) { return ge_context_of(call)->cuda; }

static ge_error *error_of(ge_call *call) { return ge_context_of(call)->error; }

/* What a service returns for a status whose message is written. */
static int64_t outcome(ge_call *call, ge_status status) {
    if (status != GE_OK) atomic_store(&ge_context_of(call)->failure, status);
    return status != GE_OK;
}

ge_status ge_session_flush(ge_cuda_session *self, ge_error *error) {
    return ge_launcher_flush(&self->launcher, self->code, self->stream, error);
}

ge_status ge_session_reserve(ge_cuda_session *self, ge_buffer *buffer, size_t bytes, const char *purpose,
                             ge_error *error) {
    if (buffer->data && bytes <= buffer->capacity) return GE_OK;
    bool pinned = buffer == &self->pinned;
    size_t roomy = bytes;
    if (buffer->data) {
        ge_status status = ge_session_flush(self, error);
        if (status == GE_OK) status = ge_gpu_wait(self->stream, error);
        if (status != GE_OK) return status;
        ge_gpu_free(buffer->data, pinned);
        roomy += bytes / 4; /* what has grown once may well grow again */
    }
    ge_status status = ge_gpu_allocate(&buffer->data, buffer->capacity = roomy, pinned, purpose, error);
    if (status == GE_NO_MEMORY && roomy > bytes)
        status = ge_gpu_allocate(&buffer->data, buffer->capacity = bytes, pinned, purpose, error);
    return status;
}

static void *reserved(ge_call *call, ge_buffer *buffer, int64_t bytes, const char *purpose) {
    ge_status status = bytes < 0 ? ge_fail(error_of(call), GE_NO_MEMORY, "the size of %s overflows", purpose)
                                 : ge_session_reserve(session_of(call), buffer, (size_t)bytes, purpose, error_of(call));
    return outcome(call, status) ? NULL : buffer->data;
}

static void *reserve(ge_call *call, int64_t region, int64_t bytes) {
    if (region < 0 || region >= GE_MAX_REGIONS) return NULL;
    return reserved(call, &session_of(call)->regions[region], bytes, "the arena");
}

static void *scratch(ge_call *call, int64_t bytes) {
    ge_cuda_session *self = session_of(call);
    return reserved(call, &self->scratch[self->branch], bytes, "a kernel's scratch memory");
}

static int64_t enqueue(ge_call *call, int64_t kernel, int64_t programs, const int64_t *args) {
    ge_cuda_session *self = session_of(call);
    if (kernel < 0 || kernel >= self->code->kernel_count) return 1;
    if (programs <= 0) return 0;
    ge_status status = ge_launcher_add(&self->launcher, self->code, kernel, programs, args, error_of(call));
    if (status == GE_OK && self->launcher.gathered.launches >= MOST_GATHERED)
        status = ge_session_flush(self, error_of(call));
    return outcome(call, status);
}

static int64_t *report(ge_call *call, int64_t number, int64_t fault) {
    ge_cuda_session *self = session_of(call);
    self->report_faults[number] = fault;
    self->may_have_reports = true;
    return &self->reports[2 * number];
}

/* Waits for all that is queued, and makes the first report the call's fault. */
static int64_t settle(ge_call *call) {
    ge_cuda_session *self = session_of(call);
    if (outcome(call, ge_gpu_wait(self->stream, error_of(call)))) return 1;
    for (int64_t i = 0; self->may_have_reports && i < self->code->report_count; i++) {
        if (self->reports[2 * i + 1] == 0) continue;
        call->fault[0] = self->report_faults[i];
        call->fault[1] = self->reports[2 * i];
        call->fault[2] = self->reports[2 * i + 1] - 1;
        return 1;
    }
    self->may_have_reports = false;
    return 0;
}

static int64_t copy(ge_call *call, void *to, const void *from, int64_t bytes) {
    ge_cuda_session *self = session_of(call);
    ge_status status = ge_session_flush(self, error_of(call));
    if (status == GE_OK) status = ge_gpu_copy(to, from, 0, (size_t)bytes, self->stream, error_of(call));
    return outcome(call, status);
}

static int64_t fetch(ge_call *call, void *to, const void *from, int64_t bytes) {
    ge_cuda_session *self = session_of(call);
    int64_t *word = &self->reports[2 * self->code->report_count];
    if (bytes > (int64_t)sizeof *word || copy(call, word, from, bytes)) return 1;
    if ((bytes || self->may_have_reports) && settle(call)) return 1;
    if (bytes) memcpy(to, word, (size_t)bytes);
    return 0;
}

/* Makes the frontier the last launches of some segments or, if there are none, what it was before the fork. */
static void follow(ge_frontier *frontier, uint64_t segments, const int64_t *last, const ge_frontier *before) {
    if (!segments) *frontier = *before;
    if (segments) frontier->count = 0;
    for (; segments; segments &= segments - 1) frontier->launches[frontier->count++] = last[__builtin_ctzll(segments)];
}

/* Segments become branches of the graph. One that launches nothing is stood in for by those that it waits for. */
static int64_t run_streams(ge_call *call, const ge_segment *segments, int64_t count, int64_t streams, int64_t *shared) {
    if (count > GE_MAX_SEGMENTS || streams > GE_MAX_SEGMENTS) return 1;
    ge_cuda_session *self = session_of(call);
    ge_launcher *launcher = &self->launcher;
    const ge_frontier before = launcher->frontier;
    int64_t last[GE_MAX_SEGMENTS];
    uint64_t stand_ins[GE_MAX_SEGMENTS], ends = 0;
    for (int64_t i = 0; i < count; i++) {
        stand_ins[i] = 0;
        for (uint64_t after = segments[i].after; after; after &= after - 1)
            stand_ins[i] |= stand_ins[__builtin_ctzll(after)];
        follow(&launcher->frontier, stand_ins[i], last, &before);
        int64_t next = launcher->first + launcher->gathered.launches;
        self->branch = segments[i].stream;
        if (segments[i].run(call, shared) != 0) return 1;
        last[i] = launcher->first + launcher->gathered.launches - 1;
        if (last[i] < next) continue;
        ends = (ends & ~stand_ins[i]) | (uint64_t)1 << i;
        stand_ins[i] = (uint64_t)1 << i;
    }
    self->branch = 0;
    follow(&launcher->frontier, ends, last, &before);
    return 0;
}

static int64_t element_bytes(const ge_host_tensor *tensor) { return ge_dtype_by_code(tensor->dtype)->size; }

/* A result whose size is open counts as empty. */
static int64_t dense_bytes(const ge_host_tensor *tensor) {
    int64_t bytes = element_bytes(tensor);
    for (int64_t axis = 0; axis < tensor->rank; axis++) bytes *= tensor->shape[axis] < 0 ? 0 : tensor->shape[axis];
    return bytes;
}

/* From an operand's first element to its last. No stride is negative. */
static int64_t spanned_bytes(const ge_host_tensor *tensor) {
    int64_t elements = 1;
    for (int64_t axis = 0; axis < tensor->rank; axis++)
        elements += (tensor->shape[axis] - 1) * tensor->shape[tensor->rank + axis];
    return dense_bytes(tensor) ? elements * element_bytes(tensor) : 0;
}

/* The function works on copies in the host's memory, and reserves the host's regions for results of an open size. */
static int64_t call_with_copies(ge_call *call, ge_host_request *request, void **on_gpu, void **on_host) {
    ge_cuda_session *self = session_of(call);
    ge_host_tensor *tensors = (ge_host_tensor *)(request + 1);
    int64_t operands = request->operand_count, count = operands + request->result_count;
    for (int64_t i = 0; i < count; i++) {
        int64_t bytes = i < operands ? spanned_bytes(&tensors[i]) : dense_bytes(&tensors[i]);
        on_gpu[i] = tensors[i].data;
        if (!(tensors[i].data = on_host[i] = malloc((size_t)bytes + 1)))
            return outcome(call, ge_fail(error_of(call), GE_NO_MEMORY, "out of memory for a host operator"));
        if (copy(call, on_host[i], on_gpu[i], i < operands ? bytes : 0)) return 1;
    }
    if (settle(call)) return 1;
    call->services = self->host_services;
    int64_t failed = call->services->call_host(call, request);
    call->services = &self->services;
    for (int64_t i = operands; i < count && !failed; i++) {
        int64_t bytes = dense_bytes(&tensors[i]);
        if (tensors[i].region >= 0) on_gpu[i] = reserve(call, tensors[i].region, bytes);
        failed = (tensors[i].region >= 0 && !on_gpu[i]) || copy(call, on_gpu[i], tensors[i].data, bytes);
        tensors[i].data = on_gpu[i];
    }
    return failed || settle(call);
}

static int64_t call_host(ge_call *call, ge_host_request *request) {
    size_t count = (size_t)(request->operand_count + request->result_count);
    void **addresses = calloc(2 * count + 1, sizeof *addresses);
    if (!addresses) return outcome(call, ge_fail(error_of(call), GE_NO_MEMORY, "out of memory"));
    int64_t failed = call_with_copies(call, request, addresses, addresses + count);
    if (failed) ge_cuda.cuStreamSynchronize(session_of(call)->stream); /* a copy may be under way */
    for (size_t i = 0; i < count; i++) free(addresses[count + i]);
    free(addresses);
    return failed;
}

ge_services ge_cuda_services(const ge_services *host_services) {
    return (ge_services){
        .reserve = reserve,
        .interrupted = host_services->interrupted,
        .random_bits = host_services->random_bits,
        .run_streams = run_streams,
        .call_host = call_host,
        .enqueue = enqueue,
        .fetch = fetch,
        .copy = copy,
        .scratch = scratch,
        .report = report,
    };
}
