/* Each thread has a mailbox that holds a copy of the job and that thread's share of it: a range of steps, a step
 * being one chunk unless there are millions. The owner claims from the front of its range, and a thread that has
 * run out claims from the back of the others'.
 *
 * A thread reads a job only after it has claimed steps of it, and a job lasts until all its steps are reported
 * finished. So a late thread can never see a stale job, and nobody waits for a thread that has claimed nothing. */
#include "pool.h"

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "float_mode.h"
#include "ge_runtime.h"
#include "memory.h"

enum {
    STEP_BITS = 24,
    MAX_STEPS = (1 << STEP_BITS) - 1,
    CLAIM_DIVISOR = 4, /* a claim takes this fraction of what is left: few claims, yet an even finish */
    SPIN_NANOSECONDS = 1000000,
    WORKER_SPINS_PER_YIELD = 1024,
    WAITING_SPINS_PER_YIELD = 4096,
    WORKERS_PER_FUTEX = 32,
};

/* Packed into one atomic word. It includes the job's thread count so that a claim also proves that the claimant
 * takes part in the job. */
typedef struct {
    uint64_t begin, end, threads;
} share;

static uint64_t pack(share s) { return s.begin | s.end << STEP_BITS | s.threads << 2 * STEP_BITS; }

static share unpack(uint64_t word) {
    return (share){word & MAX_STEPS, word >> STEP_BITS & MAX_STEPS, word >> 2 * STEP_BITS};
}

typedef struct {
    alignas(GE_LINE_PAIR) _Atomic uint64_t share;
    _Atomic uint64_t job_number;
    ge_job job;
    int64_t chunks_per_step;
    uint64_t posted_number; /* as job_number, which may lag behind a share that is already claimed */
    uint64_t last_job_run;  /* by the mailbox's owner */
} mailbox;

static struct {
    alignas(GE_LINE_PAIR) atomic_bool busy; /* whoever sets it owns the next three fields */
    int workers;
    uint64_t job_number;
    uint64_t steps_awaited;
    alignas(GE_LINE_PAIR) _Atomic uint64_t steps_finished;                               /* by workers, over all jobs */
    alignas(GE_LINE_PAIR) _Atomic uint32_t sleepers[GE_MAX_THREADS / WORKERS_PER_FUTEX]; /* a bit for each worker */
    mailbox mailboxes[GE_MAX_THREADS];
} pool;

static _Thread_local int thread_index;

int ge_pool_thread_index(void) { return thread_index; }

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#else
    __asm__ volatile("isb"); /* `yield` takes no time on most cores */
#endif
}

bool ge_pool_pause(unsigned spin) {
    relax();
    if (spin % WAITING_SPINS_PER_YIELD != 0) return false;
    sched_yield();
    return true;
}

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

/* Thread `self` runs steps from `owner`'s share until none is left. Returns how many it ran. */
static uint64_t drain(int self, int owner) {
    mailbox *box = &pool.mailboxes[owner];
    uint64_t steps_run = 0, *last_job_run = &pool.mailboxes[self].last_job_run;
    for (;;) {
        uint64_t word = atomic_load_explicit(&box->share, memory_order_relaxed);
        share rest = unpack(word);
        if (rest.begin == rest.end || (uint64_t)self >= rest.threads) return steps_run;
        uint64_t steps = (rest.end - rest.begin + CLAIM_DIVISOR - 1) / CLAIM_DIVISOR;
        uint64_t first = self == owner ? rest.begin : rest.end - steps;
        if (self == owner)
            rest.begin += steps;
        else
            rest.end -= steps;
        if (!atomic_compare_exchange_weak_explicit(&box->share, &word, pack(rest), memory_order_acquire,
                                                   memory_order_relaxed))
            continue;
        const ge_job *job = &box->job;
        uint64_t begin = first * (uint64_t)box->chunks_per_step, end = (first + steps) * (uint64_t)box->chunks_per_step;
        if (end > (uint64_t)job->chunks) end = (uint64_t)job->chunks;
        char *scratch = job->scratch + (size_t)self * job->scratch_stride;
        if (*last_job_run != box->posted_number && job->scratch_stride) memset(scratch, 0, sizeof(int64_t));
        *last_job_run = box->posted_number;
        job->kernel(job->args, (int64_t)begin, (int64_t)end, scratch);
        steps_run += steps;
    }
}

static bool has_mail(int self, uint64_t last_job) {
    return atomic_load_explicit(&pool.mailboxes[self].job_number, memory_order_acquire) != last_job;
}

static bool spin_for_mail(int self, uint64_t last_job) {
    int64_t give_up = 0;
    for (;;) {
        for (int spin = 0; spin < WORKER_SPINS_PER_YIELD; spin++) {
            if (has_mail(self, last_job)) return true;
            relax();
        }
        if (!give_up)
            give_up = now() + SPIN_NANOSECONDS;
        else if (now() > give_up)
            return false;
        sched_yield();
    }
}

