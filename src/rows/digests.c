#include "rows/digests.h"

#include "fingerprint/digest.h"
#include "rows/columns.h"

static int digest_each(const State *state, const Column *rows, const Py_buffer *salt,
                       const Py_buffer *positions, uint8_t *digests)
{
    Buffer buffer = {0};
    int status = buffer_add(&buffer, salt->buf, (size_t)salt->len);
    for (size_t i = 0; status == 0 && i < (size_t)positions->len / sizeof(int64_t); i++) {
        int64_t position;
        memcpy(&position, (const char *)positions->buf + (i * sizeof position), sizeof position);
        buffer.size = (size_t)salt->len;
        if (encode_value(&buffer, rows, position) < 0 ||
            digest_of(state, buffer.data, buffer.size, digests + (i * DIGEST_SIZE)) < 0) {
            status = -1;
        }
    }
    buffer_free(&buffer);
    return status;
}

static PyObject *digest_rows(PyObject *module, PyObject *args)
{
    PyObject *schema, *array, *digests = NULL;
    Py_buffer salt, positions;
    if (!PyArg_ParseTuple(args, "(OO)y*y*:digest_rows", &schema, &array, &salt, &positions)) {
        return NULL;
    }
    Column rows = {0};
    if (open_column(&rows, schema, array) == 0) {
        Py_ssize_t count = positions.len / (Py_ssize_t)sizeof(int64_t);
        digests = PyBytes_FromStringAndSize(NULL, count * DIGEST_SIZE);
    }
    if (digests != NULL && digest_each(state_of(module), &rows, &salt, &positions,
                                       (uint8_t *)PyBytes_AS_STRING(digests)) < 0) {
        Py_CLEAR(digests);
    }
    close_column(&rows);
    PyBuffer_Release(&salt);
    PyBuffer_Release(&positions);
    return digests;
}

PyMethodDef row_methods[] = {
    {"digest_rows", digest_rows, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
