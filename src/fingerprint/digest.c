#include "fingerprint/digest.h"

/* Before version 4, xxhash releases the GIL in update() alone. */
static PyObject *hash_without_gil(const State *state, PyObject *view)
{
    PyObject *hasher = PyObject_CallNoArgs(state->bound.hasher_type);
    PyObject *updated =
        hasher == NULL ? NULL : PyObject_CallMethodOneArg(hasher, state->name.update, view);
    PyObject *digest =
        updated == NULL ? NULL : PyObject_CallMethodNoArgs(hasher, state->name.digest);
    Py_XDECREF(updated);
    Py_XDECREF(hasher);
    return digest;
}

int digest_of(const State *state, const void *bytes, size_t size, uint8_t digest[DIGEST_SIZE])
{
    enum { QUICKER_TO_COPY = 400 };
    PyObject *view = size < QUICKER_TO_COPY
                         ? PyBytes_FromStringAndSize(bytes, (Py_ssize_t)size)
                         : PyMemoryView_FromMemory((char *)bytes, (Py_ssize_t)size, PyBUF_READ);
    if (view == NULL) {
        return -1;
    }
    PyObject *result = size < RELEASE_GIL_SIZE ? PyObject_CallOneArg(state->bound.hash_bytes, view)
                                               : hash_without_gil(state, view);
    Py_DECREF(view);
    if (result == NULL) {
        return -1;
    }
    bool whole = PyBytes_Check(result) && PyBytes_GET_SIZE(result) == DIGEST_SIZE;
    if (whole) {
        memcpy(digest, PyBytes_AS_STRING(result), DIGEST_SIZE);
    } else {
        PyErr_SetString(PyExc_SystemError, "xxhash did not return a 128-bit digest");
    }
    Py_DECREF(result);
    return whole ? 0 : -1;
}

int short_digest_of(const State *state, const void *bytes, size_t size, uint64_t *digest)
{
    uint8_t whole[DIGEST_SIZE];
    if (digest_of(state, bytes, size, whole) < 0) {
        return -1;
    }
    memcpy(digest, whole, sizeof *digest);
    return 0;
}

int collapse(const State *state, Buffer *buffer, size_t start)
{
    uint8_t marked[1 + DIGEST_SIZE] = {'#'};
    if (digest_of(state, buffer->data + start, buffer->size - start, marked + 1) < 0) {
        return -1;
    }
    buffer->size = start;
    return buffer_add(buffer, marked, sizeof marked);
}
