/* Memory for outputs. Each output of a model keeps the last large block that its caller freed, because fresh
 * pages can cost more to fault in than to fill. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct ge_output_cache ge_output_cache;

ge_output_cache *ge_output_cache_create(int64_t output_count);
/* The cache lives on until its last block is freed. */
void ge_output_cache_release(ge_output_cache *);

/* Aligned to GE_ALIGNMENT, and freed with ge_output_free on any thread. NULL on failure. */
void *ge_output_allocate(ge_output_cache *, int64_t index, size_t bytes);
