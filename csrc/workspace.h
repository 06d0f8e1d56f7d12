/* A bump allocator over the caller's workspace. If `start` is NULL, it only accumulates the required size in `used`. */
#ifndef MW_WORKSPACE_H
#define MW_WORKSPACE_H

#include <stddef.h>
#include <stdint.h>

typedef struct {
    char *start;
    size_t used;
} arena;

/* Each array is 64-byte aligned and followed by at least 64 bytes of padding, for full-vector stores at its end. */
static inline void *arena_alloc(arena *memory, int64_t count, size_t item_size) {
    size_t offset = memory->used;
    memory->used += ((size_t)count * item_size + 127) / 64 * 64;
    return memory->start ? memory->start + offset : NULL;
}

#define ARENA_ALLOC(memory, type, count) ((type *)arena_alloc(memory, count, sizeof(type)))

#endif
