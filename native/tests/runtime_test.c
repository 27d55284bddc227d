/* Tests of what Python cannot reach, and of what needs a sanitizer. Writes into the current directory. */
#undef NDEBUG
#include <assert.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "checksum.h"
#include "context.h"
#include "cpu_count.h"

enum { MAX_CHUNKS = 200, ROUNDS = 300, CALLERS = 3 };

static ge_axis any_size = {0, -1, "n"};
static ge_tensor_spec vector = {.name = "x", .rank = 1, .axes = &any_size};

/* A model of one int64 vector in and one out, whose code is a function of this file. */
static ge_model model_of(ge_entry entry, int threads) {
    vector.dtype = ge_dtype_by_name("int64");
    return (ge_model){
        .description = {.input_count = 1, .output_count = 1, .inputs = &vector, .outputs = &vector},
        .entry = entry,
        .threads = threads,
        .output_cache = ge_output_cache_create(1),
    };
}

static void release(ge_model *model) {
    ge_contexts_free(model);
    ge_output_cache_release(model->output_cache);
}

static ge_status run_with(ge_model *model, int64_t size, ge_tensor *output, const ge_run_options *options,
                          ge_error *error) {
    static int64_t zeros[1 << 14];
    ge_tensor input = {.data = zeros, .dtype = vector.dtype->code, .rank = 1, .shape = {size}};
    return ge_model_run(model, &input, 1, output, 1, options, error);
}

static ge_status run(ge_model *model, int64_t size, ge_tensor *output, ge_error *error) {
    return run_with(model, size, output, NULL, error);
}

/* args: the counters, and the call if the kernel should launch again. Plain accesses let a sanitizer see any chunk
 * or scratch that two threads share. */
static void count(const int64_t *args, int64_t begin, int64_t end, void *scratch) {
    int64_t *counters = (int64_t *)args[0];
    ge_call *call = (ge_call *)args[1];
    assert(begin < end && (uintptr_t)scratch % GE_ALIGNMENT == 0);
    for (int64_t chunk = begin; chunk < end; chunk++) {
        *(volatile int64_t *)scratch = chunk;
        int64_t nested[] = {(int64_t)&counters[chunk], 0};
        if (call)
            assert(call->services->launch(call, count, nested, 1, 8 + chunk) == 0);
        else
            counters[chunk]++;
        if (chunk % 64 == 63) sched_yield(); /* lets other threads in, however few the cores */
        assert(*(volatile int64_t *)scratch == chunk);
    }
}

static int64_t count_in_rounds(ge_call *call) {
    int64_t chunks = call->inputs[0].shape[0];
    int64_t *counters = call->services->output(call, 0, &chunks);
    if (!counters) return 1;
    memset(counters, 0, (size_t)chunks * sizeof *counters);
    for (int64_t round = 0; round < 10; round++) {
        int64_t args[] = {(int64_t)counters, round == 5 ? (int64_t)call : 0};
        if (call->services->launch(call, count, args, chunks, 8 + 100 * round)) return 1;
        for (int64_t chunk = 0; chunk < chunks; chunk++) assert(counters[chunk] == round + 1);
    }
    return 0;
}

static void *keep_running(void *model) {
    for (int round = 0; round < ROUNDS; round++) {
        ge_tensor output = {0};
        ge_error error;
        int64_t chunks = round % 100 == 99 ? 9000 : round % 2 ? round % 11 : round % MAX_CHUNKS;
        assert(run(model, chunks, &output, &error) == GE_OK && output.shape[0] == chunks);
        ge_output_free(output.data);
        if (round % 50 == 0) usleep(3000); /* long enough for the workers to fall asleep */
    }
    return NULL;
}

static void test_each_chunk_runs_once(int threads) {
    ge_model model = model_of(count_in_rounds, threads), narrow = model_of(count_in_rounds, 2);
    keep_running(&model);
    pthread_t callers[CALLERS];
    for (int i = 0; i < CALLERS; i++)
        assert(pthread_create(&callers[i], NULL, keep_running, i ? &model : &narrow) == 0);
    for (int i = 0; i < CALLERS; i++) pthread_join(callers[i], NULL);
    release(&model);
    release(&narrow);
}

static void meet(const int64_t *args, int64_t begin, int64_t end, void *scratch) {
    (void)scratch;
    atomic_long *arrived = (atomic_long *)args[0];
    *arrived += end - begin;
    while (*arrived < args[1]) sched_yield();
}

