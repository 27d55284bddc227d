/* Gathering launches, and running them as one CUDA graph.
 *
 * A graph serves all batches with the same kernels and the same edges. Where a batch has other sizes or addresses than
 * the graph's last, only those nodes are changed, so the caller's tensors are used where they lie. */
#pragma once

#include "cuda_code.h"
#include "ge_abi.h"

#define GE_MAX_GRAPHS 32

typedef struct {
    int64_t *data;
    size_t count, capacity;
} ge_words;

typedef struct {
    int64_t launches;
    ge_words structure; /* for each launch: its kernel, how many it waits for, and their numbers */
    ge_words values;    /* for each launch: its number of programs, and its arguments */
} ge_batch;

typedef struct {
    ge_batch batch;
    CUgraph graph; /* whose nodes name those of `executable` */
    CUgraphExec executable;
    CUgraphNode *nodes;
    uint64_t last_use;
} ge_graph;

/* Launches that the next one must wait for, numbered across all batches. */
typedef struct {
    int count;
    int64_t launches[GE_MAX_SEGMENTS];
} ge_frontier;

/* All zeros at first. */
typedef struct {
    ge_batch gathered;
    int64_t first; /* the number of the first gathered launch. The stream orders all earlier ones before it */
    ge_frontier frontier;
    ge_graph graphs[GE_MAX_GRAPHS];
    uint64_t clock;
} ge_launcher;

/* Adds a launch after those of the frontier, and makes it the frontier. */
ge_status ge_launcher_add(ge_launcher *, const ge_cuda_code *, int64_t kernel, int64_t programs, const int64_t *args,
                          ge_error *);
/* Puts the gathered launches on a stream. */
ge_status ge_launcher_flush(ge_launcher *, const ge_cuda_code *, CUstream, ge_error *);
void ge_launcher_discard(ge_launcher *);
void ge_launcher_free(ge_launcher *);
