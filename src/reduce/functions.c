#include "reduce/functions.h"

#include "reduce/attributes.h"
#include "reduce/named.h"
#include "reduce/recognise.h"

/* A method goes as function plus owner. Pickle's own way, by name, would find the wrapper again
 * after `m.forward = torch.compile(m.forward)`. */
static PyObject *reduce_method(const State *state, const Wrapper *wrapper, PyObject *by_reference)
{
    PyObject *function = PyMethod_GET_FUNCTION(wrapper->original);
    PyObject *owner = PyMethod_GET_SELF(wrapper->original);
    /* This form names no function, so that weights_only=True accepts it. */
    if (by_reference == Py_None && is_instance(owner, module_type(state))) {
        PyObject *forward = PyObject_GetAttr((PyObject *)Py_TYPE(owner), state->name.forward);
        if (forward == NULL) {
            return NULL;
        }
        bool is_forward = forward == function;
        Py_DECREF(forward);
        if (is_forward) {
            return Py_BuildValue("N(OO)", own_function(state, "_forward"), wrapper->record, owner);
        }
    }
    return Py_BuildValue("N(OOO)", own_function(state, "_method"), wrapper->record, function,
                         owner);
}

static bool is_torch_name(PyObject *module)
{
    const char *name = PyUnicode_AsUTF8(module);
    return name != NULL && (strcmp(name, "torch") == 0 || strncmp(name, "torch.", 6) == 0);
}

/* For an original whose name now refers to a wrapper over it. None if that is not so. */
static PyObject *reduce_named(const State *state, PyObject *function, const Wrapper *wrapper,
                              PyObject *by_reference)
{
    Location location;
    int located = locate(state, wrapper->original, &location);
    if (located <= 0) {
        return located < 0 ? NULL : Py_NewRef(Py_None);
    }
    PyObject *reduced = NULL;
    PyObject *goes_by_name = by_reference == Py_None
                                 ? Py_NewRef(Py_True)
                                 : PyObject_CallOneArg(by_reference, location.found);
    if (goes_by_name == NULL) {
        goto done;
    }
    if (goes_by_name != Py_True || location.found == wrapper->original) {
        reduced = Py_NewRef(Py_None);
    } else if (location.found == function && wrapper->record->kind == RECORD_DISABLE &&
               is_torch_name(location.module)) {
        /* Dynamo disables some of torch's own functions. They hold nothing compiled. */
        reduced = Py_NewRef(Py_NotImplemented);
    } else if (!PyErr_Occurred()) {
        reduced = Py_BuildValue("N(OOOn)", own_function(state, "_named"), wrapper->record,
                                location.module, location.qualname, location.depth);
    }
done:
    Py_XDECREF(goes_by_name);
    clear_location(&location);
    return reduced;
}

static PyObject *reduce_original(const State *state, PyObject *function, const Wrapper *wrapper,
                                 PyObject *by_reference)
{
    PyObject *original = wrapper->original;
    if (PyMethod_Check(original) && !PyType_Check(PyMethod_GET_SELF(original))) {
        return reduce_method(state, wrapper, by_reference);
    }
    if (PyFunction_Check(original)) {
        PyObject *reduced = reduce_named(state, function, wrapper, by_reference);
        if (reduced != Py_None) {
            return reduced;
        }
        Py_DECREF(reduced);
    }
    return Py_BuildValue("N(OO)", own_function(state, "_function"), wrapper->record, original);
}

PyObject *reduce_function(const State *state, PyObject *function, PyObject *by_reference)
{
    Wrapper wrapper;
    int found = recognise(state, function, &wrapper);
    if (found <= 0) {
        return found < 0 ? NULL : Py_NewRef(Py_NotImplemented);
    }
    PyObject *own = function_wrapper_state(state, function);
    PyObject *reduced =
        own == NULL ? NULL : reduce_original(state, function, &wrapper, by_reference);
    if (reduced != NULL && PyTuple_Check(reduced) && PyDict_GET_SIZE(own) > 0) {
        Py_SETREF(reduced,
                  PyTuple_Pack(3, PyTuple_GET_ITEM(reduced, 0), PyTuple_GET_ITEM(reduced, 1), own));
    }
    Py_XDECREF(own);
    clear_wrapper(&wrapper);
    return reduced;
}

