#include "registry.h"

#include <pthread.h>
#include <search.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static void *entries; /* a tree of disjoint ranges */
static uint64_t last_serial;

static _Thread_local char message[1280];
static _Thread_local bool message_is_new;

void acl_lock(void) { pthread_mutex_lock(&lock); }
void acl_unlock(void) { pthread_mutex_unlock(&lock); }
void acl_await_change(void) { pthread_cond_wait(&changed, &lock); }
void acl_announce_change(void) { pthread_cond_broadcast(&changed); }

aclError acl_fail(aclError code, const char *format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    message_is_new = true;
    return code;
}

const char *aclGetRecentErrMsg(void) {
    bool is_new = message_is_new;
    message_is_new = false;
    return is_new ? message : NULL;
}

/* Ranges that overlap count as equal. */
static int compare(const void *first, const void *second) {
    const entry *a = first, *b = second;
    if (a->start < b->start) return b->start - a->start >= a->bytes ? -1 : 0;
    return a->start - b->start >= b->bytes;
}

bool acl_enter(entry *added, const void *start, size_t bytes, entry_kind kind) {
    *added = (entry){(uintptr_t)start, bytes, kind, .serial = ++last_serial};
    return tsearch(added, &entries, compare) != NULL;
}

void acl_remove(entry *removed) { tdelete(removed, &entries, compare); }

entry *acl_overlapping(const void *start, size_t bytes) {
    entry **found = tfind(&(entry){.start = (uintptr_t)start, .bytes = bytes}, &entries, compare);
    return found ? *found : NULL;
}

void *acl_new_handle(entry_kind kind, size_t bytes) {
    entry *object = calloc(1, bytes);
    if (object && acl_enter(object, object, bytes, kind)) return object;
    free(object);
    acl_fail_no_memory();
    return NULL;
}

void acl_free_handle(void *object) {
    if (object) acl_remove(object);
    free(object);
}

void *acl_resolve(const void *handle, entry_kind kind) {
    static const char *const NOUNS[] = {
        [CONTEXT] = "context",
        [STREAM] = "stream",
        [EVENT] = "event",
        [DATA_BUFFER] = "data buffer",
        [TENSOR_DESC] = "tensor description",
        [DATASET] = "dataset",
        [MODEL_DESC] = "model description",
    };
    entry *found = acl_overlapping(handle, 1);
    if (found && found == handle && found->kind == kind) return found;
    acl_fail(ACL_ERROR_INVALID_PARAM, "%p is no %s, or one that has been destroyed", handle, NOUNS[kind]);
    return NULL;
}

bool acl_is_alive(const void *handle, uint64_t serial) {
    const entry *found = acl_overlapping(handle, 1);
    return found && found->serial == serial;
}