/* This and wake_workers both modify the same word, so either the worker sees its mail or the caller sees the bit. */
static void sleep_for_mail(int self, uint64_t last_job) {
    _Atomic uint32_t *word = &pool.sleepers[self / WORKERS_PER_FUTEX];
    uint32_t bit = 1u << self % WORKERS_PER_FUTEX;
    do {
        uint32_t expected = atomic_fetch_or(word, bit) | bit;
        if (has_mail(self, last_job)) return;
        syscall(SYS_futex, word, FUTEX_WAIT_BITSET_PRIVATE, expected, NULL, NULL, bit);
    } while (!has_mail(self, last_job));
}

static void wake_workers(int threads) {
    for (int first = 0; first < threads; first += WORKERS_PER_FUTEX) {
        _Atomic uint32_t *word = &pool.sleepers[first / WORKERS_PER_FUTEX];
        uint32_t wanted = threads - first >= WORKERS_PER_FUTEX ? UINT32_MAX : (1u << (threads - first)) - 1;
        if (atomic_fetch_and(word, ~wanted) & wanted)
            syscall(SYS_futex, word, FUTEX_WAKE_BITSET_PRIVATE, INT_MAX, NULL, NULL, wanted);
    }
}

static void *work(void *index) {
    int self = thread_index = (int)(intptr_t)index;
    mailbox *own = &pool.mailboxes[self];
    pthread_setname_np(pthread_self(), "ge-worker");
    ge_float_mode_standardise();
    for (uint64_t last_job = 0;;) {
        if (!spin_for_mail(self, last_job)) sleep_for_mail(self, last_job);
        last_job = atomic_load_explicit(&own->job_number, memory_order_acquire);
        int threads = (int)unpack(atomic_load_explicit(&own->share, memory_order_relaxed)).threads;
        for (int offset = 0; offset < threads; offset++) {
            uint64_t steps = drain(self, (self + offset) % threads);
            if (steps) atomic_fetch_add_explicit(&pool.steps_finished, steps, memory_order_release);
        }
    }
    return NULL;
}

/* A new thread may queue behind its busy creator for 10 ms before the scheduler moves it. This moves it at once,
 * and leaves it free to run anywhere. */
static void move_off_this_cpu(pthread_t thread) {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
    cpu_set_t others = allowed;
    CPU_CLR(sched_getcpu(), &others);
    if (pthread_setaffinity_np(thread, sizeof others, &others) == 0)
        pthread_setaffinity_np(thread, sizeof allowed, &allowed);
}

/* If the system refuses a thread, the others take its share. */
static void start_workers(int count) {
    sigset_t all, previous; /* signals belong to the application's threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    while (pool.workers < count) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, work, (void *)(intptr_t)++pool.workers) != 0) continue;
        move_off_this_cpu(thread);
        pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

/* A child of fork has no workers, and none of the threads that may have been using the pool. */
static void reset_after_fork(void) { memset(&pool, 0, sizeof pool); }

__attribute__((constructor)) static void watch_for_fork(void) { pthread_atfork(NULL, NULL, reset_after_fork); }

/* Returns the number of steps. */
static uint64_t post(const ge_job *job, int threads) {
    int64_t chunks_per_step = (job->chunks - 1) / MAX_STEPS + 1;
    uint64_t steps = (uint64_t)((job->chunks - 1) / chunks_per_step + 1), count = (uint64_t)threads;
    pool.job_number++;
    for (uint64_t i = 0; i < count; i++) {
        mailbox *box = &pool.mailboxes[i];
        box->job = *job;
        box->chunks_per_step = chunks_per_step;
        box->posted_number = pool.job_number;
        /* Rounding up gives an odd step to the caller, which starts first. */
        share own = {(steps * i + count - 1) / count, (steps * (i + 1) + count - 1) / count, count};
        atomic_store_explicit(&box->share, pack(own), memory_order_release);
        atomic_store_explicit(&box->job_number, pool.job_number, memory_order_release);
    }
    return steps;
}

void ge_job_run_alone(const ge_job *job) {
    if (job->scratch_stride) memset(job->scratch, 0, sizeof(int64_t));
    job->kernel(job->args, 0, job->chunks, job->scratch);
}

void ge_pool_run(const ge_job *job, int threads, void (*while_waiting)(const int64_t *args)) {
    if (atomic_exchange_explicit(&pool.busy, true, memory_order_acquire)) {
        ge_job_run_alone(job);
        return;
    }
    if (pool.workers < threads - 1) start_workers(threads - 1);
    uint64_t steps_left = post(job, threads);
    wake_workers(threads);
    for (int owner = 0; owner < threads; owner++) steps_left -= drain(0, owner);
    pool.steps_awaited += steps_left;
    for (unsigned spin = 1; atomic_load_explicit(&pool.steps_finished, memory_order_acquire) != pool.steps_awaited;
         spin++)
        if (ge_pool_pause(spin) && while_waiting) while_waiting(job->args);
    atomic_store_explicit(&pool.busy, false, memory_order_release);
}
