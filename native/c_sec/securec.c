#include "securec.h"

#include <stdint.h>

errno_t memmove_s(void *destination, size_t room, const void *source, size_t count) {
    if (!destination) return EINVAL;
    if (room == 0 || room > PTRDIFF_MAX) return ERANGE;
    if (!source || count > room) {
        memset(destination, 0, room);
        return source ? ERANGE : EINVAL;
    }
    memmove(destination, source, count);
    return EOK;
}

errno_t memcpy_s(void *destination, size_t room, const void *source, size_t count) {
    return memmove_s(destination, room, source, count);
}

errno_t memset_s(void *destination, size_t room, int value, size_t count) {
    if (!destination) return EINVAL;
    if (room == 0 || room > PTRDIFF_MAX) return ERANGE;
    memset(destination, value, count < room ? count : room);
    return count <= room ? EOK : ERANGE;
}

errno_t strncpy_s(char *destination, size_t room, const char *source, size_t count) {
    if (!destination) return EINVAL;
    if (room == 0 || room > PTRDIFF_MAX) return ERANGE;
    size_t length = source ? strnlen(source, count < room ? count : room) : room;
    if (length == room) {
        destination[0] = '\0';
        return source ? ERANGE : EINVAL;
    }
    memmove(destination, source, length);
    destination[length] = '\0';
    return EOK;
}

errno_t strcpy_s(char *destination, size_t room, const char *source) {
    return strncpy_s(destination, room, source, room);
}

errno_t strcat_s(char *destination, size_t room, const char *source) {
    if (!destination) return EINVAL;
    if (room == 0 || room > PTRDIFF_MAX) return ERANGE;
    size_t used = strnlen(destination, room);
    errno_t status = strcpy_s(destination + used, room - used, source);
    if (status != EOK) destination[0] = '\0';
    return status;
}

int snprintf_s(char *destination, size_t room, size_t count, const char *format, ...) {
    if (!destination || room == 0 || !format) return -1;
    if (count < room) room = count + 1;
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(destination, room, format, arguments);
    va_end(arguments);
    return length >= 0 && (size_t)length < room ? length : -1;
}

int sprintf_s(char *destination, size_t room, const char *format, ...) {
    if (!destination || room == 0 || !format) return -1;
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(destination, room, format, arguments);
    va_end(arguments);
    if (length >= 0 && (size_t)length < room) return length;
    destination[0] = '\0';
    return -1;
}
