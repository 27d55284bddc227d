/* What this CPU can execute. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#if defined(__x86_64__)
#define GE_ARCHITECTURE "x86_64"
#elif defined(__aarch64__) && !defined(__AARCH64EB__)
#define GE_ARCHITECTURE "aarch64"
#else
#error "The runtime supports x86-64 and little-endian AArch64 only"
#endif

/* Whether both the CPU and the operating system support the feature that LLVM calls `name`. False for a name that
 * is not known here. Asking about AMX also enables it for the process. */
bool ge_cpu_has(const char *name, size_t length);
