#include "cuda_run.h"

#include <stdlib.h>
#include <string.h>

#include "cuda_session.h"
#include "error.h"

/* `index` counts the inputs, and then the outputs. */
static bool is_on_gpu(const ge_context *context, int64_t index) {
    return context->options.placement && context->options.placement->on_gpu[index];
}

static bool is_well_aligned(const void *data) { return (uintptr_t)data % GE_GPU_ALIGNMENT == 0; }

static size_t padded(int64_t bytes) { return ge_round_up((size_t)bytes, GE_ALIGNMENT); }

static size_t report_bytes(const ge_cuda_code *code) { return (2 * (size_t)code->report_count + 1) * sizeof(int64_t); }

static bool ask_for_memory(ge_context *context, int64_t index, const int64_t *shape) {
    const ge_placement *placement = context->options.placement;
    const ge_tensor_spec *spec = &context->model->description.outputs[index];
    ge_tensor *tensor = &context->outputs[index];
    tensor->capacity = ge_tensor_bytes(spec, shape);
    for (int64_t axis = 0; axis < spec->rank; axis++) tensor->shape[axis] = shape[axis];
    ge_float_mode_restore(context->callers_mode);
    bool given = tensor->capacity >= 0 && placement->allocate &&
                 placement->allocate(placement->user, index, tensor->shape, tensor->capacity, &tensor->data);
    context->callers_mode = ge_float_mode_standardise();
    if (given && !tensor->data && tensor->capacity == 0) tensor->data = GE_NO_ELEMENTS;
    if (given) return context->in_place[index] = true;
    atomic_store(&context->failure,
                 ge_fail(context->error, GE_NO_MEMORY, "cannot allocate GPU memory for output '%s'", spec->name));
    return false;
}

/* The host's service checks the shape, and finds the caller's memory. Kernels write to that only if they can. */
static void *output(ge_call *call, int64_t index, const int64_t *shape) {
    ge_context *context = ge_context_of(call);
    ge_cuda_session *self = context->cuda;
    const ge_description *description = &context->model->description;
    if (index < 0 || index >= description->output_count) return NULL;
    bool on_gpu = is_on_gpu(context, description->input_count + index);
    if (on_gpu && !context->outputs[index].data && !ask_for_memory(context, index, shape)) return NULL;
    bool directly = on_gpu && context->in_place[index] && is_well_aligned(context->outputs[index].data);
    context->in_place[index] |= on_gpu;
    void *data = self->host_services->output(call, index, shape);
    if (!data || directly) return data;
    size_t bytes = (size_t)ge_tensor_bytes(&description->outputs[index], shape);
    ge_status status = ge_session_reserve(self, &self->outputs[index].buffer, bytes, "an output", context->error);
    if (status != GE_OK) atomic_store(&context->failure, status);
    self->outputs[index].is_used = true;
    return status == GE_OK ? self->outputs[index].buffer.data : NULL;
}

static void free_session(ge_cuda_session *self, int64_t output_count) {
    ge_launcher_free(&self->launcher);
    for (int i = 0; i < GE_MAX_SEGMENTS; i++) ge_gpu_free(self->scratch[i].data, false);
    for (int i = 0; i < GE_MAX_REGIONS; i++) ge_gpu_free(self->regions[i].data, false);
    for (int64_t i = 0; i < output_count; i++) ge_gpu_free(self->outputs[i].buffer.data, false);
    ge_gpu_free(self->inputs.data, false);
    ge_gpu_free(self->pinned.data, true);
    ge_gpu_free(self->reports, true);
    if (self->finished) ge_cuda.cuEventDestroy_v2(self->finished);
    if (self->own_stream) ge_cuda.cuStreamDestroy_v2(self->own_stream);
}

static ge_status equip(ge_cuda_session *self, ge_error *error) {
    CUstream stream;
    CUevent event;
    CUresult result = ge_cuda.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
    if (result == CUDA_SUCCESS) self->own_stream = stream;
    if (result == CUDA_SUCCESS) result = ge_cuda.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING);
    if (result != CUDA_SUCCESS) return ge_cuda_check(result, "make a stream", error);
    self->finished = event;
    ge_status status = ge_gpu_allocate((void **)&self->reports, report_bytes(self->code), true, "a run", error);
    if (status == GE_OK) memset(self->reports, 0, report_bytes(self->code));
    return status;
}

