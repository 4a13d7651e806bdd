#include "outside/callers.h"

#include <frameobject.h>

enum { MAX_KNOWN_ROLES = 20000 };

PyObject *call_untraced(const State *state, PyObject *function, PyObject *const *args, size_t count)
{
    PyObject *callback = PyObject_CallOneArg(state->set_eval_frame, Py_None);
    if (callback == NULL) {
        return NULL;
    }
    PyObject *result = PyObject_Vectorcall(function, args, count, NULL);
    if (callback != Py_None) {
        PyObject *type, *error, *traceback;
        PyErr_Fetch(&type, &error, &traceback);
        Py_XDECREF(PyObject_CallOneArg(state->set_eval_frame, callback));
        PyErr_Restore(type, error, traceback);
    }
    Py_DECREF(callback);
    return result;
}

/* The entry holds the code object, so that no other can take its address. */
static PyObject *learn_role(const State *state, PyObject *frame, PyObject *code, PyObject *address)
{
    PyObject *role = call_untraced(state, state->role_of, &frame, 1);
    if (role == NULL) {
        return NULL;
    }
    PyObject *entry = PyTuple_Pack(2, role, code);
    Py_DECREF(role);
    if (PyDict_GET_SIZE(state->roles) >= MAX_KNOWN_ROLES) {
        PyDict_Clear(state->roles);
    }
    if (entry != NULL && PyDict_SetItem(state->roles, address, entry) < 0) {
        Py_CLEAR(entry);
    }
    return entry;
}

/* Negative with an exception. Code objects are looked up by address, as they are slow to hash. */
static long role_of_frame(const State *state, PyFrameObject *frame)
{
    PyObject *code = (PyObject *)PyFrame_GetCode(frame), *entry = NULL;
    PyObject *address = PyLong_FromVoidPtr(code);
    if (address != NULL) {
        entry = Py_XNewRef(PyDict_GetItemWithError(state->roles, address));
    }
    if (entry == NULL && !PyErr_Occurred()) {
        entry = learn_role(state, (PyObject *)frame, code, address);
    }
    long role = entry == NULL ? -1 : PyLong_AsLong(PyTuple_GET_ITEM(entry, 0));
    Py_XDECREF(entry);
    Py_XDECREF(address);
    Py_DECREF(code);
    return role;
}

int find_callers(const State *state, bool only_direct, Callers *callers)
{
    *callers = (Callers){0};
    long seen = 0, role = 0;
    bool thin = true;
    PyFrameObject *frame = PyThreadState_GetFrame(PyThreadState_Get());
    while (frame != NULL && (role = role_of_frame(state, frame)) >= 0) {
        if (role & ROLE_BOUNDARY) {
            callers->noise = !(seen & (ROLE_USER | ROLE_LIBRARY));
            break;
        }
        if (!(seen & ROLE_USER)) {
            callers->direct = thin && (role & (ROLE_USER | ROLE_SETTINGS));
            callers->noise = role & ROLE_NOISE;
            callers->loader |= (role & ROLE_LOADER) != 0;
            callers->resolving |= (role & ROLE_RESOLVER) != 0;
            thin = thin && (role & (ROLE_THIN | ROLE_USER));
            if (callers->noise || (only_direct && (!thin || callers->direct))) {
                break;
            }
        }
        seen |= role;
        PyFrameObject *caller = PyFrame_GetBack(frame);
        Py_DECREF(frame);
        frame = caller;
    }
    Py_XDECREF(frame);
    callers->kept = seen & ROLE_KEEPER;
    return PyErr_Occurred() ? -1 : 0;
}
