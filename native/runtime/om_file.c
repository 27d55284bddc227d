#include "om_file.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "checksum.h"
#include "error.h"
#include "memory.h"

/* Newer than some C libraries' headers. An older kernel refuses them, which does no harm. */
#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#endif
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

#define MAGIC "\x89GEOM\r\n\x1a"
enum { TABLE_ALIGNMENT = 8, BLOCK_ALIGNMENT = 4096, READ_BUFFER_BYTES = 192 << 10, MAX_SECTIONS = 1024 };

typedef struct {
    char magic[8];
    uint32_t format_version;
    uint32_t section_count;
    uint64_t file_bytes;
    uint32_t body_checksum;   /* of everything after the header */
    uint32_t header_checksum; /* of the fields above */
} file_header;

_Static_assert(sizeof(file_header) == 32 && sizeof(ge_section) == 24, "these are laid out as in the file");

ge_status ge_fail_damaged(ge_error *error, const char *label, const char *what) {
    return ge_fail(error, GE_BAD_FILE, "%s is damaged: %s. Copy or compile it again", label, what);
}

static ge_status fail_to_read(ge_error *error, const char *label) {
    return ge_fail(error, GE_BAD_FILE, "cannot read %s: %s", label, strerror(errno));
}

static ssize_t read_at(int fd, void *buffer, size_t bytes, size_t offset) {
    return TEMP_FAILURE_RETRY(pread(fd, buffer, bytes, (off_t)offset));
}

static bool starts_with(const file_header *header, const char *prefix) {
    return memcmp(header, prefix, strlen(prefix)) == 0;
}

static ge_status check_header(const file_header *header, size_t bytes, const char *label, ge_error *error) {
    if (bytes == 0) return ge_fail(error, GE_BAD_FILE, "%s is empty. Copy or compile it again", label);
    if (starts_with(header, "IMOD"))
        return ge_fail(error, GE_UNSUPPORTED,
                       "%s was compiled for an Ascend device. Compile its source model with `ge compile`", label);
    if (starts_with(header, "\x89GEOB"))
        return ge_fail(error, GE_UNSUPPORTED, "%s is a bundle of models. Load it with acl's bundle_load_from_file",
                       label);
    if (starts_with(header, "version https://git-lfs"))
        return ge_fail(error, GE_BAD_FILE, "%s is a git-LFS pointer, not the model. Fetch it with `git lfs pull`",
                       label);
    if (memcmp(header->magic, MAGIC, bytes < sizeof header->magic ? bytes : sizeof header->magic) != 0)
        return ge_fail(error, GE_BAD_FILE, "%s is not an .om file. `ge compile` makes one from a source model", label);
    if (bytes < sizeof *header)
        return ge_fail(error, GE_BAD_FILE, "%s is cut short, within its header. Copy or compile it again", label);
    if (ge_crc32c(0, header, offsetof(file_header, header_checksum)) != header->header_checksum)
        return ge_fail_damaged(error, label, "its header does not match its checksum");
    if (header->format_version != GE_FORMAT_VERSION)
        return ge_fail(error, GE_UNSUPPORTED,
                       "%s has format version %" PRIu32
                       ", but this runtime reads version %d. "
                       "Upgrade graph-engine, or compile the model again",
                       label, header->format_version, GE_FORMAT_VERSION);
    if (bytes < header->file_bytes)
        return ge_fail(error, GE_BAD_FILE,
                       "%s is cut short: it has %zu of its %" PRIu64 " bytes. Copy or compile it again", label, bytes,
                       header->file_bytes);
    if (bytes > header->file_bytes) return ge_fail_damaged(error, label, "it has extra bytes at its end");
    if (header->section_count > (bytes - sizeof *header) / sizeof(ge_section))
        return ge_fail_damaged(error, label, "its section table is longer than the file");
    if (header->section_count > MAX_SECTIONS) return ge_fail_damaged(error, label, "it has too many sections");
    return GE_OK;
}

/* File offsets and addresses agree modulo a huge page, so the kernel can map huge pages of its cache as they are. */
static bool map_whole_file(ge_file *file, int fd, size_t bytes) {
    file->data = ge_map_aligned(bytes, PROT_NONE);
    file->bytes = bytes;
    return file->data && mmap(file->data, bytes, PROT_READ, MAP_PRIVATE | MAP_FIXED, fd, 0) != MAP_FAILED;
}

/* Streaming weights through small pages costs TLB misses. A fault on an advised mapping reads a cold file into huge
 * pages, which read() does not, so this comes before the checksum. Collapsing serves files that are held in memory.
 * Each page is unmapped again, so that only the weights that a model uses count as resident. */
static void cache_in_huge_pages(const ge_file *file) {
    size_t end = file->bytes / GE_HUGE_PAGE * GE_HUGE_PAGE;
    if (end <= GE_HUGE_PAGE || madvise(file->data + GE_HUGE_PAGE, end - GE_HUGE_PAGE, MADV_HUGEPAGE) != 0) return;
    for (size_t offset = GE_HUGE_PAGE; offset < end; offset += GE_HUGE_PAGE) {
        madvise(file->data + offset, 1, MADV_POPULATE_READ);
        madvise(file->data + offset, GE_HUGE_PAGE, MADV_COLLAPSE);
        madvise(file->data + offset, GE_HUGE_PAGE, MADV_DONTNEED);
    }
}

