/* One inference: checks the inputs, calls the entry, and hands over the outputs or the reason for failure. */
#include <inttypes.h>
#include <string.h>

#include "clock.h"
#include "context.h"
#include "cuda_run.h"
#include "error.h"

static void append_declared_shape(ge_error *error, const ge_tensor_spec *spec) {
    ge_error_append(error, "[");
    for (int64_t a = 0; a < spec->rank; a++) {
        const ge_axis *axis = &spec->axes[a];
        ge_error_append(error, "%s%s", a ? ", " : "", axis->expression);
        if (!*axis->expression) ge_error_append(error, "%" PRId64, axis->lowest);
    }
    ge_error_append(error, "]");
}

/* How messages speak of a tensor. */
typedef struct {
    const char *noun, *verb;
} role;

static const role INPUT = {"input", "takes"}, OUTPUT = {"the array for output", "returns"};

/* Ends a message with both shapes. */
static ge_status refuse_shape(ge_error *error, const role *role, const ge_tensor_spec *spec, const ge_tensor *tensor) {
    ge_error_append(error, " (");
    if (tensor->rank >= 0 && tensor->rank <= GE_MAX_RANK) {
        ge_error_append(error, "got shape ");
        ge_error_append_shape(error, tensor->shape, tensor->rank);
        ge_error_append(error, "; ");
    }
    ge_error_append(error, "the model %s ", role->verb);
    append_declared_shape(error, spec);
    ge_error_append(error, ")");
    return GE_BAD_ARGUMENT;
}

static ge_status check_shape(const role *role, const ge_tensor_spec *spec, const ge_tensor *tensor, ge_error *error) {
    if (tensor->rank != spec->rank) {
        ge_fail(error, GE_BAD_ARGUMENT, "%s '%s' has rank %" PRId64 ", but must have rank %" PRId64, role->noun,
                spec->name, tensor->rank, spec->rank);
        return refuse_shape(error, role, spec, tensor);
    }
    for (int64_t a = 0; a < spec->rank; a++) {
        const ge_axis *axis = &spec->axes[a];
        int64_t size = tensor->shape[a];
        if (size >= axis->lowest && (axis->highest < 0 || size <= axis->highest)) continue;
        ge_fail(error, GE_BAD_ARGUMENT, "%s '%s' has size %" PRId64 " on axis %" PRId64 ", which must be ", role->noun,
                spec->name, size, a);
        if (axis->highest < 0)
            ge_error_append(error, "at least %" PRId64, axis->lowest);
        else if (axis->highest == axis->lowest)
            ge_error_append(error, "%" PRId64, axis->lowest);
        else
            ge_error_append(error, "from %" PRId64 " to %" PRId64, axis->lowest, axis->highest);
        return refuse_shape(error, role, spec, tensor);
    }
    return GE_OK;
}

static bool is_aligned(const void *data, const ge_tensor_spec *spec) {
    return ((uintptr_t)data & (uintptr_t)(spec->dtype->size - 1)) == 0;
}

static ge_status bind_input(ge_context *context, int64_t index, const ge_tensor *tensor, ge_error *error) {
    const ge_tensor_spec *spec = &context->model->description.inputs[index];
    if (!tensor->data && spec->optional) {
        int64_t *shape = context->absent_shapes[index];
        for (int64_t axis = 0; axis < spec->rank; axis++) shape[axis] = spec->axes[axis].lowest;
        context->inputs[index] = (ge_input){NULL, shape};
        context->input_bytes[index] = 0;
        return GE_OK;
    }
    if (tensor->dtype != spec->dtype->code) {
        const ge_dtype *given = ge_dtype_by_code(tensor->dtype);
        return ge_fail(error, GE_BAD_ARGUMENT, "input '%s' must be %s, not %s", spec->name, spec->dtype->name,
                       given ? given->name : "an unknown type");
    }
    ge_status status = check_shape(&INPUT, spec, tensor, error);
    if (status != GE_OK) return status;
    int64_t bytes = ge_tensor_bytes(spec, tensor->shape);
    if (bytes < 0) return ge_fail(error, GE_BAD_ARGUMENT, "the size of input '%s' overflows", spec->name);
    if (!tensor->data && bytes > 0) return ge_fail(error, GE_BAD_ARGUMENT, "input '%s' is missing", spec->name);
    if (bytes > 0 && !is_aligned(tensor->data, spec))
        return ge_fail(error, GE_BAD_ARGUMENT, "input '%s' is not aligned to its element size", spec->name);
    context->inputs[index] = (ge_input){tensor->data, tensor->shape};
    context->input_bytes[index] = bytes;
    return GE_OK;
}

static bool overlaps(const ge_tensor *buffer, const void *data, int64_t bytes) {
    uintptr_t first = (uintptr_t)buffer->data, second = (uintptr_t)data;
    return data && bytes > 0 && buffer->capacity > 0 && first < second + (uintptr_t)bytes &&
           second < first + (uintptr_t)buffer->capacity;
}

