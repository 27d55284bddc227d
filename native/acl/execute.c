/* Running a model. A run is checked and copied out of its datasets at once, so that the program may change or
 * destroy those while it waits on a stream. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "allocations.h"
#include "datasets.h"
#include "error.h"
#include "gpu.h"
#include "models.h"
#include "streams.h"

typedef struct {
    task task;
    model *model;
    aclmdlDataset *results;
    uint64_t results_serial;
    ge_tensor *outputs;
    int gpu;             /* on which any of the buffers lies, or NO_GPU */
    bool *on_gpu;        /* for each input and each output; it follows `tensors` */
    ge_tensor tensors[]; /* the inputs, then the outputs, and then the outputs as they were before the run */
} job;

static aclError find_buffer(const dataset_slot *slot, const char *side, const port *tensor, ge_tensor *bound) {
    char role[256];
    snprintf(role, sizeof role, "the buffer for %s '%s'", side, tensor->spec->name);
    if (!acl_is_alive(slot->buffer, slot->serial)) return acl_fail(ACL_ERROR_INVALID_PARAM, "%s is destroyed", role);
    bound->data = slot->buffer->data;
    bound->capacity = (int64_t)slot->buffer->bytes;
    return acl_check_allocated(bound->data, slot->buffer->bytes, role);
}

static aclError refuse_size(const char *side, const ge_tensor_spec *spec, const ge_tensor *tensor, int64_t needed) {
    ge_error shape = {""};
    ge_error_append_shape(&shape, tensor->shape, tensor->rank);
    return acl_fail(ACL_ERROR_GE_PARAM_INVALID, "the buffer for %s '%s' has %" PRId64 " bytes, but %s%s takes %" PRId64,
                    side, spec->name, tensor->capacity, spec->dtype->name, shape.message, needed);
}

/* Sets the shape that the file declares, and says whether all of it is known. */
static bool declare(ge_tensor *tensor, const model *owner, const ge_tensor_spec *spec, int64_t gear) {
    bool known = true;
    tensor->dtype = spec->dtype->code;
    tensor->rank = spec->rank;
    for (int64_t a = 0; a < spec->rank; a++) {
        const ge_axis *axis = &spec->axes[a];
        if (owner->description->gears.count)
            tensor->shape[a] = acl_shape_in_gear(owner, spec, gear)[a];
        else
            tensor->shape[a] = axis->lowest == axis->highest ? axis->lowest : -1;
        known &= tensor->shape[a] >= 0;
    }
    return known;
}

static aclError take_shape(ge_tensor *tensor, const ge_tensor_spec *spec, const aclTensorDesc *desc) {
    if (!desc)
        return acl_fail(ACL_ERROR_GE_SHAPE_INVALID,
                        "input '%s' has a range of shapes: set a tensor description for it in the dataset", spec->name);
    if (desc->rank != spec->rank)
        return acl_fail(ACL_ERROR_GE_SHAPE_INVALID, "input '%s' has rank %" PRId64 ", but must have rank %" PRId64,
                        spec->name, desc->rank, spec->rank);
    for (int64_t a = 0; a < spec->rank; a++) {
        const ge_axis *axis = &spec->axes[a];
        int64_t size = tensor->shape[a] = desc->dims[a];
        if (size < axis->lowest || (axis->highest >= 0 && size > axis->highest))
            return acl_fail(ACL_ERROR_GE_SHAPE_INVALID,
                            "input '%s' has size %" PRId64 " on axis %" PRId64 ", outside %" PRId64 "~%" PRId64,
                            spec->name, size, a, axis->lowest, axis->highest);
    }
    return ACL_SUCCESS;
}

