#include "reduce/deepcopy.h"

#include "reduce/attributes.h"
#include "reduce/functions.h"
#include "reduce/recognise.h"

#include <frameobject.h>

static PyObject *deep_copy(const State *state, PyObject *object, PyObject *memo)
{
    return PyObject_CallFunctionObjArgs(state->deepcopy, object, memo, NULL);
}

/* The copy of `object` that a cycle has made meanwhile. Borrowed; NULL if there is none. */
static PyObject *copied_meanwhile(PyObject *object, PyObject *memo)
{
    PyObject *key = PyLong_FromVoidPtr(object);
    PyObject *copy = key == NULL ? NULL : PyDict_GetItemWithError(memo, key);
    Py_XDECREF(key);
    return copy;
}

static int update_attributes(PyObject *function, PyObject *attributes)
{
    PyObject *own = attributes == NULL ? NULL : PyObject_GenericGetDict(function, NULL);
    int status = own == NULL ? -1 : PyDict_Update(own, attributes);
    Py_XDECREF(own);
    return status;
}

static PyObject *copy_wrapper(const State *state, PyObject *function, const Wrapper *wrapper,
                              PyObject *memo)
{
    PyObject *copy = NULL, *own = NULL;
    PyObject *record =
        PyObject_CallMethodOneArg((PyObject *)wrapper->record, state->name.__deepcopy__, memo);
    PyObject *original = record == NULL ? NULL : deep_copy(state, wrapper->original, memo);
    if (original == NULL) {
        goto done;
    }
    bool unchanged = original == wrapper->original && record == (PyObject *)wrapper->record;
    copy = Py_XNewRef(unchanged ? function : copied_meanwhile(function, memo));
    if (copy != NULL || PyErr_Occurred()) {
        goto done;
    }
    copy = rewrap(state, (Record *)record, original);
    if (copy != NULL && copy != original) {
        own = function_wrapper_state(state, function);
        if (update_attributes(copy, own) < 0) {
            Py_CLEAR(copy);
        }
    }
done:
    Py_XDECREF(own);
    Py_XDECREF(original);
    Py_XDECREF(record);
    return copy;
}

/* A new closure: that of `function`, with `replacement` wherever it held `inner`. */
static PyObject *closure_with(PyObject *function, PyObject *inner, PyObject *replacement)
{
    PyObject *cells = PyFunction_GET_CLOSURE(function);
    PyObject *closure = PyTuple_New(PyTuple_GET_SIZE(cells));
    for (Py_ssize_t i = 0; closure != NULL && i < PyTuple_GET_SIZE(cells); i++) {
        PyObject *cell = PyTuple_GET_ITEM(cells, i);
        cell = PyCell_GET(cell) == inner ? PyCell_New(replacement) : Py_NewRef(cell);
        if (cell == NULL) {
            Py_CLEAR(closure);
        } else {
            PyTuple_SET_ITEM(closure, i, cell);
        }
    }
    return closure;
}

static PyObject *decorator_over(const State *state, PyObject *function, PyObject *inner,
                                PyObject *replacement)
{
    PyObject *closure = closure_with(function, inner, replacement);
    PyObject *attributes = closure == NULL ? NULL : PyObject_GenericGetDict(function, NULL);
    PyObject *kept =
        attributes == NULL ? NULL : without_marks(attributes, state->bound.function_marks);
    PyObject *copy = kept == NULL ? NULL
                                  : PyFunction_New(PyFunction_GET_CODE(function),
                                                   PyFunction_GET_GLOBALS(function));
    if (copy != NULL && (PyFunction_SetClosure(copy, closure) < 0 ||
                         PyDict_SetItem(kept, state->name.__wrapped__, replacement) < 0 ||
                         update_attributes(copy, kept) < 0)) {
        Py_CLEAR(copy);
    }
    PyObject *names[] = {state->name.__name__,       state->name.__qualname__,
                         state->name.__module__,     state->name.__doc__,
                         state->name.__defaults__,   state->name.__kwdefaults__,
                         state->name.__annotations__};
    for (size_t i = 0; copy != NULL && i < sizeof names / sizeof names[0]; i++) {
        PyObject *value = PyObject_GetAttr(function, names[i]);
        if (value == NULL || PyObject_SetAttr(copy, names[i], value) < 0) {
            Py_CLEAR(copy);
        }
        Py_XDECREF(value);
    }
    Py_XDECREF(kept);
    Py_XDECREF(attributes);
    Py_XDECREF(closure);
    return copy;
}

/* The function that a functools.wraps decorator closes over. Borrowed; NULL if there is none. */
static PyObject *decorated_function(const State *state, PyObject *function)
{
    PyObject *attributes = ((PyFunctionObject *)function)->func_dict;
    PyObject *cells = PyFunction_GET_CLOSURE(function);
    PyObject *inner =
        attributes == NULL ? NULL : PyDict_GetItem(attributes, state->name.__wrapped__);
    for (Py_ssize_t i = 0; inner != NULL && cells != NULL && i < PyTuple_GET_SIZE(cells); i++) {
        if (PyCell_GET(PyTuple_GET_ITEM(cells, i)) == inner) {
            return PyFunction_Check(inner) && inner != function ? inner : NULL;
        }
    }
    return NULL;
}

/* A decorator is copied only if the compiled function under it is: else the copy of a module
 * would run the original's weights. Every other function is shared, as ever. */
