/* The bounds-checked functions that programs for GE take from libc_sec. Each returns EOK, or else leaves the
 * destination empty. */
#ifndef GE_SECUREC_H
#define GE_SECUREC_H

#include <errno.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

#define EOK 0
typedef int errno_t;

errno_t memcpy_s(void *destination, size_t room, const void *source, size_t count);
errno_t memmove_s(void *destination, size_t room, const void *source, size_t count);
errno_t memset_s(void *destination, size_t room, int value, size_t count);
errno_t strcpy_s(char *destination, size_t room, const char *source);
errno_t strncpy_s(char *destination, size_t room, const char *source, size_t count);
errno_t strcat_s(char *destination, size_t room, const char *source);
/* These return the length, or -1. Only the first leaves a text that is too long in place, cut short. */
int snprintf_s(char *destination, size_t room, size_t count, const char *format, ...)
    __attribute__((format(printf, 4, 5)));
int sprintf_s(char *destination, size_t room, const char *format, ...) __attribute__((format(printf, 3, 4)));

#ifdef __cplusplus
}
#endif

#endif