static aclError bind_input(job *run, const port *input, const dataset_slot *slot, int64_t gear) {
    const ge_tensor_spec *spec = input->spec;
    ge_tensor *tensor = &run->tensors[input->index];
    aclError status = find_buffer(slot, "input", input, tensor);
    bool known = declare(tensor, run->model, spec, gear);
    if (status == ACL_SUCCESS && (!known || (slot->desc && !run->model->description->gears.count)))
        status = take_shape(tensor, spec, slot->desc);
    if (status != ACL_SUCCESS) return status;
    int64_t needed = acl_bytes_of(tensor->shape, tensor->rank, spec->dtype->size);
    if (needed < 0) return acl_fail(ACL_ERROR_GE_SHAPE_INVALID, "the size of input '%s' overflows", spec->name);
    return needed <= tensor->capacity ? ACL_SUCCESS : refuse_size("input", spec, tensor, needed);
}

static aclError bind_output(job *run, const port *output, const dataset_slot *slot, int64_t gear, bool may_allocate) {
    const ge_tensor_spec *spec = output->spec;
    ge_tensor *tensor = &run->outputs[output->index];
    aclError status = find_buffer(slot, "output", output, tensor);
    if (status != ACL_SUCCESS) return status;
    if (!tensor->data && !may_allocate)
        return acl_fail(ACL_ERROR_INVALID_PARAM, "on a stream, output '%s' needs a buffer with memory", spec->name);
    if (!tensor->data || !declare(tensor, run->model, spec, gear)) return ACL_SUCCESS; /* the run checks the size */
    int64_t needed = acl_bytes_of(tensor->shape, tensor->rank, spec->dtype->size);
    return needed <= tensor->capacity ? ACL_SUCCESS : refuse_size("output", spec, tensor, needed);
}

static aclError check_count(const aclmdlDataset *dataset, const port_list *list, const char *side) {
    if (!acl_resolve(dataset, DATASET)) return ACL_ERROR_INVALID_PARAM;
    if (dataset->count == list->count) return ACL_SUCCESS;
    return acl_fail(ACL_ERROR_GE_PARAM_INVALID, "the model has %zu %ss, but the dataset has %zu buffers", list->count,
                    side, dataset->count);
}

static aclError bind(job *run, const aclmdlDataset *input, bool may_allocate) {
    const model *owner = run->model;
    const ge_description *about = owner->description;
    int64_t gear = input->geared_model == owner->id ? input->gear : owner->largest_gear;
    for (int64_t i = 0; i < about->input_count + about->output_count; i++) {
        const variable *kept = owner->variables[i];
        if (!kept) continue;
        run->tensors[i] = (ge_tensor){.data = kept->data, .capacity = kept->bytes};
        if (i < about->input_count) declare(&run->tensors[i], owner, &about->inputs[i], gear);
    }
    aclError status = ACL_SUCCESS;
    for (size_t i = 0; i < owner->inputs.count && status == ACL_SUCCESS; i++)
        if (owner->inputs.ports[i].index >= 0)
            status = bind_input(run, &owner->inputs.ports[i], &input->slots[i], gear);
    for (size_t i = 0; i < owner->outputs.count && status == ACL_SUCCESS; i++)
        status = bind_output(run, &owner->outputs.ports[i], &run->results->slots[i], gear, may_allocate);
    for (int64_t i = 0; i < about->input_count + about->output_count; i++)
        if ((run->on_gpu[i] = acl_gpu_of(run->tensors[i].data) != NO_GPU)) run->gpu = acl_gpu_of(run->tensors[i].data);
    return status;
}

/* Gives the dataset an output's shape and, where it had no memory, the data. */
static aclError deliver(const port *output, const ge_tensor *tensor, bool allocated, dataset_slot *slot) {
    if (allocated && acl_is_alive(slot->buffer, slot->serial)) {
        size_t bytes = (size_t)tensor->capacity;
        void *data = acl_allocate(bytes ? bytes : 1, DEVICE_MEMORY);
        if (!data) return ACL_ERROR_RT_MEMORY_ALLOCATION;
        aclError status = acl_move(data, tensor->data, 0, bytes, acl_gpu_of(data));
        if (status != ACL_SUCCESS) {
            acl_deallocate(data);
            return status;
        }
        slot->buffer->data = data;
        slot->buffer->bytes = bytes;
    }
    return acl_describe_slot(slot, (aclDataType)tensor->dtype, output->format, tensor->shape, tensor->rank);
}

