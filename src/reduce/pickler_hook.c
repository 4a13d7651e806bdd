/* Picklers store a function by name before they consult copyreg, so reducer_override is the only
 * way in. It runs for nearly every object of every pickle: the common path is a few compares. */
#include "reduce/pickler_hook.h"

#include "reduce/functions.h"
#include "reduce/hook.h"
#include "reduce/in_place.h"
#include "reduce/recognise.h"

/* The fields of the tuple that a hook is bound to. */
enum { HOOK_MODULE, HOOK_BY_REFERENCE, HOOK_NEXT, HOOK_OWNER, HOOK_NAME };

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

static PyObject *reducer_override(PyObject *hook, PyObject *const *args, Py_ssize_t count);

static bool is_own_override(PyObject *method)
{
    PyObject *function = hooked_function(method);
    return PyCFunction_Check(function) &&
           PyCFunction_GET_FUNCTION(function) == (PyCFunction)(void (*)(void))reducer_override;
}

/* The reducer_override that this hook hides: that of a class which follows the patched one in the
 * pickler's MRO. Borrowed; NULL if there is none. */
static PyObject *hidden_override(PyObject *hook, PyObject *pickler)
{
    PyObject *classes = Py_TYPE(pickler)->tp_mro;
    bool is_past_owner = false;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(classes) - 1; i++) {
        PyTypeObject *type = (PyTypeObject *)PyTuple_GET_ITEM(classes, i);
        if (is_past_owner && type->tp_dict != NULL) {
            PyObject *method = PyDict_GetItem(type->tp_dict, PyTuple_GET_ITEM(hook, HOOK_NAME));
            if (method != NULL && !is_own_override(method)) {
                return method;
            }
        }
        is_past_owner = is_past_owner || (PyObject *)type == PyTuple_GET_ITEM(hook, HOOK_OWNER);
    }
    return NULL;
}

/* What the pickler's reducer_override would have returned without this hook. */
static PyObject *reduce_as_before(PyObject *hook, PyObject *const *args)
{
    PyObject *next = PyTuple_GET_ITEM(hook, HOOK_NEXT);
    if (next != Py_None) {
        return PyObject_Vectorcall(next, args, 2, NULL);
    }
    PyObject *method = hidden_override(hook, args[0]);
    if (method == NULL) {
        Py_RETURN_NOTIMPLEMENTED;
    }
    Py_INCREF(method);
    descrgetfunc bind = Py_TYPE(method)->tp_descr_get;
    if (bind != NULL) {
        Py_SETREF(method, bind(method, args[0], (PyObject *)Py_TYPE(args[0])));
    }
    if (method == NULL) {
        return NULL;
    }
    PyObject *reduced = PyObject_CallOneArg(method, args[1]);
    Py_DECREF(method);
    return reduced;
}

static PyObject *reduce_compiled(const State *state, PyObject *by_reference, PyObject *const *args)
{
    PyObject *object = args[1];
    if (is_function_wrapper(state, object)) {
        return reduce_function(state, object, by_reference);
    }
    if (carries_kernels(state, object)) {
        return PyObject_CallFunctionObjArgs(state->bound.reduce_carrying, object, by_reference,
                                            NULL);
    }
    if (by_reference != Py_None && !PyModule_CheckExact(object) && PyModule_Check(object)) {
        return reduce_settings(state, object);
    }
    Py_RETURN_NOTIMPLEMENTED;
}

/* Whether `reduce_rare` in `_pickling/picklers.py` has to see the object. -1 on error. */
static int is_rare(const State *state, PyObject *object)
{
    if (PyMethod_Check(object)) {
        return PyType_Check(PyMethod_GET_SELF(object)) ||
               is_function_wrapper(state, PyMethod_GET_FUNCTION(object));
    }
    return is_record(state, object) ? 1 : is_compiled_in_place(state, object);
}

static PyObject *reducer_override(PyObject *hook, PyObject *const *args, Py_ssize_t count)
{
    if (count != 2) {
        return PyErr_Format(PyExc_TypeError, "reducer_override() takes one object");
    }
    const State *state = state_of(PyTuple_GET_ITEM(hook, HOOK_MODULE));
    PyObject *reduced = reduce_compiled(state, PyTuple_GET_ITEM(hook, HOOK_BY_REFERENCE), args);
    if (reduced == Py_NotImplemented) {
        Py_SETREF(reduced, reduce_as_before(hook, args));
    }
    if (reduced != Py_NotImplemented) {
        return reduced;
    }
    int rare = is_rare(state, args[1]);
    if (rare == 0) {
        return reduced;
    }
    Py_DECREF(reduced);
    return rare < 0 ? NULL : PyObject_Vectorcall(state->bound.reduce_rare, args, 2, NULL);
}

