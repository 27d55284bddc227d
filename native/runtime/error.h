/* Building error messages. A message that is too long is cut. */
#pragma once

#include "ge_runtime.h"

/* Starts a message and returns `status`. */
__attribute__((cold, format(printf, 3, 4))) ge_status ge_fail(ge_error *, ge_status status, const char *format, ...);
__attribute__((cold, format(printf, 2, 3))) void ge_error_append(ge_error *, const char *format, ...);
void ge_error_append_shape(ge_error *, const int64_t *shape, int64_t rank);
/* Appends `text` with {0}, {1} and {2} replaced by `values`, and {{ and }} by single braces. */
void ge_error_append_template(ge_error *, const char *text, const int64_t values[3]);
