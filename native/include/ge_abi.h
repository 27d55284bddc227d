/* The contract between the runtime and generated code. Every field is 8 bytes wide.
 *
 * Fields and services are only ever appended, and each addition raises GE_ABI_VERSION, so a runtime runs code
 * made for its own version or an older one. */
#ifndef GE_ABI_H
#define GE_ABI_H

#include <stdint.h>

#define GE_ABI_VERSION 5
#define GE_ALIGNMENT 64
#define GE_MAX_REGIONS 1024
#define GE_MAX_SEGMENTS 64
#define GE_MARK_RESUME (-1)

typedef struct ge_services ge_services;

/* Runs chunks [begin, end) of one kernel. */
typedef void (*ge_kernel)(const int64_t *args, int64_t begin, int64_t end, void *scratch);

/* Dense, row-major and aligned to its element size. An optional input that the caller left out has no data, and
 * the smallest shape that its declaration allows. */
typedef struct {
    const void *data;
    const int64_t *shape;
} ge_input;

typedef struct ge_call {
    const ge_services *services;
    const uint8_t *weights; /* aligned to 4096 bytes */
    const ge_input *inputs;
    /* Zero on entry. A kernel on any thread may put 1 + the index of a fault message in place of the zero, by
     * compare-and-swap. The one that succeeds then writes up to three values. */
    int64_t fault[4];
    /* Written by the entry on success: arena, live peak and unshared bytes at this call's shapes. */
    int64_t memory[3];
    /* The words that the model keeps from call to call, or NULL if it has none. Zero after loading and after a reset.
     * A model with state runs one call at a time, and each call finds the regions as the one before left them. */
    int64_t *state;
    /* Since version 4. How many threads share a launch at most. */
    int64_t threads;
    /* The runtime's private fields follow. */
} ge_call;

/* A stretch of one stream's work. `run` returns 0 on success. */
typedef struct {
    int64_t (*run)(ge_call *, int64_t *shared);
    int64_t stream;
    uint64_t after; /* bit i: segment i, which is listed earlier, must have finished. Streams imply no order. */
} ge_segment;

/* A tensor that a host function takes or gives. */
typedef struct {
    void *data;
    int64_t dtype, rank;
    /* An operand's sizes are followed by its strides, in elements. A result is dense, and a size of it that the host
     * decides and stores is negative at first; equal negative numbers stand for the same size. */
    int64_t *shape;
    int64_t region; /* for a result with such a size: the one that the host reserves, and points `data` at. Else -1 */
} ge_host_tensor;

typedef struct ge_host_request {
    int64_t number;                      /* of the call, in the file's list */
    int64_t operand_count, result_count; /* so many `ge_host_tensor`s follow */
} ge_host_request;

/* Scratch and regions are aligned to GE_ALIGNMENT, outputs only to their element size. After a failure the entry
 * returns non-zero. */
struct ge_services {
    /* Runs chunks 0..chunks-1 and returns 0 when all are done; or, if the call is interrupted, runs none. Each thread
     * has its own scratch, whose first word, if it has one, is zero when the thread starts on this launch: so a kernel
     * can tell what it has there. */
    int64_t (*launch)(ge_call *, ge_kernel, const int64_t *args, int64_t chunks, int64_t scratch_bytes);
    /* Region 0 is the main arena; the others serve sizes that depend on data. A region is kept between calls. It
     * loses its contents when it grows, and the others stay where they are. NULL on failure. */
    void *(*reserve)(ge_call *, int64_t region, int64_t bytes);
    /* Memory for an output, whose type and rank are in the file. NULL on failure. */
    void *(*output)(ge_call *, int64_t index, const int64_t *shape);
    /* Non-zero when the call should stop. Cheap enough for every iteration of a model's loop. */
    int64_t (*interrupted)(ge_call *);
    /* Fresh random bits, from which a random operator derives its numbers. */
    uint64_t (*random_bits)(ge_call *);
    /* Runs up to GE_MAX_SEGMENTS segments of streams 0..streams-1, and returns 0 when all are done. Once one fails, no
     * other starts, `interrupted` turns non-zero, and this returns non-zero when those in progress have ended.
     * Segments may call any service, but not for the same region or output at once. Within a segment that shares the
     * pool with others, `launch` and `run_streams` stay on that segment's thread. */
    int64_t (*run_streams)(ge_call *, const ge_segment *segments, int64_t count, int64_t streams, int64_t *shared);
    /* Since version 2. NULL unless the run is traced. `what` from 0 says that the kernel of that number has ended, and
     * `what` below GE_MARK_RESUME that the symbol number -2 - what has `value`. The model's info lists both. */
    void (*mark)(ge_call *, int64_t what, int64_t value);
    /* Since version 3. Has the caller of the model run a host function, and returns 0 when its results are stored.
     * Only for the thread that called the entry, outside any segment. */
    int64_t (*call_host)(ge_call *, ge_host_request *);

    /* Since version 5, and only for a model with code for a GPU, which has neither `launch` nor `mark`. Its weights,
     * inputs, outputs and regions then lie on the GPU, aligned to 16 bytes. Work is gathered, and runs in order.
     *
     * Adds a launch of one of the file's kernels, with a word for each parameter. */
    int64_t (*enqueue)(ge_call *, int64_t kernel, int64_t programs, const int64_t *args);
    /* Runs what is gathered, waits for it, and copies up to 8 bytes to the host. Fails if a kernel has made a report.
     * With 0 bytes it waits only if one may have. */
    int64_t (*fetch)(ge_call *, void *to, const void *from, int64_t bytes);
    /* Copies within the GPU or, if `from` is NULL, fills with zeros. */
    int64_t (*copy)(ge_call *, void *to, const void *from, int64_t bytes);
    /* Memory that the next launch has to itself. NULL on failure. */
    void *(*scratch)(ge_call *, int64_t bytes);
    /* Two words in which a kernel reports a bad index, and 1 + the size of its axis. They become the values of `fault`,
     * which is as `ge_call.fault[0]`. `number` is below the file's count of reports; the lowest one that is made wins.
     */
    int64_t *(*report)(ge_call *, int64_t number, int64_t fault);
};

/* Returns 0 on success. Otherwise fault[0] is set or a service has failed. The entry, kernels and segments start in
 * the standard floating-point mode, and one that changes it puts it back. */
typedef int64_t (*ge_entry)(ge_call *);

#endif