static PyMethodDef override_method = {
    "reducer_override", (PyCFunction)(void (*)(void))reducer_override, METH_FASTCALL, NULL};

static PyObject *pickler_hook(PyObject *module, PyObject *args)
{
    PyObject *by_reference, *next, *owner;
    if (!PyArg_ParseTuple(args, "OOO:pickler_hook", &by_reference, &next, &owner)) {
        return NULL;
    }
    PyObject *hook = Py_BuildValue("(OOOON)", module, by_reference, next, owner,
                                   PyUnicode_InternFromString(override_method.ml_name));
    if (hook == NULL) {
        return NULL;
    }
    PyObject *function = PyCFunction_New(&override_method, hook);
    Py_DECREF(hook);
    return function;
}

/* `pair` holds two reducers. The second is asked only if the first has no answer. */
static PyObject *reduce_with_either(PyObject *pair, PyObject *object)
{
    PyObject *reduced = PyObject_CallOneArg(PyTuple_GET_ITEM(pair, 0), object);
    if (reduced == Py_NotImplemented) {
        Py_SETREF(reduced, PyObject_CallOneArg(PyTuple_GET_ITEM(pair, 1), object));
    }
    return reduced;
}

static PyMethodDef either_method = {"reducer_override", reduce_with_either, METH_O, NULL};

static PyObject *either_reducer(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *first, *second;
    if (!PyArg_ParseTuple(args, "OO:either_reducer", &first, &second)) {
        return NULL;
    }
    return PyCFunction_New(&either_method, args);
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

/* A new reference to the items that are to be stored, as a list. */
static PyObject *filtered(PyObject *hook, PyObject *iterable)
{
    PyObject *items = PySequence_List(iterable);
    if (items == NULL) {
        return NULL;
    }
    int found = has_any_key(items, PyTuple_GET_ITEM(hook, ITEMS_KEYS));
    if (found < 0) {
        Py_CLEAR(items);
    } else if (found > 0) {
        Py_SETREF(items, PyObject_CallOneArg(PyTuple_GET_ITEM(hook, ITEMS_FILTER), items));
    }
    return items;
}

/* Wraps a Python pickler's _batch_setitems, and filters the few dicts that need it. A call in
 * another form than pickle's own is passed on as it is. */
static PyObject *batch_setitems(PyObject *hook, PyObject *const *args, Py_ssize_t count,
                                PyObject *keywords)
{
    enum { MAX_ARGUMENTS = 8 };
    PyObject *next = PyTuple_GET_ITEM(hook, ITEMS_NEXT);
    Py_ssize_t total = count + (keywords == NULL ? 0 : PyTuple_GET_SIZE(keywords));
    if (count < 2 || total > MAX_ARGUMENTS) {
        return PyObject_Vectorcall(next, args, (size_t)count, keywords);
    }
    PyObject *passed[MAX_ARGUMENTS];
    for (Py_ssize_t i = 0; i < total; i++) {
        passed[i] = args[i];
    }
    passed[1] = filtered(hook, args[1]);
    if (passed[1] == NULL) {
        return NULL;
    }
    PyObject *result = PyObject_Vectorcall(next, passed, (size_t)count, keywords);
    Py_DECREF(passed[1]);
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

/* Sets a class's attribute, or deletes it if no value is given. This also works on the C pickler,
 * whose type refuses setattr. CPython does not promise that, so the caller tests the result. */
static PyObject *set_attribute(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyTypeObject *type;
    PyObject *name, *value = NULL;
    if (!PyArg_ParseTuple(args, "O!U|O:set_attribute", &PyType_Type, &type, &name, &value)) {
        return NULL;
    }
    if (type->tp_dict == NULL) {
        return PyErr_Format(PyExc_TypeError, "%s has no namespace to extend", type->tp_name);
    }
    int status;
    if (!PyType_HasFeature(type, Py_TPFLAGS_IMMUTABLETYPE)) {
        status = PyType_Type.tp_setattro((PyObject *)type, name, value);
    } else if (value == NULL) {
        status = PyDict_DelItem(type->tp_dict, name);
    } else {
        status = PyDict_SetItem(type->tp_dict, name, value);
    }
    PyType_Modified(type);
    return status < 0 ? NULL : Py_NewRef(Py_None);
}

PyMethodDef pickler_hook_methods[] = {
    {"pickler_hook", pickler_hook, METH_VARARGS, NULL},
    {"either_reducer", either_reducer, METH_VARARGS, NULL},
    {"items_hook", items_hook, METH_VARARGS, NULL},
    {"set_attribute", set_attribute, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
