/* Checks for the test programs, in C and in C++. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "graph/c_abi.h"

static inline void check_at(bool holds, const char *file, int line, const char *text) {
    if (holds) return;
    fprintf(stderr, "%s:%d: %s\nthe last error: %s\n", file, line, text, GeLastError());
    abort();
}

#define CHECK(...) check_at(!!(__VA_ARGS__), __FILE__, __LINE__, #__VA_ARGS__)
#define OK(...) CHECK((__VA_ARGS__) == 0)
/* The condition says that a call has failed, and its message must have these words. */
#define REFUSED(words, ...) (GeFail(""), CHECK(__VA_ARGS__), CHECK(strstr(GeLastError(), words)))
