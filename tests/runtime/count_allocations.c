/* Preloaded into a process, counts the calls by which any of its threads asks glibc for memory. */
#include <stdatomic.h>
#include <stddef.h>
#include <sys/syscall.h>
#include <unistd.h>

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t);

atomic_long allocations;

void *malloc(size_t bytes) { return allocations++, __libc_malloc(bytes); }

void *calloc(size_t count, size_t bytes) { return allocations++, __libc_calloc(count, bytes); }

void *realloc(void *old, size_t bytes) { return allocations++, __libc_realloc(old, bytes); }

void *aligned_alloc(size_t alignment, size_t bytes) { return allocations++, __libc_memalign(alignment, bytes); }

void *mmap(void *address, size_t bytes, int protection, int flags, int fd, off_t offset) {
    return allocations++, (void *)syscall(SYS_mmap, address, bytes, protection, flags, fd, offset);
}
