/* A thread's floating-point mode and flags. Generated code counts on the standard mode, whatever its caller's is:
 * round to nearest, no traps, and subnormal numbers kept. */
#pragma once

#include <stdint.h>

typedef struct {
    uint64_t control, flags;
} ge_float_mode;

#if defined(__x86_64__)

enum { GE_STANDARD_CONTROL = 0x1F80, GE_MXCSR_FLAGS = 0x3F };

static inline ge_float_mode ge_float_mode_get(void) {
    uint32_t word;
    __asm__ volatile("stmxcsr %0" : "=m"(word) : : "memory");
    return (ge_float_mode){word & ~(uint32_t)GE_MXCSR_FLAGS, word & GE_MXCSR_FLAGS};
}

static inline void ge_float_mode_set(ge_float_mode mode) {
    uint32_t word = (uint32_t)(mode.control | mode.flags);
    __asm__ volatile("ldmxcsr %0" : : "m"(word) : "memory");
}

#else

enum { GE_STANDARD_CONTROL = 0 };

static inline ge_float_mode ge_float_mode_get(void) {
    ge_float_mode mode;
    __asm__ volatile("mrs %0, fpcr\n\tmrs %1, fpsr" : "=r"(mode.control), "=r"(mode.flags) : : "memory");
    return mode;
}

static inline void ge_float_mode_set(ge_float_mode mode) {
    __asm__ volatile("msr fpcr, %0\n\tmsr fpsr, %1" : : "r"(mode.control), "r"(mode.flags) : "memory");
}

#endif

/* Returns what to restore. Setting the mode drains the pipeline, so both of these avoid it where they can. */
static inline ge_float_mode ge_float_mode_standardise(void) {
    ge_float_mode before = ge_float_mode_get();
    if (before.control != GE_STANDARD_CONTROL) ge_float_mode_set((ge_float_mode){GE_STANDARD_CONTROL, 0});
    return before;
}

static inline void ge_float_mode_restore(ge_float_mode before) {
    ge_float_mode now = ge_float_mode_get();
    if (now.control != before.control || now.flags != before.flags) ge_float_mode_set(before);
}
