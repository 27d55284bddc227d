/* A plain mutex would not do: a thread that runs the model in a loop would starve the others, a wait could not be
 * interrupted, and a child of fork could find it locked for ever. */
#include "state.h"

#include <string.h>

#include "clock.h"
#include "error.h"
#include "model.h"

typedef struct ge_waiter {
    struct ge_waiter *next;
    pthread_t thread;
    pthread_cond_t called;
} waiter;

/* Guards every model's queue, for a few instructions at a time. There is only one, so that fork can hold it. */
static pthread_mutex_t queues = PTHREAD_MUTEX_INITIALIZER;
static uint64_t forks;

static void lock_queues(void) { pthread_mutex_lock(&queues); }

static void unlock_queues(void) { pthread_mutex_unlock(&queues); }

static void count_fork(void) {
    forks++;
    unlock_queues();
}

__attribute__((constructor)) static void watch_for_fork(void) {
    pthread_atfork(lock_queues, unlock_queues, count_fork);
}

/* A child of fork has none of the threads that were running or waiting. */
static void forget_lost_threads(ge_state *state) {
    if (state->forks_seen == forks) return;
    state->forks_seen = forks;
    state->torn |= state->taken;
    state->taken = false;
    state->queue = NULL;
}

static bool is_my_turn(const ge_state *state) { return state->taken && pthread_equal(state->holder, pthread_self()); }

/* The link that points at `member`, which is NULL for the end of the queue. */
static waiter **link_to(ge_state *state, const waiter *member) {
    waiter **link = &state->queue;
    while (*link != member) link = &(*link)->next;
    return link;
}

static void pass_turn_on(ge_state *state) {
    waiter *first = state->queue;
    state->taken = first != NULL;
    if (!first) return;
    state->queue = first->next;
    state->holder = first->thread;
    pthread_cond_signal(&first->called);
}

static void sleep_until_called(waiter *self, double seconds) {
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    long nanoseconds = until.tv_nsec + (long)(seconds * 1e9);
    until = (struct timespec){until.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
    pthread_cond_timedwait(&self->called, &queues, &until);
}

static bool wants_to_stop(const ge_run_options *options) {
    if (!options->should_stop) return false;
    unlock_queues();
    bool stop = options->should_stop(options->user);
    lock_queues();
    return stop;
}

/* NOLINTBEGIN(clang-analyzer-core.StackAddressEscape): whoever gives the waiter its turn has unlinked it */
static ge_status wait_in_queue(ge_state *state, const ge_run_options *options, double deadline, ge_error *error) {
    waiter self = {NULL, pthread_self(), PTHREAD_COND_INITIALIZER};
    *link_to(state, NULL) = &self;
    bool late = false, stopped = false;
    while (!is_my_turn(state) && !stopped) {
        sleep_until_called(&self, GE_POLL_SECONDS);
        late = ge_coarse_seconds() > deadline;
        stopped = !is_my_turn(state) && (late || wants_to_stop(options));
    }
    pthread_cond_destroy(&self.called);
    if (!stopped) return GE_OK;
    if (is_my_turn(state))
        pass_turn_on(state);
    else
        *link_to(state, &self) = self.next;
    ge_fail(error, GE_INTERRUPTED, "the run was stopped");
    if (late) ge_error_append(error, " by its timeout of %g s", options->timeout_seconds);
    ge_error_append(error, " while it waited for another run to finish with the model's state");
    return GE_INTERRUPTED;
}
/* NOLINTEND(clang-analyzer-core.StackAddressEscape) */

ge_status ge_state_take_turn(ge_state *state, const ge_run_options *options, double deadline, ge_error *error) {
    ge_status status = GE_OK;
    lock_queues();
    forget_lost_threads(state);
    if (!state->taken) {
        state->taken = true;
        state->holder = pthread_self();
    } else if (is_my_turn(state)) {
        status = ge_fail(error, GE_BAD_ARGUMENT,
                         "a model with state cannot be run or reset from within its own run, as by a signal handler");
    } else {
        status = wait_in_queue(state, options, deadline, error);
    }
    unlock_queues();
    return status;
}

void ge_state_end_turn(ge_state *state) {
    lock_queues();
    pass_turn_on(state);
    unlock_queues();
}

ge_status ge_model_reset(ge_model *model, const ge_run_options *options, ge_error *error) {
    ge_state *state = &model->state;
    if (!state->words) return GE_OK;
    if (!options) options = &GE_DEFAULT_OPTIONS;
    ge_status status = ge_state_take_turn(state, options, ge_deadline(options->timeout_seconds), error);
    if (status != GE_OK) return status;
    memset(state->words, 0, (size_t)model->description.state_words * sizeof *state->words);
    state->torn = false;
    ge_state_end_turn(state);
    return GE_OK;
}
