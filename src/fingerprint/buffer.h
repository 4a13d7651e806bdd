/* A growable run of bytes, also used as an array of structs. */
#ifndef COMPILED_PICKLE_FINGERPRINT_BUFFER_H
#define COMPILED_PICKLE_FINGERPRINT_BUFFER_H

#include "state.h"

typedef struct {
    uint8_t *data;
    size_t size;
    size_t capacity;
} Buffer;

#define BUFFER_ITEMS(buffer, type) ((type *)(void *)(buffer).data)
#define BUFFER_COUNT(buffer, type) ((buffer).size / sizeof(type))

/* Every function here needs the GIL, and returns -1 with MemoryError set. */
int buffer_reserve(Buffer *buffer, size_t extra);
void buffer_free(Buffer *buffer);

/* `bytes` must not point into the buffer. */
static inline int buffer_add(Buffer *buffer, const void *bytes, size_t size)
{
    if (size == 0) {
        return 0;
    }
    if (buffer->capacity - buffer->size < size && buffer_reserve(buffer, size) < 0) {
        return -1;
    }
    memcpy(buffer->data + buffer->size, bytes, size);
    buffer->size += size;
    return 0;
}

static inline int buffer_add_byte(Buffer *buffer, int byte)
{
    uint8_t value = (uint8_t)byte;
    return buffer_add(buffer, &value, 1);
}

/* Seven bits a byte, lowest first. */
static inline int buffer_add_number(Buffer *buffer, uint64_t number)
{
    uint8_t bytes[10];
    size_t size = 0;
    for (; number >= 0x80; number >>= 7) {
        bytes[size++] = (uint8_t)(number | 0x80);
    }
    bytes[size++] = (uint8_t)number;
    return buffer_add(buffer, bytes, size);
}

#endif
