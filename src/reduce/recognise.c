#include "reduce/recognise.h"

/* The fields of an entry in the wrapper_codes binding. */
enum { ENTRY_CODE, ENTRY_ORIGINAL_CELL, ENTRY_CONTEXT_CELL };

void clear_wrapper(Wrapper *wrapper)
{
    Py_CLEAR(wrapper->record);
    Py_CLEAR(wrapper->original);
}

static PyObject *entry_for(const State *state, PyObject *object)
{
    PyObject *entries = state->bound.wrapper_codes;
    if (!PyFunction_Check(object) || !PyList_Check(entries)) {
        return NULL;
    }
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(entries); i++) {
        PyObject *entry = PyList_GET_ITEM(entries, i);
        if (PyTuple_GET_ITEM(entry, ENTRY_CODE) == PyFunction_GET_CODE(object)) {
            return entry;
        }
    }
    return NULL;
}

bool is_function_wrapper(const State *state, PyObject *object)
{
    return entry_for(state, object) != NULL;
}

bool is_module_wrapper(const State *state, PyObject *object)
{
    PyObject *types = state->bound.wrapper_types;
    for (Py_ssize_t i = 0; PyList_Check(types) && i < PyList_GET_SIZE(types); i++) {
        if (PyList_GET_ITEM(types, i) == (PyObject *)Py_TYPE(object)) {
            return true;
        }
    }
    return false;
}

/* Borrowed. */
static PyObject *cell_contents(PyObject *function, Py_ssize_t index)
{
    PyObject *cell = PyTuple_GetItem(PyFunction_GET_CLOSURE(function), index);
    if (cell != NULL && PyCell_GET(cell) == NULL) {
        PyErr_Format(PyExc_ValueError, "the compiled function %R has lost its closure", function);
        return NULL;
    }
    return cell == NULL ? NULL : PyCell_GET(cell);
}

/* Borrowed. The wrapper itself if its entry names no cell there. */
static PyObject *cell_named_by(const State *state, PyObject *wrapper, Py_ssize_t field)
{
    PyObject *entry = entry_for(state, wrapper);
    if (entry == NULL) {
        return PyErr_Format(PyExc_ValueError, "%R is no longer a compiled function", wrapper);
    }
    PyObject *index = PyTuple_GET_ITEM(entry, field);
    return index == Py_None ? wrapper : cell_contents(wrapper, PyLong_AsSsize_t(index));
}

PyObject *wrapped_function(const State *state, PyObject *wrapper)
{
    return cell_named_by(state, wrapper, ENTRY_ORIGINAL_CELL);
}

/* Steals the reference to `original`. The context is a Record already in a loaded copy. */
static int fill(const State *state, Wrapper *wrapper, PyObject *original, PyObject *context)
{
    PyObject *record = is_record(state, context)
                           ? Py_NewRef(context)
                           : PyObject_CallOneArg(state->bound.record_of, context);
    if (record != NULL && is_record(state, record)) {
        *wrapper = (Wrapper){(Record *)record, original};
        return 1;
    }
    /* None: a context that neither compiles nor disables, such as Dynamo's run-only mode. */
    int status = record == NULL ? -1 : 0;
    Py_XDECREF(record);
    Py_DECREF(original);
    return status;
}

static bool is_inline_frame(const State *state, PyObject *object)
{
    PyObject *codes = state->bound.inline_codes;
    return PyFunction_Check(object) && PyList_GET_SIZE(codes) > 0 &&
           PyFunction_GET_CODE(object) == PyList_GET_ITEM(codes, 0);
}

static int recognise_function(const State *state, PyObject *function, Wrapper *wrapper)
{
    PyObject *original = wrapped_function(state, function);
    /* Torch adds a frame of its own around a callable that Dynamo would otherwise skip. */
    while (original != NULL && is_inline_frame(state, original)) {
        original = cell_contents(original, 0);
    }
    if (original == NULL) {
        return -1;
    }
    PyObject *context = cell_named_by(state, function, ENTRY_CONTEXT_CELL);
    return context == NULL ? -1 : fill(state, wrapper, Py_NewRef(original), context);
}

static int recognise_module(const State *state, PyObject *module, Wrapper *wrapper)
{
    PyObject *attributes = PyObject_GenericGetDict(module, NULL);
    if (attributes == NULL) {
        return -1;
    }
    PyObject *names = state->bound.context_names, *context = NULL;
    for (Py_ssize_t i = 0; context == NULL && i < PyTuple_GET_SIZE(names); i++) {
        context = PyDict_GetItem(attributes, PyTuple_GET_ITEM(names, i));
    }
    PyObject *children = PyDict_GetItem(attributes, state->bound.children_name);
    PyObject *original = children != NULL && PyDict_Check(children)
                             ? PyDict_GetItem(children, state->bound.original_name)
                             : NULL;
    int status = -1;
    if (context == NULL || original == NULL) {
        PyErr_Format(PyExc_ValueError, "this %s wraps no module", Py_TYPE(module)->tp_name);
    } else {
        status = fill(state, wrapper, Py_NewRef(original), context);
    }
    Py_DECREF(attributes);
    return status;
}

int recognise(const State *state, PyObject *object, Wrapper *wrapper)
{
    *wrapper = (Wrapper){NULL, NULL};
    if (is_function_wrapper(state, object)) {
        return recognise_function(state, object, wrapper);
    }
    return is_module_wrapper(state, object) ? recognise_module(state, object, wrapper) : 0;
}

static PyObject *recognise_object(PyObject *module, PyObject *object)
{
    Wrapper wrapper;
    int found = recognise(state_of(module), object, &wrapper);
    if (found <= 0) {
        return found < 0 ? NULL : Py_NewRef(Py_None);
    }
    return Py_BuildValue("NN", wrapper.record, wrapper.original);
}

PyMethodDef recognise_methods[] = {
    {"recognise", recognise_object, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};
