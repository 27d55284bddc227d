/* Memory that is kept between calls. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#define GE_HUGE_PAGE ((size_t)2 << 20)
#define GE_LINE_PAIR 128 /* CPUs fetch cache lines in pairs, so this spacing keeps threads' data apart */

static inline size_t ge_round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

/* Anonymous pages at an address aligned to a huge page, to be released with munmap. NULL on failure. */
void *ge_map_aligned(size_t bytes, int protection);

/* Aligned to GE_LINE_PAIR, and on huge pages when large. All zeros is an empty buffer. */
typedef struct {
    void *data;
    size_t capacity;
} ge_buffer;

/* Grows the buffer if need be, dropping its contents. NULL on failure. */
void *ge_buffer_reserve(ge_buffer *, size_t bytes);
void ge_buffer_free(ge_buffer *);

/* The first member of an object that threads borrow from a list. The list only grows, so it needs no lock. */
typedef struct ge_lease {
    struct ge_lease *next;
    atomic_bool taken;
} ge_lease;

typedef _Atomic(ge_lease *) ge_lease_list;

/* Takes a free object, or adds a zeroed one of `bytes` bytes from calloc. NULL on failure. */
void *ge_lease_take(ge_lease_list *, size_t bytes);
void ge_lease_return(ge_lease *);
