#include "cuda_graphs.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "error.h"

/* Graphs of one structure. A few let a caller alternate between shapes, and each further one costs a comparison. */
enum { MOST_ALIKE = 4 };

static bool make_room(ge_words *words, size_t more) {
    if (words->count + more <= words->capacity) return true;
    size_t capacity = 2 * words->count + more;
    int64_t *data = realloc(words->data, capacity * sizeof *data);
    if (data) *words = (ge_words){data, words->count, capacity};
    return data != NULL;
}

static void append(ge_words *words, const int64_t *data, size_t count) {
    if (count) memcpy(words->data + words->count, data, count * sizeof *data);
    words->count += count;
}

static bool are_equal(const ge_words *a, const ge_words *b) {
    return a->count == b->count && memcmp(a->data, b->data, a->count * sizeof *a->data) == 0;
}

static ge_status fail_no_memory(ge_error *error) { return ge_fail(error, GE_NO_MEMORY, "out of memory"); }

ge_status ge_launcher_add(ge_launcher *self, const ge_cuda_code *code, int64_t kernel, int64_t programs,
                          const int64_t *args, ge_error *error) {
    if (programs > INT32_MAX)
        return ge_fail(error, GE_BAD_ARGUMENT, "at these shapes a kernel needs %" PRId64 " blocks, too many for a GPU",
                       programs);
    ge_batch *batch = &self->gathered;
    size_t parameters = (size_t)code->kernels[kernel].parameter_count;
    if (!make_room(&batch->structure, 2 + GE_MAX_SEGMENTS) || !make_room(&batch->values, 1 + parameters))
        return fail_no_memory(error);
    int64_t *node = batch->structure.data + batch->structure.count, waits = 0;
    for (int i = 0; i < self->frontier.count; i++)
        if (self->frontier.launches[i] >= self->first) node[2 + waits++] = self->frontier.launches[i] - self->first;
    node[0] = kernel;
    node[1] = waits;
    batch->structure.count += 2 + (size_t)waits;
    append(&batch->values, &programs, 1);
    append(&batch->values, args, parameters);
    self->frontier.count = 1;
    self->frontier.launches[0] = self->first + batch->launches++;
    return GE_OK;
}

/* One launch of a batch, in a walk over all. */
typedef struct {
    const ge_batch *batch;
    const ge_cuda_code *code;
    int64_t number;
    const int64_t *structure;
    size_t first_value;
} cursor;

static cursor first_of(const ge_batch *batch, const ge_cuda_code *code) {
    return (cursor){batch, code, 0, batch->structure.data, 0};
}

static const ge_cuda_kernel *kernel_at(const cursor *at) { return &at->code->kernels[at->structure[0]]; }

static size_t value_count(const cursor *at) { return 1 + (size_t)kernel_at(at)->parameter_count; }

static void advance(cursor *at) {
    at->first_value += value_count(at);
    at->structure += 2 + at->structure[1];
    at->number++;
}

#define FOR_EACH_LAUNCH(at, batch, code) \
    for (cursor at = first_of(batch, code); at.number < (batch)->launches; advance(&at))

/* Triton ends each kernel's parameters with two of its own, for kinds of scratch memory that ours do not use. */
enum { HIDDEN_PARAMETERS = 2 };
typedef void *parameter_list[GE_MAX_KERNEL_PARAMETERS + HIDDEN_PARAMETERS];

/* A parameter of 32 bits is the low half of its word. */
static CUDA_KERNEL_NODE_PARAMS_v2 describe(const cursor *at, parameter_list parameters) {
    static const CUdeviceptr NONE = 0;
    const ge_cuda_kernel *kernel = kernel_at(at);
    int64_t *values = at->batch->values.data + at->first_value;
    for (int64_t i = 0; i < kernel->parameter_count + HIDDEN_PARAMETERS; i++)
        parameters[i] = i < kernel->parameter_count ? (void *)&values[1 + i] : (void *)&NONE;
    return (CUDA_KERNEL_NODE_PARAMS_v2){
        .func = kernel->function,
        .gridDimX = (unsigned)values[0],
        .gridDimY = 1,
        .gridDimZ = 1,
        .blockDimX = (unsigned)kernel->threads,
        .blockDimY = 1,
        .blockDimZ = 1,
        .sharedMemBytes = (unsigned)kernel->shared_bytes,
        .kernelParams = parameters,
    };
}

static ge_status launch_one_by_one(const ge_batch *batch, const ge_cuda_code *code, CUstream stream, ge_error *error) {
    parameter_list parameters;
    FOR_EACH_LAUNCH(at, batch, code) {
        CUDA_KERNEL_NODE_PARAMS_v2 node = describe(&at, parameters);
        CUresult result = ge_cuda.cuLaunchKernel(node.func, node.gridDimX, 1, 1, node.blockDimX, 1, 1,
                                                 node.sharedMemBytes, stream, parameters, NULL);
        if (result != CUDA_SUCCESS) return ge_cuda_check(result, "launch a kernel", error);
    }
    return GE_OK;
}

static void free_batch(ge_batch *batch) {
    free(batch->structure.data);
    free(batch->values.data);
}

