/* Entry functions that stand in for generated code. Built as a flat block: no library calls, no writable data. */
#include "ge_abi.h"

#define ENTRY __attribute__((visibility("default"))) int64_t

static void add_kernel(const int64_t *args, int64_t begin, int64_t end, void *scratch) {
    const float *x = (const float *)args[0], *bias = (const float *)args[1];
    float *y = (float *)args[2], *row = scratch;
    for (int64_t i = begin; i < end; i++) {
        for (int j = 0; j < 4; j++) row[j] = x[4 * i + j] + bias[j];
        for (int j = 0; j < 4; j++) y[4 * i + j] = row[j];
    }
}

/* y = x + bias for float32 x[n, 4]. The bias is the optional second input or else the weights. */
ENTRY add(ge_call *call) {
    const ge_input *x = &call->inputs[0];
    const void *bias = call->inputs[1].data ? call->inputs[1].data : call->weights;
    int64_t rows = x->shape[0];
    void *y = call->services->output(call, 0, x->shape);
    if (!y) return 1;
    int64_t args[] = {(int64_t)x->data, (int64_t)bias, (int64_t)y};
    for (int i = 0; i < 3; i++) call->memory[i] = rows + i;
    return call->services->launch(call, add_kernel, args, rows, 16);
}

/* Copies a vector or a scalar. The weights hold the element size and the rank. */
ENTRY copy(ge_call *call) {
    const ge_input *x = &call->inputs[0];
    int64_t bytes = call->weights[0] * (call->weights[1] ? x->shape[0] : 1);
    volatile char *y = call->services->output(call, 0, x->shape);
    if (!y) return 1;
    for (int64_t i = 0; i < bytes; i++) y[i] = ((const char *)x->data)[i];
    return 0;
}

/* The rest take int64 x[4] and return a uint8 matrix. */
static const int64_t *words(ge_call *call) { return call->inputs[0].data; }

static char *empty_output(ge_call *call) {
    int64_t shape[] = {0, 0};
    return call->services->output(call, 0, shape);
}

ENTRY fault(ge_call *call) {
    for (int i = 0; i < 4; i++) call->fault[i] = words(call)[i];
    return !empty_output(call) || call->fault[0];
}

static void do_nothing(const int64_t *args, int64_t begin, int64_t end, void *scratch) {}

/* x is the output's shape, then the bytes of arena and of scratch. */
ENTRY allocate(ge_call *call) {
    const int64_t *x = words(call);
    return !call->services->output(call, 0, x) || !call->services->reserve(call, 0, x[2]) ||
           call->services->launch(call, do_nothing, x, 2, x[3]);
}

/* Returns x[1] bytes of the weights from offset x[0]. */
ENTRY read_weights(ge_call *call) {
    int64_t shape[] = {1, words(call)[1]};
    volatile uint8_t *y = call->services->output(call, 0, shape);
    for (int64_t i = 0; y && i < shape[1]; i++) y[i] = call->weights[words(call)[0] + i];
    return !y;
}

/* Loops for ever if x[0] is set. */
ENTRY loop(ge_call *call) {
    while (words(call)[0])
        if (call->services->interrupted(call)) return 1;
    return !empty_output(call);
}

/* Returns where in memory its first output went, as the second's bytes. Both are uint8 matrices. */
ENTRY locate_output(ge_call *call) {
    int64_t shape[] = {1, 8};
    volatile uint8_t *first = call->services->output(call, 0, shape), *second = call->services->output(call, 1, shape);
    if (!first || !second) return 1;
    for (int i = 0; i < 8; i++) {
        first[i] = i;
        second[i] = (uint64_t)first >> 8 * i;
    }
    return 0;
}

/* Appends x[1] to a log that it keeps in a region, and returns the log. Then loops for ever if x[0] is set, having
 * written 1 into x[2] to say so. */
ENTRY append(ge_call *call) {
    uint8_t *log = call->services->reserve(call, 1, 4096);
    if (!log) return 1;
    log[call->state[1]++] = words(call)[1];
    volatile int64_t *x = (int64_t *)words(call);
    if (x[0]) x[2] = 1;
    while (x[0])
        if (call->services->interrupted(call)) return 1;
    int64_t shape[] = {1, call->state[1]};
    volatile uint8_t *y = call->services->output(call, 0, shape);
    for (int64_t i = 0; y && i < shape[1]; i++) y[i] = log[i];
    return !y;
}

ENTRY fail_with_state(ge_call *call) { return call->state || !empty_output(call); }

static int64_t launch_nothing(ge_call *call, int64_t *shared) {
    return !call->services->reserve(call, 1, 64) || call->services->launch(call, do_nothing, shared, 2, 64) ||
           call->services->interrupted(call);
}

/* Uses each service that keeps memory, on one stream and on two. */
ENTRY use_memory(ge_call *call) {
    int64_t shared = 0, shape[] = {1, words(call)[0]};
    ge_segment segments[] = {{launch_nothing, 0, 0}, {launch_nothing, 1, 1}};
    return !call->services->reserve(call, 0, 3 << 20) || launch_nothing(call, &shared) ||
           call->services->run_streams(call, segments, 2, 2, &shared) || !call->services->output(call, 0, shape);
}

ENTRY forget_output(ge_call *call) { return 0; }
