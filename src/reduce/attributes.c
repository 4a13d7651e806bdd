#include "reduce/attributes.h"

#include "reduce/recognise.h"

PyObject *without_marks(PyObject *attributes, PyObject *marks)
{
    PyObject *kept = PyDict_New();
    PyObject *key, *value;
    for (Py_ssize_t at = 0; kept != NULL && PyDict_Next(attributes, &at, &key, &value);) {
        int marked = PyUnicode_CheckExact(key) ? PySet_Contains(marks, key) : 0;
        if (marked < 0 || (!marked && PyDict_SetItem(kept, key, value) < 0)) {
            Py_CLEAR(kept);
        }
    }
    return kept;
}

/* Deletes from `attributes` what functools.wraps copied there from `source`. */
static int drop_copied(const State *state, PyObject *attributes, PyObject *source)
{
    PyObject *copied;
    if (optional_attribute(source, state->name.__dict__, &copied) < 0) {
        return -1;
    }
    PyObject *items = PyDict_Items(attributes);
    int status = items == NULL ? -1 : 0;
    for (Py_ssize_t i = 0; status == 0 && i < PyList_GET_SIZE(items); i++) {
        PyObject *key = PyTuple_GET_ITEM(PyList_GET_ITEM(items, i), 0);
        PyObject *value = PyTuple_GET_ITEM(PyList_GET_ITEM(items, i), 1);
        if (text_equals(key, "__wrapped__") ||
            (copied != NULL && PyDict_Check(copied) && PyDict_GetItem(copied, key) == value)) {
            status = PyDict_DelItem(attributes, key);
        }
    }
    Py_XDECREF(items);
    Py_XDECREF(copied);
    return status;
}

PyObject *function_wrapper_state(const State *state, PyObject *wrapper)
{
    PyObject *source = wrapped_function(state, wrapper);
    PyObject *attributes = source == NULL ? NULL : PyObject_GenericGetDict(wrapper, NULL);
    PyObject *own =
        attributes == NULL ? NULL : without_marks(attributes, state->bound.function_marks);
    Py_XDECREF(attributes);
    if (own != NULL && drop_copied(state, own, source) < 0) {
        Py_CLEAR(own);
    }
    return own;
}

/* Whether `forward` is the one that compiling gave the wrapper. */
static int is_compiled_forward(const State *state, PyObject *forward, PyObject *record)
{
    if (PyMethod_Check(forward) && PyFunction_Check(PyMethod_GET_FUNCTION(forward))) {
        PyObject *name = ((PyFunctionObject *)PyMethod_GET_FUNCTION(forward))->func_name;
        return PyObject_RichCompareBool(name, state->bound.lazy_check_name, Py_EQ);
    }
    Wrapper wrapper;
    int found = is_function_wrapper(state, forward) ? recognise(state, forward, &wrapper) : 0;
    if (found > 0) {
        found = (PyObject *)wrapper.record == record;
        clear_wrapper(&wrapper);
    }
    return found;
}

/* Whether the attribute is one that every fresh wrapper has. */
static int is_default(const State *state, PyObject *key, PyObject *value, PyObject *record)
{
    if (text_equals(key, "forward")) {
        return is_compiled_forward(state, value, record);
    }
    int children = PyObject_RichCompareBool(key, state->bound.children_name, Py_EQ);
    if (children != 0) {
        return children < 0 ? -1 : PyDict_Check(value) && PyDict_GET_SIZE(value) == 1;
    }
    int standard = PySet_Contains(state->bound.module_defaults, key);
    return standard <= 0 ? standard : PyObject_Not(value);
}

PyObject *module_wrapper_state(const State *state, PyObject *wrapper, PyObject *record)
{
    PyObject *attributes = PyObject_GenericGetDict(wrapper, NULL);
    PyObject *candidates =
        attributes == NULL ? NULL : without_marks(attributes, state->bound.wrapper_internals);
    PyObject *own = candidates == NULL ? NULL : PyDict_New();
    PyObject *key, *value;
    for (Py_ssize_t at = 0; own != NULL && PyDict_Next(candidates, &at, &key, &value);) {
        int standard = is_default(state, key, value, record);
        if (standard < 0 || (!standard && PyDict_SetItem(own, key, value) < 0)) {
            Py_CLEAR(own);
        }
    }
    Py_XDECREF(candidates);
    Py_XDECREF(attributes);
    return own;
}
