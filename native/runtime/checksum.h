/* CRC-32C. Pass 0 to start, or an earlier result to continue it. */
#pragma once

#include <stddef.h>
#include <stdint.h>

uint32_t ge_crc32c(uint32_t crc, const void *data, size_t bytes);
/* What ge_crc32c falls back on where the CPU has no instruction for it. */
uint32_t ge_crc32c_portable(uint32_t crc, const void *data, size_t bytes);
