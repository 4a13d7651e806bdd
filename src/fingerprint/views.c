#include "fingerprint/views.h"

PyObject *in_place_of(const Graph *graph, PyObject *holder, PyObject *entries)
{
    if (PyDict_GET_SIZE(graph->overrides) == 0) {
        return Py_NewRef(entries);
    }
    PyObject *address = PyLong_FromVoidPtr(holder);
    if (address == NULL) {
        return NULL;
    }
    bool is_replaced = PyDict_GetItem(graph->overrides, address) != NULL;
    Py_DECREF(address);
    if (!is_replaced) {
        return Py_NewRef(entries);
    }
    PyObject *viewed = PyObject_CallMethodObjArgs(graph->walk, graph->state->name.entries_of,
                                                  holder, entries, NULL);
    if (viewed != NULL && viewed != entries &&
        !(PyDict_Check(entries) ? PyDict_Check(viewed) : PyList_Check(viewed))) {
        PyErr_SetString(PyExc_SystemError, "the walk replaced entries with another type");
        Py_CLEAR(viewed);
    }
    return viewed;
}

PyObject *without_omitted(const Graph *graph, PyObject *entries, Step step)
{
    if (graph->omitted == NULL || PyDict_GET_SIZE(graph->omitted) == 0) {
        return Py_NewRef(entries);
    }
    /* An OrderedDict keeps its order apart from the dict that it extends. */
    PyObject *items = PyMapping_Items(entries), *kept = PyDict_New();
    if (items == NULL || kept == NULL) {
        goto fail;
    }
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(items); i++) {
        PyObject *key, *value;
        if (!PyArg_UnpackTuple(PyList_GET_ITEM(items, i), "items", 2, 2, &key, &value)) {
            goto fail;
        }
        int omitted = is_omitted(graph, NAMED(step, key));
        if (omitted < 0 || (!omitted && PyDict_SetItem(kept, key, value) < 0)) {
            goto fail;
        }
    }
    Py_DECREF(items);
    return kept;
fail:
    Py_XDECREF(items);
    Py_XDECREF(kept);
    return NULL;
}
