// The linker sends this library's allocations here, and so to glibc's allocator rather than to the
// program's, which need not expect other threads, nor work in a forked child.
#include <cstddef>

extern "C" {

void* __libc_malloc(size_t bytes);
void* __libc_calloc(size_t count, size_t bytes);
void* __libc_realloc(void* memory, size_t bytes);
void __libc_free(void* memory);

void* __wrap_malloc(size_t bytes) { return __libc_malloc(bytes); }
void* __wrap_calloc(size_t count, size_t bytes) { return __libc_calloc(count, bytes); }
void* __wrap_realloc(void* memory, size_t bytes) { return __libc_realloc(memory, bytes); }
void __wrap_free(void* memory) { __libc_free(memory); }
}
