/* Picklers store a function by name before they consult copyreg, so reducer_override is the only
 * way in. It runs for nearly every object of every pickle: the common path is a few compares. */
#include "reduce/pickler_hook.h"

#include "reduce/functions.h"
#include "reduce/recognise.h"

/* The fields of the tuple that a hook is bound to. */
enum { HOOK_MODULE, HOOK_BY_REFERENCE, HOOK_NEXT };

/* torch._dynamo.config, torch.backends.cudnn and their kin are instances of module subclasses,
 * which dill and cloudpickle do not take for modules. NotImplemented for any other. */
static PyObject *reduce_settings(const State *state, PyObject *module)
{
    PyObject *name = PyDict_GetItem(PyModule_GetDict(module), state->name.__name__);
    const char *text = name != NULL && PyUnicode_Check(name) ? PyUnicode_AsUTF8(name) : "";
    if (text == NULL) {
        return NULL;
    }
    if (strncmp(text, "torch.", 6) != 0 ||
        PyDict_GetItem(PyImport_GetModuleDict(), name) != module) {
        Py_RETURN_NOTIMPLEMENTED;
    }
    return Py_BuildValue("O(O)", state->import_module, name);
}

static bool carries_kernels(const State *state, PyObject *object)
{
    PyObject *attributes =
        PyFunction_Check(object) ? ((PyFunctionObject *)object)->func_dict : NULL;
    return attributes != NULL && PyDict_GetItem(attributes, state->bound.carrier_name) != NULL;
}

static PyObject *reducer_override(PyObject *hook, PyObject *const *args, Py_ssize_t count)
{
    if (count != 2) {
        return PyErr_Format(PyExc_TypeError, "reducer_override() takes one object");
    }
    const State *state = state_of(PyTuple_GET_ITEM(hook, HOOK_MODULE));
    PyObject *by_reference = PyTuple_GET_ITEM(hook, HOOK_BY_REFERENCE);
    PyObject *object = args[1], *reduced;
    if (is_function_wrapper(state, object)) {
        reduced = reduce_function(state, object, by_reference);
    } else if (carries_kernels(state, object)) {
        reduced =
            PyObject_CallFunctionObjArgs(state->bound.reduce_carrying, object, by_reference, NULL);
    } else if (is_record(state, object)) {
        reduced = PyObject_Vectorcall(state->bound.check_picklable, args, 2, NULL);
    } else if (by_reference != Py_None && !PyModule_CheckExact(object) && PyModule_Check(object)) {
        reduced = reduce_settings(state, object);
    } else {
        reduced = Py_NewRef(Py_NotImplemented);
    }
    PyObject *next = PyTuple_GET_ITEM(hook, HOOK_NEXT);
    if (reduced == Py_NotImplemented && next != Py_None) {
        Py_SETREF(reduced, PyObject_Vectorcall(next, args, 2, NULL));
    }
    return reduced;
}

static PyMethodDef override_method = {
    "reducer_override", (PyCFunction)(void (*)(void))reducer_override, METH_FASTCALL, NULL};

static PyObject *pickler_hook(PyObject *module, PyObject *args)
{
    PyObject *by_reference, *next;
    if (!PyArg_ParseTuple(args, "OO:pickler_hook", &by_reference, &next)) {
        return NULL;
    }
    PyObject *hook = PyTuple_Pack(3, module, by_reference, next);
    PyObject *function = hook == NULL ? NULL : PyCFunction_New(&override_method, hook);
    Py_XDECREF(hook);
    return function;
}

/* The fields of the tuple that an items hook is bound to. */
enum { ITEMS_KEYS, ITEMS_FILTER, ITEMS_NEXT };

static int has_any_key(PyObject *items, PyObject *keys)
{
    int found = 0;
    for (Py_ssize_t i = 0; found == 0 && i < PyList_GET_SIZE(items); i++) {
        PyObject *item = PyList_GET_ITEM(items, i);
        if (PyTuple_Check(item) && PyTuple_GET_SIZE(item) == 2 &&
            PyUnicode_CheckExact(PyTuple_GET_ITEM(item, 0))) {
            found = PySet_Contains(keys, PyTuple_GET_ITEM(item, 0));
        }
    }
    return found;
}

/* Stands before a Python pickler's _batch_setitems, and filters the few dicts that need it. */
static PyObject *batch_setitems(PyObject *hook, PyObject *const *args, Py_ssize_t count,
                                PyObject *keywords)
{
    Py_ssize_t total = count + (keywords == NULL ? 0 : PyTuple_GET_SIZE(keywords));
    if (count < 2 || total > 3) {
        return PyErr_Format(PyExc_TypeError, "_batch_setitems() takes items, and their dict");
    }
    PyObject *items = PySequence_List(args[1]);
    int found = items == NULL ? -1 : has_any_key(items, PyTuple_GET_ITEM(hook, ITEMS_KEYS));
    if (found != 0) {
        Py_XSETREF(items, found < 0
                              ? NULL
                              : PyObject_CallOneArg(PyTuple_GET_ITEM(hook, ITEMS_FILTER), items));
    }
    if (items == NULL) {
        return NULL;
    }
    PyObject *passed[] = {args[0], items, total > 2 ? args[2] : NULL};
    PyObject *result =
        PyObject_Vectorcall(PyTuple_GET_ITEM(hook, ITEMS_NEXT), passed, (size_t)count, keywords);
    Py_DECREF(items);
    return result;
}

static PyMethodDef items_method = {"_batch_setitems", (PyCFunction)(void (*)(void))batch_setitems,
                                   METH_FASTCALL | METH_KEYWORDS, NULL};

static PyObject *items_hook(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *keys, *filter, *next;
    if (!PyArg_ParseTuple(args, "O!OO:items_hook", &PyFrozenSet_Type, &keys, &filter, &next)) {
        return NULL;
    }
    return PyCFunction_New(&items_method, args);
}

/* Also works on the C pickler, whose type refuses setattr. CPython does not promise that, so the
 * caller tests the result. */
static PyObject *set_method(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyTypeObject *type;
    PyObject *name, *function;
    if (!PyArg_ParseTuple(args, "O!UO:set_method", &PyType_Type, &type, &name, &function)) {
        return NULL;
    }
    if (type->tp_dict == NULL) {
        return PyErr_Format(PyExc_TypeError, "%s has no namespace to extend", type->tp_name);
    }
    PyObject *method = PyInstanceMethod_New(function);
    int status = method == NULL ? -1 : PyDict_SetItem(type->tp_dict, name, method);
    Py_XDECREF(method);
    PyType_Modified(type);
    return status < 0 ? NULL : Py_NewRef(Py_None);
}

PyMethodDef pickler_hook_methods[] = {
    {"pickler_hook", pickler_hook, METH_VARARGS, NULL},
    {"items_hook", items_hook, METH_VARARGS, NULL},
    {"set_method", set_method, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
