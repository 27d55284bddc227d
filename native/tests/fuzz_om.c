/* A libFuzzer target for all C code that reads an .om or a bundle. tools/fuzz_om.py builds and runs it.
 *
 * The checksums are made to fit, so that mutations reach the tables. None of a file's code runs: a stub takes the
 * place of its entry. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "acl/acl.h"
#include "checksum.h"
#include "model.h"

enum { HEADER_BYTES = 32, SIZE_AT = 16, BODY_CHECKSUM_AT = 24, HEADER_CHECKSUM_AT = 28, MOST_TENSORS = 16 };

static volatile size_t sink; /* keeps reads from being optimised away */
static int64_t fault_to_report;

static void seal(uint8_t *file, uint64_t bytes) {
    if (bytes < HEADER_BYTES) return;
    memcpy(file + SIZE_AT, &bytes, sizeof bytes);
    uint32_t checksum = ge_crc32c(0, file + HEADER_BYTES, bytes - HEADER_BYTES);
    memcpy(file + BODY_CHECKSUM_AT, &checksum, sizeof checksum);
    checksum = ge_crc32c(0, file, HEADER_CHECKSUM_AT);
    memcpy(file + HEADER_CHECKSUM_AT, &checksum, sizeof checksum);
}

/* The sanitizer does not watch mapped memory, so what points into the file is checked here. */
static void check_inside(const ge_description *about, const void *start, size_t bytes) {
    const uint8_t *first = start;
    assert(first >= about->file && first + bytes <= about->file + about->file_bytes);
}

static void check_text(const ge_description *about, const char *text) { check_inside(about, text, strlen(text) + 1); }

static void check_description(const ge_model *model) {
    const ge_description *about = ge_model_description(model);
    for (int64_t i = 0; i < about->input_count + about->output_count; i++) {
        const ge_tensor_spec *spec =
            i < about->input_count ? &about->inputs[i] : &about->outputs[i - about->input_count];
        check_text(about, spec->name);
        assert(spec->dtype && spec->rank >= 0 && spec->rank <= GE_MAX_RANK);
        for (int64_t axis = 0; axis < spec->rank; axis++) check_text(about, spec->axes[axis].expression);
    }
    for (int64_t i = 0; i < model->fault_count; i++) check_text(about, model->faults[i]);
    check_text(about, about->architecture);
    check_text(about, about->features);
    check_text(about, about->info);
    check_inside(about, model->weights, (size_t)about->weight_bytes);
    if (about->gears.count)
        check_inside(about, about->gears.table, (size_t)(about->gears.count * about->gears.row_words) * 8);
}

static int64_t report_fault(ge_call *call) {
    memcpy(call->fault, (int64_t[]){fault_to_report, INT64_MIN, -1, INT64_MAX}, sizeof call->fault);
    return 1;
}

/* Goes through the checks of inputs and the wording of faults, which both rest on the file's tables. */
static void run_stub(ge_model *model) {
    const ge_description *about = ge_model_description(model);
    if (about->input_count > MOST_TENSORS || about->output_count > MOST_TENSORS) return;
    model->entry = report_fault;
    static int64_t element;
    for (fault_to_report = 0; fault_to_report < 4; fault_to_report++) {
        ge_tensor inputs[MOST_TENSORS] = {0}, outputs[MOST_TENSORS] = {0};
        for (int64_t i = 0; i < about->input_count; i++) {
            const ge_tensor_spec *spec = &about->inputs[i];
            inputs[i] =
                (ge_tensor){.data = spec->optional ? NULL : &element, .dtype = spec->dtype->code, .rank = spec->rank};
            for (int64_t axis = 0; axis < spec->rank; axis++)
                inputs[i].shape[axis] = fault_to_report ? spec->axes[axis].lowest : 3;
        }
        ge_error error;
        ge_status status = ge_model_run(model, inputs, about->input_count, outputs, about->output_count, NULL, &error);
        assert(status != GE_OK && strlen(error.message) < sizeof error.message);
    }
}

static void describe_through_acl(uint32_t id) {
    static aclmdlIODims dims[GE_MAX_GEARS];
    static aclmdlIODimsRange range;
    static aclmdlBatch batch;
    static aclmdlHW sizes;
    aclmdlDesc *desc = aclmdlCreateDesc();
    if (aclmdlGetDesc(desc, id) != ACL_SUCCESS) abort();
    for (size_t i = 0; i < aclmdlGetNumInputs(desc); i++) {
        sink += aclmdlGetInputSizeByIndex(desc, i) + strlen(aclmdlGetInputNameByIndex(desc, i));
        sink += aclmdlGetInputDataType(desc, i) + aclmdlGetInputFormat(desc, i);
        aclmdlGetInputDims(desc, i, dims);
        aclmdlGetInputDimsRange(desc, i, &range);
    }
    for (size_t i = 0; i < aclmdlGetNumOutputs(desc); i++) {
        sink += aclmdlGetOutputSizeByIndex(desc, i);
        aclmdlGetOutputDims(desc, i, dims);
        aclmdlGetCurOutputDims(desc, i, dims);
    }
    aclmdlGetDynamicBatch(desc, &batch);
    aclmdlGetDynamicHW(desc, 0, &sizes);
    aclmdlGetInputDynamicDims(desc, 0, dims, GE_MAX_GEARS);
    aclmdlDestroyDesc(desc);
}

static void load_through_acl(const uint8_t *file, size_t bytes, bool is_bundle) {
    int fd = memfd_create("fuzzed", 0);
    if (fd < 0 || write(fd, file, bytes) != (ssize_t)bytes) abort();
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    uint32_t id, member;
    if (!is_bundle && aclmdlLoadFromFile(path, &id) == ACL_SUCCESS) {
        describe_through_acl(id);
        aclmdlUnload(id);
    } else if (is_bundle && aclmdlBundleLoadFromFile(path, &id) == ACL_SUCCESS) {
        for (size_t i = 0; aclmdlBundleGetModelId(id, i, &member) == ACL_SUCCESS; i++) describe_through_acl(member);
        aclmdlBundleUnload(id);
    }
    close(fd);
}

static void seal_members(uint8_t *bundle, size_t bytes) {
    uint64_t count, size;
    memcpy(&count, bundle + 8, sizeof count);
    if (count > bytes / 8 - 2) return;
    for (uint64_t i = 0, at = 16 + 8 * count; i < count; i++, at += size) {
        memcpy(&size, bundle + 16 + 8 * i, sizeof size);
        if (size > bytes - at) return;
        seal(bundle + at, size);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    uint8_t *file = malloc(bytes + 1);
    if (!file) abort();
    memcpy(file, data, bytes);
    bool is_bundle = bytes >= 16 && file[4] == 'B';
    (is_bundle ? seal_members : seal)(file, bytes);

    ge_model *model;
    ge_error error;
    if (ge_model_open_bytes(file, bytes, "the file", 1, &model, &error) == GE_OK) {
        check_description(model);
        run_stub(model);
        ge_model_close(model);
    }
    load_through_acl(file, bytes, is_bundle);
    free(file);
    return 0;
}