static ge_status open_session(ge_context *context, ge_error *error) {
    const ge_cuda_code *code = &context->model->cuda;
    int64_t output_count = context->model->description.output_count;
    size_t bytes = sizeof(ge_cuda_session) + (size_t)output_count * sizeof *context->cuda->outputs;
    ge_cuda_session *self = calloc(1, bytes + (size_t)code->report_count * sizeof(int64_t));
    if (!self) return ge_fail(error, GE_NO_MEMORY, "out of memory");
    self->code = code;
    self->report_faults = (int64_t *)((char *)self + bytes);
    self->host_services = context->call.services;
    self->services = ge_cuda_services(self->host_services);
    self->services.output = output;
    ge_status status = equip(self, error);
    if (status == GE_OK) {
        context->cuda = self;
    } else {
        free_session(self, output_count);
        free(self);
    }
    return status;
}

void ge_cuda_session_free(ge_context *context) {
    ge_error ignored;
    if (context->cuda && ge_gpu_enter(context->cuda->code->gpu, &ignored) == GE_OK) {
        if (context->cuda->is_unfinished) ge_cuda.cuCtxSynchronize();
        free_session(context->cuda, context->model->description.output_count);
        ge_gpu_leave();
    }
    free(context->cuda);
}

/* The session's memory may still be in use by its last run, on any stream. */
static ge_status take_stream(ge_context *context, ge_error *error) {
    ge_cuda_session *self = context->cuda;
    self->stream = context->options.placement ? context->options.placement->stream : self->own_stream;
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    CUresult result = ge_cuda.cuStreamIsCapturing(self->stream, &capture);
    if (result == CUDA_SUCCESS && capture != CU_STREAM_CAPTURE_STATUS_NONE)
        return ge_fail(error, GE_BAD_ARGUMENT,
                       "the stream is being captured into a CUDA graph, but a model is a graph already. "
                       "Run it outside the capture");
    if (result == CUDA_SUCCESS && self->is_unfinished)
        result = ge_cuda.cuStreamWaitEvent(self->stream, self->finished, 0);
    return ge_cuda_check(result, "use the stream", error);
}

static bool needs_moving(const ge_context *context, int64_t index) {
    const void *data = context->inputs[index].data;
    return data && !(is_on_gpu(context, index) && is_well_aligned(data));
}

/* Those of the host travel in one copy. `waits` is set if pinned memory is then in use. */
static ge_status move_inputs(ge_context *context, bool *waits, ge_error *error) {
    ge_cuda_session *self = context->cuda;
    int64_t count = context->model->description.input_count;
    size_t host_bytes = 0, all_bytes = 0;
    for (int64_t i = 0; i < count; i++) {
        size_t bytes = needs_moving(context, i) ? padded(context->input_bytes[i] + 1) : 0;
        all_bytes += bytes;
        host_bytes += is_on_gpu(context, i) ? 0 : bytes;
    }
    ge_status status = all_bytes ? ge_session_reserve(self, &self->inputs, all_bytes, "the inputs", error) : GE_OK;
    if (status == GE_OK && host_bytes)
        status = ge_session_reserve(self, &self->pinned, host_bytes, "the inputs", error);
    size_t ends[2] = {0, host_bytes}; /* of the host's inputs so far, and of the GPU's */
    for (int64_t i = 0; i < count && status == GE_OK; i++) {
        if (!needs_moving(context, i)) continue;
        size_t *end = &ends[is_on_gpu(context, i)], bytes = (size_t)context->input_bytes[i];
        char *place = (char *)self->inputs.data + *end;
        if (is_on_gpu(context, i))
            status = ge_gpu_copy(place, context->inputs[i].data, 0, bytes, self->stream, error);
        else
            memcpy((char *)self->pinned.data + *end, context->inputs[i].data, bytes);
        context->inputs[i].data = place;
        *end += padded(context->input_bytes[i] + 1);
    }
    *waits |= host_bytes > 0;
    return status == GE_OK ? ge_gpu_copy(self->inputs.data, self->pinned.data, 0, host_bytes, self->stream, error)
                           : status;
}

