#include "memory.h"

#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

void *ge_map_aligned(size_t bytes, int protection) {
    bytes = ge_round_up(bytes, (size_t)getpagesize());
    char *start = mmap(NULL, bytes + GE_HUGE_PAGE, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) return NULL;
    size_t before = ge_round_up((uintptr_t)start, GE_HUGE_PAGE) - (uintptr_t)start;
    if (before) munmap(start, before);
    munmap(start + before + bytes, GE_HUGE_PAGE - before);
    return start + before;
}

void *ge_buffer_reserve(ge_buffer *buffer, size_t bytes) {
    if (buffer->data && bytes <= buffer->capacity) return buffer->data;
    if (bytes > INT64_MAX) return NULL;
    ge_buffer_free(buffer);
    size_t capacity = ge_round_up(bytes ? bytes : 1, GE_LINE_PAIR);
    if (capacity < GE_HUGE_PAGE) {
        buffer->data = aligned_alloc(GE_LINE_PAIR, capacity);
    } else {
        capacity = ge_round_up(capacity, GE_HUGE_PAGE);
        buffer->data = ge_map_aligned(capacity, PROT_READ | PROT_WRITE);
        if (buffer->data) madvise(buffer->data, capacity, MADV_HUGEPAGE);
    }
    if (buffer->data) buffer->capacity = capacity;
    return buffer->data;
}

void ge_buffer_free(ge_buffer *buffer) {
    ge_buffer old = *buffer;
    *buffer = (ge_buffer){0}; /* first, so that a child of fork never finds a freed pointer here */
    if (old.capacity < GE_HUGE_PAGE)
        free(old.data);
    else
        munmap(old.data, old.capacity);
}

void *ge_lease_take(ge_lease_list *list, size_t bytes) {
    for (ge_lease *lease = atomic_load(list); lease; lease = lease->next)
        if (!atomic_load_explicit(&lease->taken, memory_order_relaxed) && !atomic_exchange(&lease->taken, true))
            return lease;
    ge_lease *lease = calloc(1, bytes);
    if (!lease) return NULL;
    atomic_init(&lease->taken, true);
    lease->next = atomic_load(list);
    while (!atomic_compare_exchange_weak(list, &lease->next, lease)) continue;
    return lease;
}

void ge_lease_return(ge_lease *lease) { atomic_store_explicit(&lease->taken, false, memory_order_release); }
