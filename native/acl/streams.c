/* Streams and events. A stream has a thread only while it has work, so an idle one costs nothing. */
#include "streams.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "ge_runtime.h"
#include "gpu.h"
#include "registry.h"

typedef struct stream {
    entry entry;
    struct stream *next;
    task *first, *last; /* waiting */
    uint64_t running;   /* the number of the task in progress; 0 while the stream has no thread */
    aclError failure;
    ge_error reason;
    CUstream cuda; /* made when its work first needs the GPU... */
    int gpu;       /* ...of this number */
} stream;

static stream default_stream; /* also heads the list of all streams */
static uint64_t last_task;
static _Thread_local stream *served;

void *acl_cuda_stream(int gpu) {
    if (!served) return NULL;
    CUstream made;
    if (!served->cuda && ge_cuda.cuStreamCreate(&made, CU_STREAM_NON_BLOCKING) == CUDA_SUCCESS) {
        served->cuda = made;
        served->gpu = gpu;
    }
    return served->gpu == gpu ? served->cuda : NULL;
}

static stream *find_stream(aclrtStream handle) { return handle ? acl_resolve(handle, STREAM) : &default_stream; }

static void *work(void *argument) {
    stream *self = served = argument;
    LOCKED;
    for (task *next; (next = self->first);) {
        self->first = next->next;
        self->running = next->number;
        acl_announce_change();
        acl_unlock();
        aclError status = next->run(next);
        acl_lock();
        if (status != ACL_SUCCESS && self->failure == ACL_SUCCESS) {
            self->failure = status;
            snprintf(self->reason.message, sizeof self->reason.message, "%s", aclGetRecentErrMsg());
        }
    }
    self->running = 0;
    acl_announce_change();
    return NULL;
}

aclError acl_enqueue(aclrtStream handle, task *added) {
    stream *queue = find_stream(handle);
    if (!queue) return ACL_ERROR_INVALID_PARAM;
    added->next = NULL;
    added->number = ++last_task;
    if (!queue->running) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, work, queue) != 0)
            return acl_fail(ACL_ERROR_INTERNAL_ERROR, "cannot start a thread for the stream");
        pthread_detach(thread);
        queue->running = added->number;
    }
    *(queue->first ? &queue->last->next : &queue->first) = added;
    queue->last = added;
    return ACL_SUCCESS;
}

static bool is_behind(const stream *queue, uint64_t number) { return queue->running && queue->running <= number; }

void acl_await_queued_work(void) {
    uint64_t newest = last_task;
    for (const stream *each = &default_stream; each;) {
        if (!is_behind(each, newest)) {
            each = each->next;
            continue;
        }
        acl_await_change();
        each = &default_stream; /* the list may have changed */
    }
}

static aclError take_failure(stream *queue) {
    aclError failure = queue->failure;
    queue->failure = ACL_SUCCESS;
    return failure == ACL_SUCCESS ? failure : acl_fail(failure, "%s", queue->reason.message);
}

/* Waits for the tasks up to a number. NULL if this is no stream, or ceases to be one. */
static stream *await_stream(aclrtStream handle, uint64_t number) {
    stream *queue;
    while ((queue = find_stream(handle)) && is_behind(queue, number)) acl_await_change();
    return queue;
}

aclError aclrtCreateStream(aclrtStream *handle) {
    LOCKED;
    if (!handle) return acl_fail_null("stream");
    stream *created = *handle = acl_new_handle(STREAM, sizeof(stream));
    if (!created) return ACL_ERROR_BAD_ALLOC;
    created->next = default_stream.next;
    default_stream.next = created;
    return ACL_SUCCESS;
}

aclError aclrtDestroyStream(aclrtStream handle) {
    LOCKED;
    if (!handle) return acl_fail_null("stream");
    stream *queue = await_stream(handle, UINT64_MAX), *before = &default_stream;
    if (!queue) return ACL_ERROR_INVALID_PARAM;
    while (before->next != queue) before = before->next;
    before->next = queue->next;
    if (queue->cuda) ON_GPU(queue->gpu, error, (ge_cuda.cuStreamDestroy_v2(queue->cuda), GE_OK));
    acl_free_handle(queue);
    return ACL_SUCCESS;
}

aclError aclrtSynchronizeStream(aclrtStream handle) {
    LOCKED;
    stream *queue = await_stream(handle, last_task);
    return queue ? take_failure(queue) : ACL_ERROR_INVALID_PARAM;
}

aclError aclrtSynchronizeDevice(void) {
    LOCKED;
    acl_await_queued_work();
    for (stream *each = &default_stream; each; each = each->next)
        if (each->failure != ACL_SUCCESS) return take_failure(each);
    return ACL_SUCCESS;
}

typedef struct {
    entry entry;
    int pending; /* recordings that their streams have yet to reach */
    bool reached;
    struct timespec time;
} event;

typedef struct {
    task task;
    event *event;
} recording;

static aclError record(task *work) {
    LOCKED;
    event *mark = ((recording *)work)->event;
    clock_gettime(CLOCK_MONOTONIC, &mark->time);
    mark->reached = true;
    mark->pending--;
    free(work);
    return ACL_SUCCESS;
}

static event *await_event(aclrtEvent handle) {
    event *mark;
    while ((mark = acl_resolve(handle, EVENT)) && mark->pending) acl_await_change();
    return mark;
}

aclError aclrtCreateEvent(aclrtEvent *handle) {
    LOCKED;
    if (!handle) return acl_fail_null("event");
    return (*handle = acl_new_handle(EVENT, sizeof(event))) ? ACL_SUCCESS : ACL_ERROR_BAD_ALLOC;
}

aclError aclrtDestroyEvent(aclrtEvent handle) {
    LOCKED;
    if (!await_event(handle)) return ACL_ERROR_INVALID_PARAM;
    acl_free_handle(handle);
    return ACL_SUCCESS;
}

aclError aclrtRecordEvent(aclrtEvent handle, aclrtStream queue) {
    LOCKED;
    event *mark = acl_resolve(handle, EVENT);
    if (!mark) return ACL_ERROR_INVALID_PARAM;
    recording *work = malloc(sizeof *work);
    if (!work) return acl_fail_no_memory();
    *work = (recording){.task.run = record, .event = mark};
    aclError status = acl_enqueue(queue, &work->task);
    if (status == ACL_SUCCESS)
        mark->pending++; /* NOLINT(clang-analyzer-unix.Malloc): the stream has the work */
    else
        free(work);
    return status;
}

aclError aclrtSynchronizeEvent(aclrtEvent handle) {
    LOCKED;
    return await_event(handle) ? ACL_SUCCESS : ACL_ERROR_INVALID_PARAM;
}

aclError aclrtEventElapsedTime(float *ms, aclrtEvent start, aclrtEvent end) {
    LOCKED;
    if (!ms) return acl_fail_null("ms");
    const event *from = acl_resolve(start, EVENT), *to = acl_resolve(end, EVENT);
    if (!from || !to) return ACL_ERROR_INVALID_PARAM;
    if (!from->reached || !to->reached || from->pending || to->pending)
        return acl_fail(ACL_ERROR_INVALID_PARAM, "both events must have been recorded and synchronized");
    *ms = (float)((double)(to->time.tv_sec - from->time.tv_sec) * 1e3 +
                  (double)(to->time.tv_nsec - from->time.tv_nsec) * 1e-6);
    return ACL_SUCCESS;
}
