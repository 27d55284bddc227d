/* Loads and runs .om files. Any number of threads may run one model at once; those that run a model with
 * state take turns, in the order in which they arrive. */
#ifndef GE_RUNTIME_H
#define GE_RUNTIME_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define GE_MAX_RANK 32
#define GE_MAX_THREADS 512
#define GE_MAX_GEARS 128

typedef enum {
    GE_OK = 0,
    GE_BAD_FILE,
    GE_UNSUPPORTED, /* a sound file that this machine or this version cannot run */
    GE_BAD_ARGUMENT,
    GE_FAULT, /* a check in the model's own code failed */
    GE_NO_MEMORY,
    GE_INTERRUPTED,
} ge_status;

/* Filled in by a function that returns anything but GE_OK. */
typedef struct {
    char message[1024];
} ge_error;

typedef struct {
    int64_t code;     /* GE's DataType number */
    const char *name; /* as NumPy spells it */
    int64_t size;
} ge_dtype;

/* NULL for a type that the runtime does not know. */
const ge_dtype *ge_dtype_by_code(int64_t code);
const ge_dtype *ge_dtype_by_name(const char *name);

typedef struct {
    int64_t lowest, highest; /* inclusive; highest is -1 where there is no bound */
    const char *expression;  /* empty for a static size */
} ge_axis;

typedef struct {
    const char *name;
    const ge_dtype *dtype;
    bool optional;
    int64_t rank;
    ge_axis *axes;
    int64_t format;      /* GE's Format number, which only describes the tensor; ND unless the file says otherwise */
    int64_t gear_column; /* where its sizes start in a row of `ge_gears.table` */
} ge_tensor_spec;

/* The shapes for which a model with gears has code. Each has a row of the table: its label, and then the sizes of
 * every input and output, with -1 for one that depends on data. */
typedef struct {
    int64_t count;       /* 0 for a model without gears */
    int64_t label_words; /* 1 for a batch size, 2 for a height and a width, 0 for any other gears */
    int64_t row_words;
    const int64_t *table;
} ge_gears;

/* What a model declares. All of it lives as long as the model. */
typedef struct {
    int64_t input_count, output_count;
    ge_tensor_spec *inputs, *outputs;
    const char *architecture;
    const char *features; /* separated by commas */
    const char *info;     /* JSON, which the runtime does not read */
    int64_t weight_bytes;
    int64_t state_words; /* 0 for a model that keeps nothing from run to run */
    const uint8_t *file;
    size_t file_bytes;
    ge_gears gears;
    const char *host_operators; /* the names of those that run in Python; NULL if the model has none */
    int64_t cuda_capability;    /* 90 for a model that runs on a GPU of sm_90; 0 for one that runs on the CPU */
} ge_description;

/* An input is dense, row-major and aligned to its element size; `data` is NULL to leave out an optional one.
 *
 * For an output, set `data` to a buffer of `capacity` bytes, or to NULL to receive memory that you release with
 * ge_output_free. The run fills in the other fields. A buffer is written in place unless it overlaps an input or is
 * not aligned to its element size, which costs a copy. Buffers must not overlap each other. */
typedef struct {
    void *data;
    int64_t capacity;
    int64_t dtype;
    int64_t rank;
    int64_t shape[GE_MAX_RANK];
} ge_tensor;

struct ge_call;
struct ge_host_request;

/* For a model that runs on a GPU, and a caller whose tensors lie there. Without one, they are copied there and back. */
typedef struct {
    int gpu;
    void *stream;       /* the CUstream on which the run takes its place */
    bool waits;         /* return only when the work is done. Otherwise the run waits only where it must */
    const bool *on_gpu; /* for each input, and then for each output */
    /* Gives the memory for an output on the GPU that came without a buffer. That stays the caller's to free. */
    bool (*allocate)(void *user, int64_t index, const int64_t *shape, int64_t bytes, void **data);
    void *user;
} ge_placement;

/* An address on a GPU for a tensor without elements, since NULL stands for no tensor. */
#define GE_NO_ELEMENTS ((void *)256)

/* The first three are ways to stop a run, between two kernels or two turns of a loop, or while it waits for the
 * model's state. */
typedef struct {
    double timeout_seconds;          /* 0: none */
    bool (*should_stop)(void *user); /* if set, asked about 20 times a second, on the calling thread */
    void *user;
    bool exact_output_shapes; /* an output that comes with a buffer also comes with the rank and shape it must have */
    /* Runs a host operator (see ge_abi.h), and says whether it succeeded. Only Python's binding has one. */
    bool (*call_host)(void *user, struct ge_call *, struct ge_host_request *);
    const ge_placement *placement;
} ge_run_options;

typedef struct ge_model ge_model;

/* Checks every byte of the file and maps it. A model for another machine opens too, so that it can be inspected.
 * `threads` is 0 for as many as affinity and the cgroup allow. */
ge_status ge_model_open(const char *path, int threads, ge_model **model, ge_error *error);
/* The same for an open file, which the caller may then close. `label` names it in messages. */
ge_status ge_model_open_fd(int fd, const char *label, int threads, ge_model **model, ge_error *error);
/* The same for a file's bytes, which it copies. */
ge_status ge_model_open_bytes(const void *data, size_t bytes, const char *label, int threads, ge_model **model,
                              ge_error *error);
/* No run may be in flight. Outputs stay valid. */
void ge_model_close(ge_model *model);

const ge_description *ge_model_description(const ge_model *model);
int ge_model_threads(const ge_model *model);
ge_status ge_model_check_runnable(const ge_model *model, ge_error *error);
/* Checks that a GPU can run the model or, if `*gpu` is negative, tells the one that the model would choose. */
ge_status ge_model_choose_gpu(const ge_model *model, int *gpu, ge_error *error);
/* Refuses a model with host operators, which only Python can run. */
ge_status ge_model_check_self_contained(const ge_model *model, ge_error *error);
/* Arena, live peak and unshared bytes of the last successful run; false before the first. */
bool ge_model_last_memory(const ge_model *model, int64_t memory[3]);

/* `options` may be NULL. After a failure there is nothing to free, and the model stays usable. The thread's
 * floating-point mode and flags neither affect the run nor are changed by it. */
ge_status ge_model_run(ge_model *model, const ge_tensor *inputs, int64_t input_count, ge_tensor *outputs,
                       int64_t output_count, const ge_run_options *options, ge_error *error);
void ge_output_free(void *data);
/* Waits for its turn, and returns the model's state to what it was after loading. Does nothing if there is none. */
ge_status ge_model_reset(ge_model *model, const ge_run_options *options, ge_error *error);

/* `what` is as for the service `mark`, or -1 where a thread takes up the model's code. `value` is a symbol's, or else
 * the time as ge_ticks tells it. */
typedef struct {
    int64_t what, value;
} ge_trace_event;

/* Traces the runs of this model that the calling thread starts, until it calls this again, with NULL to stop. `events`
 * has a zeroed row of `capacity` events for each of the model's threads. The value of a row's first event counts the
 * others, even those that found no room. */
void ge_model_trace(const ge_model *model, ge_trace_event *events, int64_t capacity);
/* The processor's counter of time, which runs at a steady rate. */
int64_t ge_ticks(void);

#ifdef __cplusplus
}
#endif

#endif
