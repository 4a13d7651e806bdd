#include "fingerprint/arrays.h"

#include "fingerprint/data.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

enum { BUFFERED_BYTES = 256 * 1024 };

/* In C order and native byte order, a buffer at a time. */
static int read_strided(Data *data, PyArrayObject *array)
{
    npy_intp item_size = PyArray_ITEMSIZE(array);
    npy_uint32 operand = NPY_ITER_READONLY | NPY_ITER_NBO | NPY_ITER_CONTIG;
    NpyIter *iterator = NpyIter_AdvancedNew(1, &array, NPY_ITER_EXTERNAL_LOOP | NPY_ITER_BUFFERED,
                                            NPY_CORDER, NPY_EQUIV_CASTING, &operand, NULL, -1, NULL,
                                            NULL, Py_MAX(BUFFERED_BYTES / item_size, 1));
    if (iterator == NULL) {
        return -1;
    }
    NpyIter_IterNextFunc *advance = NpyIter_GetIterNext(iterator, NULL);
    char **bytes = NpyIter_GetDataPtrArray(iterator);
    const npy_intp *count = NpyIter_GetInnerLoopSizePtr(iterator);
    int status = advance == NULL ? -1 : 0;
    for (bool more = status == 0; more; more = status == 0 && advance(iterator)) {
        status = data_piece(data, *bytes, (size_t)(*count * item_size));
    }
    return NpyIter_Deallocate(iterator) != NPY_SUCCEED || PyErr_Occurred() ? -1 : status;
}

static int read_array(Data *data, PyObject *object)
{
    PyArrayObject *array = (PyArrayObject *)object;
    size_t size = (size_t)PyArray_NBYTES(array);
    if (size == 0 || (PyArray_IS_C_CONTIGUOUS(array) && PyArray_ISNOTSWAPPED(array))) {
        return data_in_place(data, object, PyArray_DATA(array), size);
    }
    return read_strided(data, array);
}

/* Whether equal values have equal bytes. The others hold pointers or padding. */
static bool is_plain(PyArrayObject *array)
{
    int type = PyArray_TYPE(array);
    return type < NPY_NTYPES_LEGACY && type != NPY_OBJECT && type != NPY_LONGDOUBLE &&
           type != NPY_CLONGDOUBLE && !PyDataType_HASFIELDS(PyArray_DESCR(array));
}

/* "<f4" without its byte order. */
static PyObject *dtype_name(const State *state, PyArrayObject *array)
{
    PyObject *text = PyObject_GetAttr((PyObject *)PyArray_DESCR(array), state->name.str);
    PyObject *name = text == NULL ? NULL : PyUnicode_Substring(text, 1, PY_SSIZE_T_MAX);
    Py_XDECREF(text);
    return name;
}

int put_array(Graph *graph, PyObject *object)
{
    const State *state = graph->state;
    if (PyArray_ImportNumPyAPI() < 0) {
        return -1;
    }
    if (!PyArray_Check(object)) {
        PyErr_SetString(PyExc_TypeError, "it is not an array of the NumPy that was loaded first");
        return -1;
    }
    PyArrayObject *array = (PyArrayObject *)object;
    PyObject *shape = PyArray_IntTupleFromIntp(PyArray_NDIM(array), PyArray_DIMS(array));
    if (put_new(graph, shape, NAMED(STEP_ATTRIBUTE, state->name.shape)) < 0) {
        return -1;
    }
    if (!is_plain(array)) {
        return put_new(graph, PyObject_CallOneArg(state->bound.array_parts, object), HIDDEN);
    }
    return put_new(graph, dtype_name(state, array), NAMED(STEP_ATTRIBUTE, state->name.dtype)) < 0
               ? -1
               : put_data(graph, read_array);
}