/* Ends only if every chunk gets a thread of its own. */
static int64_t meet_on_all_threads(ge_call *call) {
    atomic_long arrived = 0;
    int64_t args[] = {(int64_t)&arrived, call->inputs[0].shape[0]};
    return call->services->launch(call, meet, args, args[1], 0) || !call->services->output(call, 0, &args[1]);
}

static void test_sleeping_workers_wake(int threads) {
    ge_model model = model_of(meet_on_all_threads, threads);
    for (int round = 0; round < 4; round++) {
        ge_tensor output = {0};
        ge_error error;
        assert(run(&model, threads, &output, &error) == GE_OK);
        ge_output_free(output.data);
        usleep(20000);
    }
    release(&model);
}

static void add_lengths(const int64_t *args, int64_t begin, int64_t end, void *scratch) {
    (void)scratch;
    *(atomic_long *)args[0] += end - begin;
}

static int64_t probe_services(ge_call *call) {
    const ge_services *services = call->services;
    atomic_long total = 0;
    int64_t args[] = {(int64_t)&total}, chunks = ((int64_t)1 << 40) + 12345;
    assert(services->launch(call, add_lengths, args, chunks, 0) == 0 && total == chunks);

    char *arena = services->reserve(call, 0, 100);
    arena[99] = 7;
    assert(services->reserve(call, 5, 0) != NULL);
    char *large = services->reserve(call, 5, 3 << 20);
    large[(3 << 20) - 1] = 1;
    assert((uintptr_t)arena % GE_ALIGNMENT == 0 && (uintptr_t)large % GE_HUGE_PAGE == 0);
    assert(services->reserve(call, 0, 50) == arena && arena[99] == 7);
    assert(services->output(call, 0, call->inputs[0].shape) && services->output(call, 0, call->inputs[0].shape));
    return services->reserve(call, GE_MAX_REGIONS, 1) == NULL;
}

static void test_services(void) {
    ge_model model = model_of(probe_services, 3);
    ge_tensor output = {0};
    ge_error error;
    assert(run(&model, 4, &output, &error) == GE_UNSUPPORTED && strstr(error.message, "region") && !output.data);
    release(&model);
}

static void test_buffers_from_the_caller(void) {
    ge_model model = model_of(count_in_rounds, 2);
    ge_error error;
    for (int misalignment = 0; misalignment < 2; misalignment++) {
        int64_t buffer[8] = {0}, result[5];
        char *data = (char *)(buffer + 1) + misalignment;
        ge_tensor output = {.data = data, .capacity = 4 * sizeof *buffer};
        assert(run(&model, 4, &output, &error) == GE_OK && output.data == data);
        memcpy(result, data, sizeof result);
        assert(result[3] == 10 && result[4] == 0);
        assert(run(&model, 5, &output, &error) == GE_BAD_ARGUMENT && output.data == data);
        assert(strstr(error.message, "needs 40 bytes, but its buffer holds 32"));
    }
    release(&model);
}

/* A random graph of segments. Plain accesses let a sanitizer see any order that `run_streams` does not give. */
typedef struct {
    ge_segment segments[GE_MAX_SEGMENTS];
    int64_t runs[GE_MAX_SEGMENTS];
    int64_t failing; /* a segment, or -1 */
    int depth;
} graph;

static void run_random_graph(ge_call *call, unsigned seed, int depth, bool fails);

static int64_t visit(ge_call *call, graph *graph, int index) {
    for (int earlier = 0; earlier < index; earlier++)
        if (graph->segments[index].after >> earlier & 1) assert(graph->runs[earlier] == 1 && earlier != graph->failing);
    if (index % 5 == 0) sched_yield();
    if (index % 3 == 0) {
        int64_t counters[3] = {0}, args[] = {(int64_t)counters, (int64_t)call};
        assert(call->services->launch(call, count, args, 3, 8 * index + 8) == 0 && counters[2] == 1);
    }
    if (graph->depth == 0) {
        char *region = call->services->reserve(call, index, 1 + graph->segments[index].stream * 200);
        region[0] = 1;
        if (index == 7) run_random_graph(call, (unsigned)graph->segments[index].after, 1, false);
    }
    assert(!call->services->interrupted(call) || graph->failing >= 0 || graph->depth > 0);
    graph->runs[index]++;
    return index == graph->failing;
}