/* Reads the file rather than its mapping, where a failing disk would be a signal and not an error. */
static ge_status sum_body(int fd, uint32_t *checksum, const char *label, ge_error *error) {
    void *buffer = malloc(READ_BUFFER_BYTES);
    if (!buffer) return ge_fail(error, GE_NO_MEMORY, "out of memory while reading %s", label);
    ssize_t got;
    for (size_t at = sizeof(file_header); (got = read_at(fd, buffer, READ_BUFFER_BYTES, at)) > 0; at += (size_t)got)
        *checksum = ge_crc32c(*checksum, buffer, (size_t)got);
    ge_status status = got < 0 ? fail_to_read(error, label) : GE_OK;
    free(buffer);
    return status;
}

static bool is_well_placed(const ge_section *section, size_t file_bytes) {
    bool is_block = section->kind == GE_SECTION_CODE || section->kind == GE_SECTION_WEIGHTS;
    return section->offset <= file_bytes && section->bytes <= file_bytes - section->offset &&
           section->offset % (is_block ? BLOCK_ALIGNMENT : TABLE_ALIGNMENT) == 0;
}

static ge_status check_body(ge_file *file, const file_header *header, uint32_t checksum, const char *label,
                            ge_error *error) {
    if (checksum != header->body_checksum)
        return ge_fail_damaged(error, label, "its contents do not match their checksum");
    file->sections = (const ge_section *)(file->data + sizeof *header);
    file->section_count = header->section_count;
    for (uint32_t i = 0; i < file->section_count; i++)
        if (!is_well_placed(&file->sections[i], file->bytes))
            return ge_fail_damaged(error, label, "a section is misaligned or lies outside the file");
    return GE_OK;
}

ge_status ge_file_open(ge_file *file, int fd, const char *label, ge_error *error) {
    *file = (ge_file){0};
    struct stat facts;
    if (fstat(fd, &facts) != 0) return fail_to_read(error, label);
    if (!S_ISREG(facts.st_mode))
        return ge_fail(error, GE_BAD_FILE, "%s is a %s, not an .om file", label,
                       S_ISDIR(facts.st_mode) ? "directory" : "pipe or a device");
    size_t bytes = (size_t)facts.st_size;
    file_header header = {0};
    if (read_at(fd, &header, sizeof header, 0) < 0) return fail_to_read(error, label);
    ge_status status = check_header(&header, bytes, label, error);
    if (status != GE_OK) return status;

    if (!map_whole_file(file, fd, bytes))
        return ge_fail(error, GE_NO_MEMORY, "cannot map %s into memory: %s", label, strerror(errno));
    cache_in_huge_pages(file);
    uint32_t checksum = 0;
    status = sum_body(fd, &checksum, label, error);
    return status == GE_OK ? check_body(file, &header, checksum, label, error) : status;
}

ge_status ge_file_copy(ge_file *file, const void *data, size_t bytes, const char *label, ge_error *error) {
    *file = (ge_file){0};
    file_header header = {0};
    if (bytes) memcpy(&header, data, bytes < sizeof header ? bytes : sizeof header);
    ge_status status = check_header(&header, bytes, label, error);
    if (status != GE_OK) return status;

    file->data = ge_map_aligned(bytes, PROT_READ | PROT_WRITE);
    file->bytes = bytes;
    if (!file->data) return ge_fail(error, GE_NO_MEMORY, "cannot hold %s in memory: %s", label, strerror(errno));
    if (bytes > GE_HUGE_PAGE) madvise(file->data, bytes, MADV_HUGEPAGE);
    memcpy(file->data, data, bytes);
    mprotect(file->data, bytes, PROT_READ);
    return check_body(file, &header, ge_crc32c(0, file->data + sizeof header, bytes - sizeof header), label, error);
}

void ge_file_close(ge_file *file) {
    if (file->data) munmap(file->data, file->bytes);
    if (file->code_copy) munmap(file->code_copy, file->code_copy_bytes);
}

const ge_section *ge_file_find(const ge_file *file, ge_section_kind kind, uint32_t variant) {
    const ge_section *shared = NULL;
    for (const ge_section *section = file->sections; section < file->sections + file->section_count; section++) {
        if (section->kind != kind) continue;
        if (section->variant == variant) return section;
        if (section->variant == GE_SHARED_VARIANT) shared = section;
    }
    return shared;
}

const uint8_t *ge_file_map_code(ge_file *file, const ge_section *section) {
    uint8_t *code = file->data + section->offset;
    size_t into_page = section->offset % (size_t)getpagesize(); /* pages may be larger than the file's alignment */
    if (mprotect(code - into_page, into_page + section->bytes, PROT_READ | PROT_EXEC) == 0) return code;

    /* The file is on a noexec mount. */
    char *copy = mmap(NULL, section->bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (copy == MAP_FAILED) return NULL;
    file->code_copy = copy;
    file->code_copy_bytes = section->bytes;
    memcpy(copy, code, section->bytes);
    __builtin___clear_cache(copy, copy + section->bytes);
    return mprotect(copy, section->bytes, PROT_READ | PROT_EXEC) == 0 ? (const uint8_t *)copy : NULL;
}
