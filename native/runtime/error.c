#include "error.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

ge_status ge_fail(ge_error *error, ge_status status, const char *format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(error->message, sizeof error->message, format, values);
    va_end(values);
    return status;
}

void ge_error_append(ge_error *error, const char *format, ...) {
    size_t used = strlen(error->message);
    va_list values;
    va_start(values, format);
    vsnprintf(error->message + used, sizeof error->message - used, format, values);
    va_end(values);
}

void ge_error_append_shape(ge_error *error, const int64_t *shape, int64_t rank) {
    ge_error_append(error, "[");
    for (int64_t axis = 0; axis < rank; axis++) ge_error_append(error, "%s%" PRId64, axis ? ", " : "", shape[axis]);
    ge_error_append(error, "]");
}

void ge_error_append_template(ge_error *error, const char *text, const int64_t values[3]) {
    while (*text) {
        if (text[0] == '{' && text[1] >= '0' && text[1] <= '2' && text[2] == '}') {
            ge_error_append(error, "%" PRId64, values[text[1] - '0']);
            text += 3;
        } else {
            ge_error_append(error, "%c", *text);
            bool doubled_brace = (text[0] == '{' || text[0] == '}') && text[1] == text[0];
            text += doubled_brace ? 2 : 1;
        }
    }
}