/* A segment has no argument but its function, so each needs its own. */
#define EIGHT(F, high) F(high##0) F(high##1) F(high##2) F(high##3) F(high##4) F(high##5) F(high##6) F(high##7)
#define ALL_IN_OCTAL(F) \
    EIGHT(F, 00) EIGHT(F, 01) EIGHT(F, 02) EIGHT(F, 03) EIGHT(F, 04) EIGHT(F, 05) EIGHT(F, 06) EIGHT(F, 07)
#define DEFINE_VISIT(index) \
    static int64_t visit_##index(ge_call *call, int64_t *shared) { return visit(call, (graph *)shared, index); }
#define NAME_VISIT(index) visit_##index,
ALL_IN_OCTAL(DEFINE_VISIT)
static int64_t (*const VISITS[GE_MAX_SEGMENTS])(ge_call *, int64_t *) = {ALL_IN_OCTAL(NAME_VISIT)};

static void run_random_graph(ge_call *call, unsigned seed, int depth, bool fails) {
    enum { MAX_STREAMS = 10 };
    int count = seed % 4 == 0 && depth == 0 ? GE_MAX_SEGMENTS : 1 + rand_r(&seed) % 20;
    int streams = 1 + rand_r(&seed) % MAX_STREAMS;
    graph graph = {.failing = fails ? rand_r(&seed) % count : -1, .depth = depth};
    uint64_t last_on_stream[MAX_STREAMS] = {0};
    for (int index = 0; index < count; index++) {
        int stream = rand_r(&seed) % streams;
        uint64_t after = last_on_stream[stream];
        while (index && rand_r(&seed) % 2) after |= (uint64_t)1 << rand_r(&seed) % index;
        graph.segments[index] = (ge_segment){VISITS[index], stream, after};
        last_on_stream[stream] = (uint64_t)1 << index;
    }
    assert((call->services->run_streams(call, graph.segments, count, streams, (int64_t *)&graph) != 0) == fails);
    for (int index = 0; index < count; index++) assert(graph.runs[index] == 1 || (fails && graph.runs[index] == 0));
    assert(!fails || call->services->interrupted(call));
}

static bool graph_fails(int64_t seed) { return seed % 7 == 6; }

static int64_t run_graph_of_seed(ge_call *call) {
    int64_t seed = call->inputs[0].shape[0], none = 0;
    run_random_graph(call, (unsigned)seed, 0, graph_fails(seed));
    return graph_fails(seed) || !call->services->output(call, 0, &none);
}

static void *keep_running_graphs(void *model) {
    for (int seed = 0; seed < ROUNDS; seed++) {
        ge_tensor output = {0};
        ge_error error;
        assert(run(model, seed, &output, &error) == (graph_fails(seed) ? GE_FAULT : GE_OK));
        ge_output_free(output.data);
        if (seed % 50 == 0) usleep(3000);
    }
    return NULL;
}

static void on_several_threads(void *(*work)(void *), ge_model *model) {
    pthread_t callers[CALLERS];
    for (int i = 0; i < CALLERS; i++) assert(pthread_create(&callers[i], NULL, work, model) == 0);
    for (int i = 0; i < CALLERS; i++) pthread_join(callers[i], NULL);
}

static void test_segments_run_once_and_in_order(int threads) {
    ge_model model = model_of(run_graph_of_seed, threads);
    keep_running_graphs(&model);
    on_several_threads(keep_running_graphs, &model);
    release(&model);
}

typedef enum { WAITS_AT_THE_JOIN, WAITS_FOR_A_SEGMENT, FAILS } caller_part;

/* shared: whether the loop has started, and the caller's part. */
static int64_t let_a_worker_take_the_loop(ge_call *call, int64_t *shared) {
    (void)call;
    while (!atomic_load((atomic_long *)shared)) sched_yield();
    return shared[1] == FAILS;
}

static int64_t loop_for_ever(ge_call *call, int64_t *shared) {
    atomic_store((atomic_long *)shared, 1);
    while (!call->services->interrupted(call)) continue;
    return 1;
}

static int64_t never_start(ge_call *call, int64_t *shared) {
    (void)call, (void)shared;
    abort();
}