PyObject *rewrap(const State *state, Record *record, PyObject *original)
{
    if (record->kind == RECORD_EAGER) {
        return Py_NewRef(original);
    }
    return PyObject_CallFunctionObjArgs(state->bound.lazy_function, record, original, NULL);
}

static PyObject *load_function(PyObject *module, PyObject *args)
{
    const State *state = state_of(module);
    Record *record;
    PyObject *original;
    if (!PyArg_ParseTuple(args, "O!O:_function", state->record_type, &record, &original)) {
        return NULL;
    }
    return rewrap(state, record, original);
}

static PyObject *rewrap_method(const State *state, Record *record, PyObject *function,
                               PyObject *owner)
{
    PyObject *method = PyMethod_New(function, owner);
    PyObject *wrapper = method == NULL ? NULL : rewrap(state, record, method);
    Py_XDECREF(method);
    return wrapper;
}

static PyObject *load_method(PyObject *module, PyObject *args)
{
    const State *state = state_of(module);
    Record *record;
    PyObject *function, *owner;
    if (!PyArg_ParseTuple(args, "O!OO:_method", state->record_type, &record, &function, &owner)) {
        return NULL;
    }
    return rewrap_method(state, record, function, owner);
}

static PyObject *load_forward(PyObject *module, PyObject *args)
{
    const State *state = state_of(module);
    Record *record;
    PyObject *owner;
    if (!PyArg_ParseTuple(args, "O!O:_forward", state->record_type, &record, &owner)) {
        return NULL;
    }
    if (!is_instance(owner, module_type(state))) {
        return PyErr_Format(state->unpickling_error,
                            "malformed compiled forward: its owner is a %s, not a module",
                            Py_TYPE(owner)->tp_name);
    }
    PyObject *function = PyObject_GetAttr((PyObject *)Py_TYPE(owner), state->name.forward);
    PyObject *wrapper = function == NULL ? NULL : rewrap_method(state, record, function, owner);
    Py_XDECREF(function);
    return wrapper;
}

/* Whether `found` is a wrapper that was compiled just as `record` says. */
static int is_compiled_as(const State *state, PyObject *found, const Record *record)
{
    Wrapper wrapper;
    int same = recognise(state, found, &wrapper);
    if (same > 0) {
        same = wrapper.record->kind == record->kind && record->kernels == Py_None
                   ? PyObject_RichCompareBool(wrapper.record->arguments, record->arguments, Py_EQ)
                   : 0;
        clear_wrapper(&wrapper);
    }
    return same;
}

/* The name alone would not do: `f = torch.compile(f)` may never have run in this process. */
static PyObject *load_named(PyObject *module, PyObject *args)
{
    const State *state = state_of(module);
    Record *record;
    PyObject *module_name, *qualname;
    Py_ssize_t depth;
    if (!PyArg_ParseTuple(args, "O!UUn:_named", state->record_type, &record, &module_name,
                          &qualname, &depth)) {
        return NULL;
    }
    PyObject *found = import_located(state, module_name, qualname, depth);
    int same = found == NULL ? -1 : is_compiled_as(state, found, record);
    if (same > 0) {
        return found;
    }
    PyObject *original = same < 0 ? NULL : under_wrappers(state, found);
    PyObject *wrapper = original == NULL ? NULL : rewrap(state, record, original);
    Py_XDECREF(original);
    Py_XDECREF(found);
    return wrapper;
}

/* Stored pickles name these. */
PyMethodDef function_methods[] = {
    {"_function", load_function, METH_VARARGS, NULL},
    {"_method", load_method, METH_VARARGS, NULL},
    {"_forward", load_forward, METH_VARARGS, NULL},
    {"_named", load_named, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