static aclError code_of(ge_status status) {
    if (status == GE_NO_MEMORY) return ACL_ERROR_RT_MEMORY_ALLOCATION;
    return status == GE_BAD_ARGUMENT ? ACL_ERROR_GE_PARAM_INVALID : ACL_ERROR_GE_FAILURE;
}

static aclError run_job(task *work) {
    job *run = (job *)work;
    const ge_description *about = run->model->description;
    ge_tensor *given = run->outputs + about->output_count;
    memcpy(given, run->outputs, (size_t)about->output_count * sizeof *given);
    ge_error error;
    ge_placement placement = {.gpu = run->gpu, .waits = true, .on_gpu = run->on_gpu};
    if (run->gpu != NO_GPU) ON_GPU(run->gpu, ignored, (placement.stream = acl_cuda_stream(run->gpu), GE_OK));
    ge_run_options options = {.placement = run->gpu == NO_GPU ? NULL : &placement};
    ge_status result = ge_model_run(run->model->engine, run->tensors, about->input_count, run->outputs,
                                    about->output_count, &options, &error);
    aclError status = result == GE_OK ? ACL_SUCCESS : acl_fail(code_of(result), "%s", error.message);
    LOCKED;
    for (size_t i = 0; i < run->model->outputs.count && result == GE_OK; i++) {
        const port *output = &run->model->outputs.ports[i];
        bool allocated = !given[output->index].data;
        if (status == ACL_SUCCESS && acl_is_alive(run->results, run->results_serial))
            status = deliver(output, &run->outputs[output->index], allocated, &run->results->slots[i]);
        if (allocated) ge_output_free(run->outputs[output->index].data);
    }
    acl_release(run->model);
    free(run);
    return status;
}

/* Needs the lock. */
static aclError prepare(uint32_t id, const aclmdlDataset *input, aclmdlDataset *output, bool may_allocate, job **run) {
    model *owner = acl_find_model(id);
    if (!owner) return ACL_ERROR_GE_EXEC_MODEL_ID_INVALID;
    aclError status = check_count(input, &owner->inputs, "input");
    if (status == ACL_SUCCESS) status = check_count(output, &owner->outputs, "output");
    if (status != ACL_SUCCESS) return status;
    const ge_description *about = owner->description;
    size_t tensors = (size_t)(about->input_count + 2 * about->output_count);
    *run = calloc(1, sizeof(job) + tensors * (sizeof(ge_tensor) + sizeof(bool)));
    if (!*run) return acl_fail_no_memory();
    **run = (job){{.run = run_job},
                  owner,
                  output,
                  output->entry.serial,
                  (*run)->tensors + about->input_count,
                  NO_GPU,
                  (bool *)((*run)->tensors + tensors)};
    if ((status = bind(*run, input, may_allocate)) == ACL_SUCCESS)
        acl_hold(owner);
    else
        free(*run);
    return status;
}

aclError aclmdlExecute(uint32_t modelId, const aclmdlDataset *input, aclmdlDataset *output) {
    job *run = NULL;
    acl_lock();
    aclError status = prepare(modelId, input, output, true, &run);
    acl_unlock();
    return status == ACL_SUCCESS ? run_job(&run->task) : status;
}

aclError aclmdlExecuteAsync(uint32_t modelId, const aclmdlDataset *input, aclmdlDataset *output, aclrtStream stream) {
    LOCKED;
    job *run = NULL;
    aclError status = prepare(modelId, input, output, false, &run);
    if (status == ACL_SUCCESS && (status = acl_enqueue(stream, &run->task)) != ACL_SUCCESS) {
        acl_release(run->model);
        free(run);
    }
    return status;
}