static int64_t output_bytes(const ge_context *context, int64_t index) {
    return ge_tensor_bytes(&context->model->description.outputs[index], context->outputs[index].shape);
}

/* Also ends the run: it waits for the GPU, or leaves the event by which the next run does. */
static ge_status move_outputs(ge_context *context, bool waits, ge_error *error) {
    ge_cuda_session *self = context->cuda;
    int64_t first = context->model->description.input_count, count = context->model->description.output_count;
    size_t host_bytes = 0, end = 0;
    for (int64_t i = 0; i < count; i++)
        host_bytes += is_on_gpu(context, first + i) ? 0 : padded(output_bytes(context, i));
    ge_status status = ge_session_flush(self, error);
    if (status == GE_OK && host_bytes)
        status = ge_session_reserve(self, &self->pinned, host_bytes, "the outputs", error);
    for (int64_t i = 0; i < count && status == GE_OK; i++) {
        int64_t bytes = output_bytes(context, i);
        if (!self->outputs[i].is_used || bytes == 0) continue;
        void *to = is_on_gpu(context, first + i) ? context->output_data[i] : (char *)self->pinned.data + end;
        status = ge_gpu_copy(to, self->outputs[i].buffer.data, 0, (size_t)bytes, self->stream, error);
        end += is_on_gpu(context, first + i) ? 0 : padded(bytes);
    }
    if (status != GE_OK) return status;
    self->is_unfinished = !waits && !host_bytes;
    if (self->is_unfinished)
        return ge_cuda_check(ge_cuda.cuEventRecord(self->finished, self->stream), "mark the end of a run", error);
    status = ge_gpu_wait(self->stream, error);
    end = 0;
    for (int64_t i = 0; i < count && status == GE_OK; i++) {
        int64_t bytes = is_on_gpu(context, first + i) ? 0 : output_bytes(context, i);
        if (bytes) memcpy(context->output_data[i], (char *)self->pinned.data + end, (size_t)bytes);
        end += padded(bytes);
    }
    return status;
}

static ge_status run_on_stream(ge_context *context, ge_status (*entry)(ge_context *, ge_error *), ge_error *error) {
    ge_cuda_session *self = context->cuda;
    context->call.services = &self->services;
    context->call.weights = self->code->weights;
    self->branch = 0;
    for (int64_t i = 0; i < context->model->description.output_count; i++) self->outputs[i].is_used = false;
    bool waits = !context->options.placement || context->options.placement->waits;
    ge_status status = move_inputs(context, &waits, error);
    if (status == GE_OK) status = entry(context, error);
    if (status == GE_OK) status = move_outputs(context, waits, error);
    if (status == GE_OK) return GE_OK;
    /* The caller may free its tensors now, so nothing may be left running. */
    ge_launcher_discard(&self->launcher);
    ge_cuda.cuStreamSynchronize(self->stream);
    memset(self->reports, 0, report_bytes(self->code));
    self->may_have_reports = self->is_unfinished = false;
    return status;
}

ge_status ge_cuda_run(ge_context *context, ge_status (*entry)(ge_context *, ge_error *), ge_error *error) {
    ge_model *model = context->model;
    int gpu = context->options.placement ? context->options.placement->gpu : -1;
    ge_status status =
        ge_cuda_upload(&model->cuda, model->weights, (size_t)model->description.weight_bytes, gpu, error);
    if (status == GE_OK) status = ge_gpu_enter(model->cuda.gpu, error);
    if (status != GE_OK) return status;
    if (!context->cuda) status = open_session(context, error);
    if (context->cuda) status = take_stream(context, error);
    if (context->cuda && status == GE_OK) status = run_on_stream(context, entry, error);
    ge_gpu_leave();
    return status;
}
