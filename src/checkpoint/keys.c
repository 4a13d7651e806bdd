#include "checkpoint/keys.h"

/* Whether the segment key[start:end] is one that a wrapper added. `wrappers` is None when there
 * is no model to ask, else the set of the dotted paths, as they stand in the key, of its
 * wrappers' originals. A real child of the same name is not in it. */
static int is_wrapper_segment(const State *state, PyObject *key, Py_ssize_t start, Py_ssize_t end,
                              PyObject *wrappers)
{
    PyObject *segment = state->bound.key_segment;
    if (end - start != PyUnicode_GetLength(segment)) {
        return 0;
    }
    int status = (int)PyUnicode_Tailmatch(key, segment, start, end, -1);
    if (status <= 0 || wrappers == Py_None) {
        return status;
    }
    PyObject *path = PyUnicode_Substring(key, 0, end);
    status = path == NULL ? -1 : PySequence_Contains(wrappers, path);
    Py_XDECREF(path);
    return status;
}

static int append_segment(PyObject *segments, PyObject *key, Py_ssize_t start, Py_ssize_t end)
{
    PyObject *segment = PyUnicode_Substring(key, start, end);
    int status = segment == NULL ? -1 : PyList_Append(segments, segment);
    Py_XDECREF(segment);
    return status;
}

static PyObject *plain_key(PyObject *module, PyObject *args, PyObject *kwargs)
{
    static char *keywords[] = {"key", "wrappers", "of_module", NULL};
    const State *state = state_of(module);
    PyObject *key, *wrappers = Py_None;
    int of_module = 0;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "U|O$p:plain_key", keywords, &key, &wrappers,
                                     &of_module)) {
        return NULL;
    }
    int mentioned = PyUnicode_Contains(key, state->bound.key_segment);
    if (mentioned <= 0) {
        return mentioned < 0 ? NULL : Py_NewRef(key);
    }
    Py_ssize_t length = PyUnicode_GET_LENGTH(key);
    PyObject *segments = PyList_New(0);
    int status = segments == NULL ? -1 : 0;
    for (Py_ssize_t start = 0, end = 0; status == 0 && start <= length; start = end + 1) {
        end = PyUnicode_FindChar(key, '.', start, length, 1);
        end = end < 0 ? length : end;
        /* The last segment of a tensor's key is the tensor's own name. */
        int added =
            end < length || of_module ? is_wrapper_segment(state, key, start, end, wrappers) : 0;
        status = added == 0 ? append_segment(segments, key, start, end) : Py_MIN(added, 0);
    }
    PyObject *dot = status < 0 ? NULL : PyUnicode_FromOrdinal('.');
    PyObject *plain = dot == NULL ? NULL : PyUnicode_Join(dot, segments);
    Py_XDECREF(dot);
    Py_XDECREF(segments);
    return plain;
}

PyMethodDef key_methods[] = {
    {"plain_key", (PyCFunction)(void (*)(void))plain_key, METH_VARARGS | METH_KEYWORDS, NULL},
    {NULL, NULL, 0, NULL},
};
