/* run_om MODEL: reads each input from standard input and writes each output to standard output, as its sizes
 * and then its elements. It lets the tests run a model for another architecture under an emulator. */
#include <stdio.h>
#include <stdlib.h>

#include "ge_runtime.h"

static size_t bytes_of(const ge_tensor *tensor) {
    size_t bytes = (size_t)ge_dtype_by_code(tensor->dtype)->size;
    for (int64_t axis = 0; axis < tensor->rank; axis++) bytes *= (size_t)tensor->shape[axis];
    return bytes;
}

int main(int count, char **arguments) {
    ge_model *model;
    ge_error error = {"usage: run_om MODEL"};
    if (count != 2 || ge_model_open(arguments[1], 2, &model, &error) != GE_OK) return fputs(error.message, stderr), 1;
    const ge_description *about = ge_model_description(model);
    ge_tensor *inputs = calloc((size_t)about->input_count + 1, sizeof *inputs);
    ge_tensor *outputs = calloc((size_t)about->output_count + 1, sizeof *outputs);
    for (int64_t i = 0; i < about->input_count; i++) {
        ge_tensor *x = &inputs[i];
        x->dtype = about->inputs[i].dtype->code;
        x->rank = about->inputs[i].rank;
        if (fread(x->shape, sizeof(int64_t), (size_t)x->rank, stdin) != (size_t)x->rank) return 2;
        x->capacity = (int64_t)bytes_of(x);
        x->data = malloc(bytes_of(x) + 1);
        if (fread(x->data, 1, bytes_of(x), stdin) != bytes_of(x)) return 2;
    }
    if (ge_model_run(model, inputs, about->input_count, outputs, about->output_count, NULL, &error) != GE_OK)
        return fputs(error.message, stderr), 1;
    for (int64_t i = 0; i < about->output_count; i++) {
        fwrite(outputs[i].shape, sizeof(int64_t), (size_t)outputs[i].rank, stdout);
        fwrite(outputs[i].data, 1, bytes_of(&outputs[i]), stdout);
    }
    return 0;
}
