/* The container level of an .om file: header, checksums, sections and the mapping. See docs/om-format.md. */
#pragma once

#include "ge_runtime.h"

#define GE_FORMAT_VERSION 1
#define GE_SHARED_VARIANT 0

typedef enum {
    GE_SECTION_SIGNATURE = 1,
    GE_SECTION_TARGET = 2,
    GE_SECTION_FAULTS = 3,
    GE_SECTION_INFO = 4,
    GE_SECTION_CODE = 5,
    GE_SECTION_WEIGHTS = 6,
    GE_SECTION_STATE = 7,
    GE_SECTION_GEARS = 8,
    GE_SECTION_FORMATS = 9,
    GE_SECTION_HOST = 10,
    GE_SECTION_CUDA = 11,
} ge_section_kind;

typedef struct {
    uint32_t kind, variant;
    uint64_t offset, bytes;
} ge_section;

typedef struct {
    uint8_t *data; /* the whole file, read-only */
    size_t bytes;
    const ge_section *sections; /* each lies within the file, and is aligned as its kind requires */
    uint32_t section_count;
    void *code_copy;
    size_t code_copy_bytes;
} ge_file;

/* Checks and maps the file. Call ge_file_close whether or not this succeeds. */
ge_status ge_file_open(ge_file *, int fd, const char *label, ge_error *);
/* The same for a copy of a file's bytes. */
ge_status ge_file_copy(ge_file *, const void *data, size_t bytes, const char *label, ge_error *);
void ge_file_close(ge_file *);

/* The variant's own section of that kind, or else the shared one, or else NULL. */
const ge_section *ge_file_find(const ge_file *, ge_section_kind, uint32_t variant);
/* Makes one section executable and returns its address, or NULL if the system forbids it. */
const uint8_t *ge_file_map_code(ge_file *, const ge_section *);

ge_status ge_fail_damaged(ge_error *, const char *label, const char *what);