static int64_t loop_on_a_worker(ge_call *call) {
    const ge_segment segments[] = {{let_a_worker_take_the_loop, 0, 0}, {loop_for_ever, 1, 0}, {never_start, 0, 3}};
    int64_t shared[] = {0, call->inputs[0].shape[0]};
    return call->services->run_streams(call, segments, shared[1] == WAITS_AT_THE_JOIN ? 2 : 3, 2, shared);
}

static bool always(void *user) {
    (void)user;
    return true;
}

static void test_a_loop_on_a_worker_can_be_stopped(void) {
    ge_model model = model_of(loop_on_a_worker, 2);
    ge_tensor output = {0};
    ge_error error;
    const ge_run_options timeout = {.timeout_seconds = 0.01}, ctrl_c = {.should_stop = always};
    for (caller_part part = WAITS_AT_THE_JOIN; part <= WAITS_FOR_A_SEGMENT; part++) {
        assert(run_with(&model, part, &output, &timeout, &error) == GE_INTERRUPTED && strstr(error.message, "timeout"));
        assert(run_with(&model, part, &output, &ctrl_c, &error) == GE_INTERRUPTED);
    }
    assert(run(&model, FAILS, &output, &error) == GE_FAULT);
    release(&model);
}

/* Counts its calls in the state and in a region, which must agree. */
static int64_t count_calls(ge_call *call) {
    int64_t *copy = call->services->reserve(call, 3, sizeof *copy), none = 0;
    assert(call->state[0] == 0 || call->state[0] == *copy);
    sched_yield();
    *copy = ++call->state[0];
    return !call->services->output(call, 0, &none);
}

static void *keep_resetting(void *model) {
    ge_error error;
    for (int round = 0; round < ROUNDS; round++) {
        ge_tensor output = {0};
        assert((round % 3 ? run(model, 0, &output, &error) : ge_model_reset(model, NULL, &error)) == GE_OK);
        ge_output_free(output.data);
    }
    return NULL;
}

static void test_runs_with_state_take_turns(void) {
    int64_t calls = 0;
    ge_model model = model_of(count_calls, 2);
    model.state.words = &calls;
    model.description.state_words = 1;
    on_several_threads(keep_resetting, &model);
    ge_error error;
    assert(ge_model_reset(&model, NULL, &error) == GE_OK && calls == 0);
    assert(model.contexts->next == NULL);
    release(&model);
}

static void test_checksums_agree(void) {
    static uint8_t data[100000];
    for (size_t i = 0; i < sizeof data; i++) data[i] = (uint8_t)rand();
    assert(ge_crc32c_portable(0, "123456789", 9) == 0xE3069283);
    for (size_t bytes = 0; bytes < sizeof data; bytes = 3 * bytes / 2 + 1)
        assert(ge_crc32c(5, data + 1, bytes) == ge_crc32c_portable(5, data + 1, bytes));
}

static void write_file(const char *path, const char *text) {
    FILE *file = fopen(path, "w");
    assert(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static void test_cgroup_quotas(void) {
    const char *directories[] = {"fs", "fs/a", "fs/a/b", "fs/cpu"};
    for (int i = 0; i < 4; i++) mkdir(directories[i], 0700);
    write_file("fs/a/cpu.max", "250000 100000\n");
    write_file("fs/a/b/cpu.max", "max 100000\n");
    write_file("fs/cpu/cpu.cfs_quota_us", "50000\n");
    write_file("fs/cpu/cpu.cfs_period_us", "100000\n");
    write_file("groups", "0::/a/b\n");
    assert(ge_cgroup_cpus("groups", "fs") == 3);
    write_file("groups", "2:cpu,cpuacct:/docker/unseen\n");
    assert(ge_cgroup_cpus("groups", "fs") == 1);
    write_file("groups", "3:cpuset:/\n0::/\n");
    assert(ge_cgroup_cpus("groups", "fs") == INT_MAX);
}

int main(void) {
    const int thread_counts[] = {1, 2, 3, 8};
    for (int i = 0; i < 4; i++) test_each_chunk_runs_once(thread_counts[i]);
    for (int i = 0; i < 4; i++) test_segments_run_once_and_in_order(thread_counts[i]);
    test_a_loop_on_a_worker_can_be_stopped();
    test_runs_with_state_take_turns();
    test_sleeping_workers_wake(2);
    test_sleeping_workers_wake(40);
    test_services();
    test_buffers_from_the_caller();
    test_checksums_agree();
    test_cgroup_quotas();
    return 0;
}
