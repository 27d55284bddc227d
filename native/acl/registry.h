/* What the library has handed out, so that an address is looked up before it is followed; the lock that guards all
 * of the library's state; and the message of the last failure. */
#pragma once

#include <stdbool.h>

#include "acl/acl.h"

typedef enum {
    DEVICE_MEMORY,
    HOST_MEMORY,
    CONTEXT,
    STREAM,
    EVENT,
    DATA_BUFFER,
    TENSOR_DESC,
    DATASET,
    MODEL_DESC,
} entry_kind;

/* A block of memory, or the first member of a handle's object. */
typedef struct {
    uintptr_t start;
    size_t bytes;
    entry_kind kind;
    uint64_t serial; /* tells an object from a later one at the same address */
    int gpu;         /* for memory: the GPU whose driver has allocated it, or NO_GPU */
} entry;

void acl_lock(void);
void acl_unlock(void);
/* Holds the lock to the end of the enclosing block. */
#define LOCKED __attribute__((cleanup(acl_unlock_at_exit), unused)) int locked = (acl_lock(), 0)
static inline void acl_unlock_at_exit(int *unused) { (void)unused, acl_unlock(); }

/* Sets this thread's message, and returns `code`. */
__attribute__((cold, format(printf, 2, 3))) aclError acl_fail(aclError code, const char *format, ...);

/* Inline, so that a static analyser sees that they never return success. */
static inline aclError acl_fail_null(const char *argument) {
    acl_fail(ACL_ERROR_INVALID_PARAM, "%s is null", argument);
    return ACL_ERROR_INVALID_PARAM;
}

static inline aclError acl_fail_no_memory(void) {
    acl_fail(ACL_ERROR_BAD_ALLOC, "out of memory");
    return ACL_ERROR_BAD_ALLOC;
}

/* All that follows needs the lock. */

/* Sleeps, without the lock, until somebody announces a change. */
void acl_await_change(void);
void acl_announce_change(void);

bool acl_enter(entry *, const void *start, size_t bytes, entry_kind);
void acl_remove(entry *);
/* An entry that has a byte in this range, or NULL. */
entry *acl_overlapping(const void *start, size_t bytes);

/* A zeroed object that starts with its entry. NULL, with a message, on failure. */
void *acl_new_handle(entry_kind, size_t bytes);
void acl_free_handle(void *object);
/* The object of a live handle of this kind. Otherwise NULL, with a message. */
void *acl_resolve(const void *handle, entry_kind);
/* Whether a handle that once had this serial number is still that object. */
bool acl_is_alive(const void *handle, uint64_t serial);
