#include "fingerprint/buffer.h"

int buffer_reserve(Buffer *buffer, size_t extra)
{
    if (buffer->capacity - buffer->size >= extra) {
        return 0;
    }
    size_t capacity = Py_MAX(Py_MAX(buffer->capacity * 2, (size_t)448), buffer->size + extra);
    uint8_t *data = PyMem_Realloc(buffer->data, capacity);
    if (data == NULL) {
        PyErr_NoMemory();
        return -1;
    }
    buffer->data = data;
    buffer->capacity = capacity;
    return 0;
}

void buffer_free(Buffer *buffer)
{
    PyMem_Free(buffer->data);
    *buffer = (Buffer){NULL, 0, 0};
}