/* The driver lets a launch that is under way finish. */
static void drop(ge_graph *graph) {
    if (graph->executable) ge_cuda.cuGraphExecDestroy(graph->executable);
    if (graph->graph) ge_cuda.cuGraphDestroy(graph->graph);
    free(graph->nodes);
    free_batch(&graph->batch);
    *graph = (ge_graph){0};
}

static ge_status build(ge_graph *graph, const ge_batch *batch, const ge_cuda_code *code, ge_error *error) {
    graph->nodes = calloc((size_t)batch->launches, sizeof *graph->nodes);
    if (!graph->nodes || !make_room(&graph->batch.structure, batch->structure.count) ||
        !make_room(&graph->batch.values, batch->values.count))
        return fail_no_memory(error);
    append(&graph->batch.structure, batch->structure.data, batch->structure.count);
    append(&graph->batch.values, batch->values.data, batch->values.count);
    graph->batch.launches = batch->launches;

    CUgraph made;
    CUgraphExec executable;
    parameter_list parameters;
    CUresult result = ge_cuda.cuGraphCreate(&made, 0);
    if (result == CUDA_SUCCESS) graph->graph = made;
    FOR_EACH_LAUNCH(at, batch, code) {
        if (result != CUDA_SUCCESS) break;
        CUgraphNode waits[GE_MAX_SEGMENTS];
        size_t count = (size_t)at.structure[1];
        for (size_t i = 0; i < count; i++) waits[i] = graph->nodes[at.structure[2 + i]];
        CUDA_KERNEL_NODE_PARAMS_v2 node = describe(&at, parameters);
        result = ge_cuda.cuGraphAddKernelNode_v2(&graph->nodes[at.number], made, count ? waits : NULL, count, &node);
    }
    if (result == CUDA_SUCCESS) result = ge_cuda.cuGraphInstantiateWithFlags(&executable, made, 0);
    if (result == CUDA_SUCCESS) graph->executable = executable;
    return ge_cuda_check(result, "build the model's graph", error);
}

static bool differs(const ge_graph *graph, const cursor *at) {
    const int64_t *old = graph->batch.values.data, *new = at->batch->values.data;
    return memcmp(old + at->first_value, new + at->first_value, value_count(at) * sizeof *old) != 0;
}

/* Launches of the graph that are already queued keep their old values. */
static ge_status update(ge_graph *graph, const ge_batch *batch, const ge_cuda_code *code, ge_error *error) {
    parameter_list parameters;
    FOR_EACH_LAUNCH(at, batch, code) {
        if (!differs(graph, &at)) continue;
        CUDA_KERNEL_NODE_PARAMS_v2 node = describe(&at, parameters);
        CUresult result = ge_cuda.cuGraphExecKernelNodeSetParams_v2(graph->executable, graph->nodes[at.number], &node);
        if (result != CUDA_SUCCESS) return ge_cuda_check(result, "update the model's graph", error);
    }
    memcpy(graph->batch.values.data, batch->values.data, batch->values.count * sizeof(int64_t));
    return GE_OK;
}

/* A graph that needs few changes; else a place for a new one; else, of too many alike, the one longest unused. */
static ge_graph *choose(ge_launcher *self, const ge_cuda_code *code) {
    const ge_batch *batch = &self->gathered;
    ge_graph *closest = NULL, *oldest_alike = NULL, *oldest = self->graphs;
    int64_t fewest = INT64_MAX, alike = 0;
    for (ge_graph *graph = self->graphs; graph < self->graphs + GE_MAX_GRAPHS; graph++) {
        if (graph->last_use < oldest->last_use) oldest = graph;
        if (!graph->executable || !are_equal(&graph->batch.structure, &batch->structure)) continue;
        if (are_equal(&graph->batch.values, &batch->values)) return graph;
        int64_t changes = 0;
        FOR_EACH_LAUNCH(at, batch, code) changes += differs(graph, &at);
        if (changes < fewest) fewest = changes, closest = graph;
        if (!alike++ || graph->last_use < oldest_alike->last_use) oldest_alike = graph;
    }
    if (fewest <= batch->launches / 8) return closest;
    if (alike >= MOST_ALIKE) return oldest_alike;
    drop(oldest);
    return oldest;
}

static ge_status launch_as_graph(ge_launcher *self, const ge_cuda_code *code, CUstream stream, ge_error *error) {
    ge_graph *graph = choose(self, code);
    ge_status status = (graph->executable ? update : build)(graph, &self->gathered, code, error);
    if (status != GE_OK) {
        drop(graph);
        return status;
    }
    graph->last_use = ++self->clock;
    return ge_cuda_check(ge_cuda.cuGraphLaunch(graph->executable, stream), "launch the model's graph", error);
}

ge_status ge_launcher_flush(ge_launcher *self, const ge_cuda_code *code, CUstream stream, ge_error *error) {
    ge_status status = code->uses_graphs && self->gathered.launches > 1
                           ? launch_as_graph(self, code, stream, error)
                           : launch_one_by_one(&self->gathered, code, stream, error);
    ge_launcher_discard(self);
    return status;
}

void ge_launcher_discard(ge_launcher *self) {
    self->first += self->gathered.launches;
    self->gathered.launches = 0;
    self->gathered.structure.count = self->gathered.values.count = 0;
}

void ge_launcher_free(ge_launcher *self) {
    for (int i = 0; i < GE_MAX_GRAPHS; i++) drop(&self->graphs[i]);
    free_batch(&self->gathered);
}
