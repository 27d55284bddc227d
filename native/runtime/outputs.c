#include "outputs.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "ge_abi.h"
#include "ge_runtime.h"
#include "memory.h"

enum { SMALLEST_CACHED = 64 << 10 }; /* malloc reuses smaller blocks well enough */

/* Lies just before the data. */
typedef struct {
    void *allocation;
    size_t capacity;
    ge_output_cache *cache; /* NULL for a small block */
    int64_t index;
} block;

struct ge_output_cache {
    atomic_long references; /* the model, and each large block that a caller holds */
    int64_t count;
    _Atomic(block *) spares[];
};

static block *new_block(size_t capacity) {
    char *allocation = malloc(sizeof(block) + GE_ALIGNMENT + capacity);
    if (!allocation) return NULL;
    uintptr_t data = ge_round_up((uintptr_t)allocation + sizeof(block), GE_ALIGNMENT);
    if (capacity >= 2 * GE_HUGE_PAGE) {
        uintptr_t first = ge_round_up(data, GE_HUGE_PAGE);
        madvise((void *)first, (data + capacity - first) / GE_HUGE_PAGE * GE_HUGE_PAGE, MADV_HUGEPAGE);
    }
    block *fresh = (block *)data - 1;
    *fresh = (block){.allocation = allocation, .capacity = capacity};
    return fresh;
}

static void free_block(block *unused) {
    if (unused) free(unused->allocation);
}

ge_output_cache *ge_output_cache_create(int64_t output_count) {
    ge_output_cache *cache = calloc(1, sizeof *cache + (size_t)output_count * sizeof *cache->spares);
    if (!cache) return NULL;
    atomic_init(&cache->references, 1);
    cache->count = output_count;
    return cache;
}

void ge_output_cache_release(ge_output_cache *cache) {
    if (!cache || atomic_fetch_sub(&cache->references, 1) > 1) return;
    for (int64_t i = 0; i < cache->count; i++) free_block(cache->spares[i]);
    free(cache);
}

void *ge_output_allocate(ge_output_cache *cache, int64_t index, size_t bytes) {
    if (bytes < SMALLEST_CACHED) {
        block *small = new_block(bytes);
        return small ? small + 1 : NULL;
    }
    block *large = atomic_exchange(&cache->spares[index], NULL);
    if (!large || large->capacity < bytes || large->capacity / 2 > bytes) {
        free_block(large);
        large = new_block(bytes + bytes / 8); /* room for an output that grows from call to call */
        if (!large) return NULL;
        large->cache = cache;
        large->index = index;
    }
    atomic_fetch_add(&cache->references, 1);
    return large + 1;
}

void ge_output_free(void *data) {
    if (!data) return;
    block *freed = (block *)data - 1;
    ge_output_cache *cache = freed->cache;
    free_block(cache ? atomic_exchange(&cache->spares[freed->index], freed) : freed);
    ge_output_cache_release(cache);
}
