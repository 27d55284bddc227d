/* Each stream is one chunk of a job for the pool. A thread claims a segment only when all that the segment needs has
 * finished, so whoever waits, waits for a segment that is running: never for a thread to arrive, and never in a cycle.
 */
#include "streams.h"

#include <stdalign.h>

#include "context.h"
#include "pool.h"

/* One cache line, so that a thread that joins fetches all of it at once. The masks have a bit for each segment. */
typedef struct {
    alignas(GE_LINE_PAIR) _Atomic uint64_t claimed;
    _Atomic uint64_t finished;
    atomic_bool failed;
    ge_call *call;
    const ge_segment *segments;
    int64_t count;
    int64_t *shared;
} fork_state;

static void run_unless_claimed(fork_state *fork, int index) {
    uint64_t bit = (uint64_t)1 << index;
    if (atomic_fetch_or(&fork->claimed, bit) & bit) return;
    ge_trace_resume(fork->call);
    if (fork->segments[index].run(fork->call, fork->shared) == 0) {
        atomic_fetch_or(&fork->finished, bit);
        return;
    }
    atomic_store(&fork->claimed, UINT64_MAX);
    atomic_store(&fork->failed, true);
    ge_context_abandon(ge_context_of(fork->call));
}

/* `wanted` and what it needs, directly or not, leaving out what is claimed. */
static uint64_t unclaimed_work(const fork_state *fork, int wanted, uint64_t claimed) {
    uint64_t work = (uint64_t)1 << wanted;
    for (int index = wanted; index >= 0; index--)
        if (work >> index & 1) work |= fork->segments[index].after & ~claimed;
    return work;
}

/* The first segment of `work` that can start, or -1. */
static int first_ready(const fork_state *fork, uint64_t work, uint64_t finished) {
    for (; work; work &= work - 1) {
        int index = __builtin_ctzll(work);
        if (!(fork->segments[index].after & ~finished)) return index;
    }
    return -1;
}

/* An endless loop on a worker ends only if the caller, while it waits, looks out for Ctrl-C. */
static void watch_for_stop(const int64_t *args) { ge_context_poll(ge_context_of(((fork_state *)args)->call)); }

static void wait_for_progress(fork_state *fork, uint64_t finished) {
    for (unsigned spin = 1; atomic_load(&fork->finished) == finished && !atomic_load(&fork->failed); spin++)
        if (ge_pool_pause(spin)) watch_for_stop((const int64_t *)fork);
}

/* Returns when this thread has run `wanted`, or another has claimed it. */
static void advance_to(fork_state *fork, int wanted) {
    for (;;) {
        uint64_t finished = atomic_load(&fork->finished), claimed = atomic_load(&fork->claimed);
        if (claimed >> wanted & 1) return;
        int ready = first_ready(fork, unclaimed_work(fork, wanted, claimed), finished);
        if (ready >= 0)
            run_unless_claimed(fork, ready);
        else
            wait_for_progress(fork, finished);
    }
}

static void follow_streams(const int64_t *args, int64_t begin, int64_t end, void *scratch) {
    (void)scratch;
    fork_state *fork = (fork_state *)args;
    for (int index = 0; index < fork->count; index++)
        if (fork->segments[index].stream >= begin && fork->segments[index].stream < end) advance_to(fork, index);
}

static int64_t run_in_order(ge_call *call, const ge_segment *segments, int64_t count, int64_t *shared) {
    for (int64_t index = 0; index < count; index++) {
        if (segments[index].run(call, shared) == 0) continue;
        ge_context_abandon(ge_context_of(call));
        return 1;
    }
    return 0;
}

int64_t ge_run_streams(ge_call *call, const ge_segment *segments, int64_t count, int64_t streams, int64_t *shared) {
    ge_context *context = ge_context_of(call);
    if (!context->in_launch && call->services->interrupted(call)) return 1;
    int threads = streams < context->model->threads ? (int)streams : context->model->threads;
    if (threads <= 1 || context->in_launch || count > GE_MAX_SEGMENTS)
        return run_in_order(call, segments, count, shared);

    fork_state fork = {.call = call, .segments = segments, .count = count, .shared = shared};
    ge_job job = {follow_streams, (const int64_t *)&fork, streams, (char *)&fork, 0};
    context->in_launch = true;
    ge_pool_run(&job, threads, watch_for_stop);
    context->in_launch = false;
    ge_trace_resume(call);
    return __builtin_popcountll(atomic_load(&fork.finished)) != count;
}
