#include "caches/collections.h"

enum { OLDEST_GENERATION = 2 };

static PyObject *before_full_collection(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *function, *info;
    const char *phase;
    if (!PyArg_ParseTuple(args, "OsO!:before_full_collection", &function, &phase, &PyDict_Type,
                          &info)) {
        return NULL;
    }
    PyObject *number = PyDict_GetItemString(info, "generation");
    long generation = number == NULL ? 0 : PyLong_AsLong(number);
    if (generation == OLDEST_GENERATION && strcmp(phase, "start") == 0) {
        return PyObject_CallNoArgs(function);
    }
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

PyMethodDef collection_methods[] = {
    {"before_full_collection", before_full_collection, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
