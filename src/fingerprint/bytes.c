#include "fingerprint/bytes.h"

#include "fingerprint/atoms.h"
#include "fingerprint/data.h"

static int read_text(Data *data, PyObject *text)
{
    return data_in_place(data, text, PyUnicode_DATA(text), text_size(text));
}

/* The view keeps a bytearray from being resized while other threads read it. */
static int read_bytes(Data *data, PyObject *bytes)
{
    PyObject *view = PyMemoryView_FromObject(bytes);
    if (view == NULL) {
        return -1;
    }
    const Py_buffer *buffer = PyMemoryView_GET_BUFFER(view);
    int status = data_in_place(data, view, buffer->buf, (size_t)buffer->len);
    Py_DECREF(view);
    return status;
}

int walk_bytes(Graph *graph, PyObject *object)
{
    if (PyUnicode_Check(object)) {
        return begin(graph, TAG_TEXT, NODE_VALUE) < 0 ||
                       put_number(graph, (uint64_t)PyUnicode_KIND(object)) < 0
                   ? -1
                   : put_data(graph, read_text);
    }
    int status = PyBytes_Check(object) ? begin(graph, TAG_BYTES, NODE_VALUE)
                                       : begin(graph, TAG_BYTEARRAY, NODE_IDENTITY);
    return status < 0 ? -1 : put_data(graph, read_bytes);
}
