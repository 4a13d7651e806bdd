#include "reduce/modules.h"

#include "reduce/attributes.h"
#include "reduce/in_place.h"
#include "reduce/recognise.h"

/* A wrapper with state of its own is created before that state, which may refer back to it. */
static PyObject *reduce_wrapper(const State *state, PyObject *module, const Wrapper *wrapper)
{
    PyObject *own = module_wrapper_state(state, module, (PyObject *)wrapper->record);
    if (own == NULL) {
        return NULL;
    }
    PyObject *reduced = PyDict_GET_SIZE(own) == 0
                            ? Py_BuildValue("N(OO)", own_function(state, "_module"),
                                            wrapper->record, wrapper->original)
                            : Py_BuildValue("N(O)(OO)", own_function(state, "_module"),
                                            wrapper->record, wrapper->original, own);
    Py_DECREF(own);
    return reduced;
}

static int has_marks(const State *state, PyObject *attributes)
{
    PyObject *marks = PyObject_GetIter(state->bound.module_marks), *mark;
    int found = marks == NULL ? -1 : 0;
    while (found == 0 && (mark = PyIter_Next(marks)) != NULL) {
        found = PyDict_Contains(attributes, mark);
        Py_DECREF(mark);
    }
    Py_XDECREF(marks);
    return found;
}

/* A copy of a tuple whose dicts have lost their marks, and so have those of the tuples in it
 * down to `levels`. Modules put their attributes in the state, or among the arguments. */
static PyObject *unmarked(const State *state, PyObject *tuple, int levels)
{
    Py_ssize_t size = PyTuple_GET_SIZE(tuple);
    PyObject *copy = PyTuple_New(size);
    for (Py_ssize_t i = 0; copy != NULL && i < size; i++) {
        PyObject *item = PyTuple_GET_ITEM(tuple, i);
        int marked = PyDict_CheckExact(item) ? has_marks(state, item) : 0;
        if (marked != 0) {
            item = marked < 0 ? NULL : without_marks(item, state->bound.module_marks);
        } else if (levels > 1 && PyTuple_CheckExact(item)) {
            item = unmarked(state, item, levels - 1);
        } else {
            Py_INCREF(item);
        }
        if (item == NULL) {
            Py_CLEAR(copy);
        } else {
            PyTuple_SET_ITEM(copy, i, item);
        }
    }
    return copy;
}

static PyObject *reduce_plain(const State *state, PyObject *module, PyObject *protocol)
{
    PyObject *parent = PyObject_CallFunctionObjArgs((PyObject *)&PySuper_Type,
                                                    state->bound.module_type, module, NULL);
    PyObject *reduced =
        parent == NULL ? NULL
                       : PyObject_CallMethodOneArg(parent, state->name.__reduce_ex__, protocol);
    Py_XDECREF(parent);
    if (reduced == NULL || !PyTuple_Check(reduced) || PyTuple_GET_SIZE(reduced) < 2) {
        return reduced;
    }
    PyObject *attributes = PyObject_GenericGetDict(module, NULL);
    int marked = attributes == NULL ? -1 : has_marks(state, attributes);
    if (marked != 0) {
        Py_SETREF(reduced, marked < 0 ? NULL : unmarked(state, reduced, 2));
        PyObject *compiled = PyDict_GetItem(attributes, state->bound.in_place_name);
        if (reduced != NULL && compiled != NULL) {
            Py_SETREF(reduced, reduce_in_place(state, module, compiled, reduced));
        }
    }
    Py_XDECREF(attributes);
    return reduced;
}

static PyObject *reduce_module(PyObject *self, PyObject *args)
{
    const State *state = state_of(self);
    PyObject *module, *protocol;
    if (!PyArg_ParseTuple(args, "OO:__reduce_ex__", &module, &protocol)) {
        return NULL;
    }
    Wrapper wrapper;
    int found = recognise(state, module, &wrapper);
    if (found <= 0) {
        return found < 0 ? NULL : reduce_plain(state, module, protocol);
    }
    PyObject *reduced = reduce_wrapper(state, module, &wrapper);
    clear_wrapper(&wrapper);
    return reduced;
}

static PyObject *load_module(PyObject *module, PyObject *args)
{
    const State *state = state_of(module);
    Record *record;
    PyObject *original = NULL;
    if (!PyArg_ParseTuple(args, "O!|O:_module", state->record_type, &record, &original)) {
        return NULL;
    }
    if (original != NULL && record->kind == RECORD_EAGER) {
        return Py_NewRef(original);
    }
    return PyObject_CallFunctionObjArgs(state->bound.lazy_module, record, original, NULL);
}

static PyObject *wrapper_state(PyObject *self, PyObject *module)
{
    const State *state = state_of(self);
    Wrapper wrapper;
    int found = recognise(state, module, &wrapper);
    if (found <= 0) {
        return found < 0 ? NULL : PyDict_New();
    }
    PyObject *own = module_wrapper_state(state, module, (PyObject *)wrapper.record);
    clear_wrapper(&wrapper);
    return own;
}

PyMethodDef module_methods[] = {
    {"reduce_module", reduce_module, METH_VARARGS, NULL},
    {"wrapper_state", wrapper_state, METH_O, NULL},
    {"_module", load_module, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