static PyObject *copy_decorator(const State *state, PyObject *function, PyObject *memo)
{
    PyObject *inner = Py_XNewRef(decorated_function(state, function));
    if (inner == NULL) {
        return Py_NewRef(function);
    }
    PyObject *copy = deep_copy(state, inner, memo);
    if (copy != NULL) {
        PyObject *known = copy == inner ? function : copied_meanwhile(function, memo);
        if (known != NULL || PyErr_Occurred()) {
            Py_SETREF(copy, Py_XNewRef(known));
        } else {
            Py_SETREF(copy, decorator_over(state, function, inner, copy));
        }
    }
    Py_DECREF(inner);
    return copy;
}

static bool is_running(PyObject *code)
{
    PyFrameObject *frame = (PyFrameObject *)Py_XNewRef(PyEval_GetFrame());
    bool found = false;
    while (frame != NULL && !found) {
        PyCodeObject *running = PyFrame_GetCode(frame);
        found = (PyObject *)running == code;
        Py_DECREF(running);
        Py_SETREF(frame, PyFrame_GetBack(frame));
    }
    Py_XDECREF(frame);
    return found;
}

/* Whether `original` is a method of a module whose own __deepcopy__ is running, and has not put
 * its result in the memo. Copying the method would then copy the module again, perhaps without
 * end. The function is shared for now, and finish_copy() replaces it. -1 on error. */
static int awaits_owner(const State *state, PyObject *original, PyObject *memo)
{
    if (!PyMethod_Check(original)) {
        return 0;
    }
    PyObject *owner = PyMethod_GET_SELF(original), *copier;
    if (!is_instance(owner, module_type(state)) || copied_meanwhile(owner, memo) != NULL) {
        return 0;
    }
    if (PyErr_Occurred() ||
        optional_attribute((PyObject *)Py_TYPE(owner), state->name.__deepcopy__, &copier) < 0) {
        return -1;
    }
    bool found =
        copier != NULL && PyFunction_Check(copier) && is_running(PyFunction_GET_CODE(copier));
    Py_XDECREF(copier);
    return found;
}

static PyObject *deepcopy_function(PyObject *module, PyObject *args)
{
    const State *state = state_of(module);
    PyObject *function, *memo;
    if (!PyArg_ParseTuple(args, "O!O!:deepcopy_function", &PyFunction_Type, &function, &PyDict_Type,
                          &memo)) {
        return NULL;
    }
    Wrapper wrapper;
    int found = recognise(state, function, &wrapper);
    if (found <= 0) {
        return found < 0 ? NULL : copy_decorator(state, function, memo);
    }
    PyObject *copy = NULL;
    int awaits = awaits_owner(state, wrapper.original, memo);
    if (awaits >= 0) {
        copy = awaits ? Py_NewRef(function) : copy_wrapper(state, function, &wrapper, memo);
    }
    clear_wrapper(&wrapper);
    return copy;
}

/* 1 for a module that has a compiled function among its attributes. -1 on error. */
static int holds_compiled(const State *state, PyObject *object)
{
    if (!is_instance(object, module_type(state)) || is_module_wrapper(state, object)) {
        return 0;
    }
    PyObject *attributes = PyObject_GenericGetDict(object, NULL), *key, *value;
    if (attributes == NULL) {
        return -1;
    }
    bool found = false;
    for (Py_ssize_t at = 0; !found && PyDict_Next(attributes, &at, &key, &value);) {
        found = is_function_wrapper(state, value);
    }
    Py_DECREF(attributes);
    return found;
}

/* The fields of the tuple that finish_copy() is bound to. */
enum { FINISH_MODULE, FINISH_CALLBACK, FINISH_NEXT };

/* Wraps copy._keep_alive(x, memo), which deepcopy calls once it has copied x by any means. */
static PyObject *finish_copy(PyObject *hook, PyObject *const *args, Py_ssize_t count,
                             PyObject *keywords)
{
    const State *state = state_of(PyTuple_GET_ITEM(hook, FINISH_MODULE));
    int found = count < 2 ? 0 : holds_compiled(state, args[0]);
    if (found < 0) {
        return NULL;
    }
    if (found > 0) {
        PyObject *done =
            PyObject_Vectorcall(PyTuple_GET_ITEM(hook, FINISH_CALLBACK), args, 2, NULL);
        if (done == NULL) {
            return NULL;
        }
        Py_DECREF(done);
    }
    return PyObject_Vectorcall(PyTuple_GET_ITEM(hook, FINISH_NEXT), args, (size_t)count, keywords);
}

static PyMethodDef finish_method = {"_keep_alive", (PyCFunction)(void (*)(void))finish_copy,
                                    METH_FASTCALL | METH_KEYWORDS, NULL};

static PyObject *copy_hook(PyObject *module, PyObject *args)
{
    PyObject *callback, *next;
    if (!PyArg_ParseTuple(args, "OO:copy_hook", &callback, &next)) {
        return NULL;
    }
    PyObject *hook = PyTuple_Pack(3, module, callback, next);
    if (hook == NULL) {
        return NULL;
    }
    PyObject *function = PyCFunction_New(&finish_method, hook);
    Py_DECREF(hook);
    return function;
}

PyMethodDef deepcopy_methods[] = {
    {"copy_hook", copy_hook, METH_VARARGS, NULL},
    {"deepcopy_function", deepcopy_function, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