static ge_status bind_output(ge_context *context, int64_t index, ge_error *error) {
    const ge_description *description = &context->model->description;
    const ge_tensor_spec *spec = &description->outputs[index];
    const ge_tensor *buffer = &context->outputs[index];
    context->in_place[index] = false;
    if (!buffer->data) return GE_OK;
    for (int64_t i = 0; i < index; i++)
        if (overlaps(buffer, context->outputs[i].data, context->outputs[i].capacity))
            return ge_fail(error, GE_BAD_ARGUMENT, "the arrays for outputs '%s' and '%s' overlap. Give each its own",
                           description->outputs[i].name, spec->name);
    bool in_place = is_aligned(buffer->data, spec);
    for (int64_t i = 0; i < description->input_count && in_place; i++)
        in_place = !overlaps(buffer, context->inputs[i].data, context->input_bytes[i]);
    context->in_place[index] = in_place;
    return context->options.exact_output_shapes ? check_shape(&OUTPUT, spec, buffer, error) : GE_OK;
}

static ge_status call_entry(ge_context *context, ge_error *error) {
    const ge_model *model = context->model;
    ge_trace_resume(&context->call);
    context->callers_mode = ge_float_mode_standardise();
    int64_t result = model->entry(&context->call);
    ge_float_mode_restore(context->callers_mode);
    const int64_t *fault = context->call.fault;
    /* A fault comes first: sizes computed after one may be nonsense, and so fail a service. */
    if (fault[0] >= 1 && fault[0] <= model->fault_count) {
        error->message[0] = '\0';
        ge_error_append_template(error, model->faults[fault[0] - 1], &fault[1]);
        return GE_FAULT;
    }
    if (result != 0 || fault[0] != 0) ge_context_abandon(context);
    ge_status failure = atomic_load_explicit(&context->failure, memory_order_relaxed);
    if (failure != GE_OK) return failure;
    for (int64_t i = 0; i < model->description.output_count; i++)
        if (!context->output_data[i])
            return ge_fail(error, GE_FAULT, "the model did not produce output '%s'; this is a bug in its compiler",
                           model->description.outputs[i].name);
    return GE_OK;
}

static void hand_over_outputs(ge_context *context, bool succeeded) {
    const ge_description *description = &context->model->description;
    for (int64_t i = 0; i < description->output_count; i++) {
        ge_tensor *tensor = &context->outputs[i];
        void *data = context->output_data[i];
        context->output_data[i] = NULL;
        if (!data || data == tensor->data) continue;
        if (succeeded && !tensor->data) {
            tensor->data = data;
            tensor->capacity = ge_tensor_bytes(&description->outputs[i], tensor->shape);
            continue;
        }
        /* The caller's buffer could not be written in place. */
        if (succeeded) memcpy(tensor->data, data, (size_t)ge_tensor_bytes(&description->outputs[i], tensor->shape));
        ge_output_free(data);
    }
}

static void record_memory(ge_model *model, const ge_call *call) {
    for (int i = 0; i < 3; i++) atomic_store_explicit(&model->last_memory[i], call->memory[i], memory_order_relaxed);
    atomic_store_explicit(&model->has_run, true, memory_order_release);
}

static ge_status run_in_context(ge_model *model, const ge_tensor *inputs, ge_tensor *outputs,
                                const ge_run_options *options, double deadline, ge_error *error) {
    if (model->state.torn)
        return ge_fail(error, GE_BAD_ARGUMENT,
                       "this process was forked in the middle of a run, so the model's state is incomplete. "
                       "Reset the model first");
    ge_context *context = ge_context_take(model, outputs, options, deadline, error);
    if (!context) return ge_fail(error, GE_NO_MEMORY, "out of memory");

    ge_status status = GE_OK;
    for (int64_t i = 0; i < model->description.input_count && status == GE_OK; i++)
        status = bind_input(context, i, &inputs[i], error);
    for (int64_t i = 0; i < model->description.output_count && status == GE_OK; i++)
        status = bind_output(context, i, error);
    if (status == GE_OK)
        status = model->cuda.capability ? ge_cuda_run(context, call_entry, error) : call_entry(context, error);
    hand_over_outputs(context, status == GE_OK);
    if (status == GE_OK) record_memory(model, &context->call);
    ge_lease_return(&context->lease);
    return status;
}

ge_status ge_model_run(ge_model *model, const ge_tensor *inputs, int64_t input_count, ge_tensor *outputs,
                       int64_t output_count, const ge_run_options *options, ge_error *error) {
    if (!model->entry) return ge_model_check_runnable(model, error);
    ge_status status = GE_OK;
    const ge_description *description = &model->description;
    if (input_count != description->input_count || output_count != description->output_count)
        return ge_fail(error, GE_BAD_ARGUMENT,
                       "the model has %" PRId64 " inputs and %" PRId64 " outputs, not %" PRId64 " and %" PRId64,
                       description->input_count, description->output_count, input_count, output_count);
    if (!options) options = &GE_DEFAULT_OPTIONS;
    if (options->placement && !description->cuda_capability)
        return ge_fail(error, GE_BAD_ARGUMENT,
                       "the tensors lie on a GPU, but the model was compiled for a CPU. Compile it for \"cuda\"");
    if (!options->call_host && (status = ge_model_check_self_contained(model, error)) != GE_OK) return status;
    double deadline = ge_deadline(options->timeout_seconds);
    if (!model->state.words) return run_in_context(model, inputs, outputs, options, deadline, error);

    /* Runs that take turns never need a second context, so each finds the regions of the one before. */
    status = ge_state_take_turn(&model->state, options, deadline, error);
    if (status != GE_OK) return status;
    status = run_in_context(model, inputs, outputs, options, deadline, error);
    ge_state_end_turn(&model->state);
    return status;
}
