/* The record travels in the constructor call and not in the state: a class may have any
 * __getstate__, and a function in the state would bind copy.copy's result to the original. */
#include "reduce/in_place.h"

#include "reduce/recognise.h"

int is_compiled_in_place(const State *state, PyObject *object)
{
    if (!is_instance(object, module_type(state)) || is_module_wrapper(state, object)) {
        return 0;
    }
    PyObject *attributes = PyObject_GenericGetDict(object, NULL);
    if (attributes == NULL) {
        return -1;
    }
    PyObject *compiled = PyDict_GetItem(attributes, state->bound.in_place_name);
    bool found = compiled != NULL && is_function_wrapper(state, compiled);
    Py_DECREF(attributes);
    return found;
}

static int is_call_method(const State *state, PyObject *original)
{
    if (!PyMethod_Check(original)) {
        return 0;
    }
    PyObject *call = PyObject_GetAttr(PyMethod_GET_SELF(original), state->bound.call_name);
    int same = call == NULL ? -1 : PyObject_RichCompareBool(call, original, Py_EQ);
    Py_XDECREF(call);
    return same;
}

static PyObject *with_constructor(const State *state, Record *record, PyObject *reduced)
{
    PyObject *create = PyTuple_GET_ITEM(reduced, 0), *args = PyTuple_GET_ITEM(reduced, 1);
    bool has_state = PyTuple_GET_SIZE(reduced) > 2 && PyTuple_GET_ITEM(reduced, 2) != Py_None;
    /* With a sixth item, pickle calls that function and never __setstate__. */
    has_state =
        has_state && (PyTuple_GET_SIZE(reduced) < 6 || PyTuple_GET_ITEM(reduced, 5) == Py_None);
    bool usual = create == state->new_object && has_state && PyTuple_Check(args) &&
                 PyTuple_GET_SIZE(args) == 1;
    PyObject *head = usual ? Py_BuildValue("N(OO)", own_function(state, "_in_place"), record,
                                           PyTuple_GET_ITEM(args, 0))
                           : Py_BuildValue("N(OOOO)", own_function(state, "_in_place_from"), record,
                                           create, args, has_state ? Py_True : Py_False);
    PyObject *tail = head == NULL ? NULL : PyTuple_GetSlice(reduced, 2, PY_SSIZE_T_MAX);
    PyObject *joined = tail == NULL ? NULL : PySequence_Concat(head, tail);
    Py_XDECREF(tail);
    Py_XDECREF(head);
    return joined;
}

PyObject *reduce_in_place(const State *state, PyObject *module, PyObject *compiled,
                          PyObject *reduced)
{
    Wrapper wrapper;
    int found = recognise(state, compiled, &wrapper);
    if (found <= 0) {
        /* Module.compile(disable=True) leaves the plain method there. */
        return found < 0 ? NULL : Py_NewRef(reduced);
    }
    int usual = is_call_method(state, wrapper.original);
    if (usual == 0) {
        PyErr_Format(state->pickling_error,
                     "cannot pickle this %s: its %U was not set by Module.compile()",
                     Py_TYPE(module)->tp_name, state->bound.in_place_name);
    }
    PyObject *result = usual > 0 ? with_constructor(state, wrapper.record, reduced) : NULL;
    clear_wrapper(&wrapper);
    return result;
}

static int compile_module(const State *state, PyObject *record, PyObject *module)
{
    PyObject *result =
        PyObject_CallFunctionObjArgs(state->bound.compile_in_place, record, module, NULL);
    Py_XDECREF(result);
    return result == NULL ? -1 : 0;
}

/* Stands in for one instance's __setstate__, once. `bound` is (this module, record, instance). */
static PyObject *set_state_then_compile(PyObject *bound, PyObject *module_state)
{
    const State *state = state_of(PyTuple_GET_ITEM(bound, 0));
    PyObject *module = PyTuple_GET_ITEM(bound, 2), *result = NULL;
    Py_INCREF(bound);
    if (PyObject_GenericSetAttr(module, state->name.__setstate__, NULL) == 0) {
        result = PyObject_CallMethodOneArg(module, state->name.__setstate__, module_state);
    }
    if (result != NULL && compile_module(state, PyTuple_GET_ITEM(bound, 1), module) < 0) {
        Py_CLEAR(result);
    }
    Py_DECREF(bound);
    return result;
}

static PyMethodDef set_state_method = {"__setstate__", set_state_then_compile, METH_O, NULL};

static int compile_after_state(const State *state, Record *record, PyObject *module)
{
    PyObject *bound = PyTuple_Pack(3, state->module, record, module);
    PyObject *setter = bound == NULL ? NULL : PyCFunction_New(&set_state_method, bound);
    int status =
        setter == NULL ? -1 : PyObject_GenericSetAttr(module, state->name.__setstate__, setter);
    Py_XDECREF(setter);
    Py_XDECREF(bound);
    return status;
}

/* Steals the reference to `module`, which is NULL after an error. */
static PyObject *finish(const State *state, Record *record, PyObject *module, bool has_state)
{
    if (module != NULL && record->kind != RECORD_EAGER &&
        (has_state ? compile_after_state(state, record, module)
                   : compile_module(state, (PyObject *)record, module)) < 0) {
        Py_CLEAR(module);
    }
    return module;
}

static PyObject *load_in_place(PyObject *self, PyObject *args)
{
    const State *state = state_of(self);
    Record *record;
    PyTypeObject *type;
    if (!PyArg_ParseTuple(args, "O!O!:_in_place", state->record_type, &record, &PyType_Type,
                          &type)) {
        return NULL;
    }
    PyObject *base = module_type(state);
    if (!PyType_Check(base) || !PyType_IsSubtype(type, (PyTypeObject *)base)) {
        return PyErr_Format(state->unpickling_error,
                            "malformed compiled module: %s is not a module class", type->tp_name);
    }
    return finish(state, record, PyObject_CallOneArg(state->new_object, (PyObject *)type), true);
}

static PyObject *load_in_place_from(PyObject *self, PyObject *args)
{
    const State *state = state_of(self);
    Record *record;
    PyObject *create, *arguments;
    int has_state;
    if (!PyArg_ParseTuple(args, "O!OO!p:_in_place_from", state->record_type, &record, &create,
                          &PyTuple_Type, &arguments, &has_state)) {
        return NULL;
    }
    return finish(state, record, PyObject_Call(create, arguments, NULL), has_state);
}

/* Stored pickles name these. */
PyMethodDef in_place_methods[] = {
    {"_in_place", load_in_place, METH_VARARGS, NULL},
    {"_in_place_from", load_in_place_from, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
