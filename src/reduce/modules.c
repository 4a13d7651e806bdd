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

/* A new reference to `reduced`, the module's own reduction, without the attributes that compiling
 * set, and with a step that repeats Module.compile() if that was called. */
static PyObject *keep_compiled(const State *state, PyObject *module, PyObject *reduced)
{
    if (!PyTuple_Check(reduced) || PyTuple_GET_SIZE(reduced) < 2) {
        return Py_NewRef(reduced);
    }
    PyObject *attributes = PyObject_GenericGetDict(module, NULL), *result = NULL;
    if (attributes == NULL) {
        return NULL;
    }
    int marked = has_marks(state, attributes);
    if (marked == 0) {
        result = Py_NewRef(reduced);
    } else if (marked > 0) {
        result = unmarked(state, reduced, 2);
        PyObject *compiled = PyDict_GetItem(attributes, state->bound.in_place_name);
        if (result != NULL && compiled != NULL) {
            Py_SETREF(result, reduce_in_place(state, module, compiled, result));
        }
    }
    Py_DECREF(attributes);
    return result;
}

static PyObject *reduce_plain(const State *state, PyObject *module, PyObject *protocol)
{
    PyObject *parent =
        PyObject_CallFunctionObjArgs((PyObject *)&PySuper_Type, module_type(state), module, NULL);
    if (parent == NULL) {
        return NULL;
    }
    PyObject *reduced = PyObject_CallMethodOneArg(parent, state->name.__reduce_ex__, protocol);
    Py_DECREF(parent);
    if (reduced != NULL) {
        Py_SETREF(reduced, keep_compiled(state, module, reduced));
    }
    return reduced;
}

static PyObject *finish_reduction(PyObject *self, PyObject *args)
{
    PyObject *module, *reduced;
    if (!PyArg_ParseTuple(args, "OO:keep_compiled", &module, &reduced)) {
        return NULL;
    }
    return keep_compiled(state_of(self), module, reduced);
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
    if (original != NULL && !is_instance(original, module_type(state))) {
        return PyErr_Format(state->unpickling_error,
                            "malformed compiled module: it wraps a %s, not a module",
                            Py_TYPE(original)->tp_name);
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
    {"keep_compiled", finish_reduction, METH_VARARGS, NULL},
    {"wrapper_state", wrapper_state, METH_O, NULL},
    {"_module", load_module, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
