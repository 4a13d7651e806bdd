#include "reduce/named.h"

#include "reduce/recognise.h"

/* Far above any real stack of decorators; ends a chain that loops. */
enum { MAX_LAYERS = 100 };

void clear_location(Location *location)
{
    Py_CLEAR(location->module);
    Py_CLEAR(location->qualname);
    Py_CLEAR(location->found);
}

/* Reads namespaces only, so that no lazy module or descriptor runs. A new reference; NULL with
 * no exception set if the name is absent. */
static PyObject *look_up(const State *state, PyObject *module, PyObject *qualname)
{
    PyObject *dot = PyUnicode_FromOrdinal('.');
    PyObject *parts = dot == NULL ? NULL : PyUnicode_Split(qualname, dot, -1);
    PyObject *current = parts == NULL ? NULL : Py_NewRef(module);
    for (Py_ssize_t i = 0; current != NULL && i < PyList_GET_SIZE(parts); i++) {
        PyObject *namespace = PyModule_Check(current) || PyType_Check(current)
                                  ? PyObject_GetAttr(current, state->name.__dict__)
                                  : NULL;
        Py_SETREF(current, namespace == NULL
                               ? NULL
                               : PyObject_GetItem(namespace, PyList_GET_ITEM(parts, i)));
        Py_XDECREF(namespace);
    }
    if (current == NULL && PyErr_ExceptionMatches(PyExc_KeyError)) {
        PyErr_Clear();
    }
    if (current != NULL &&
        (Py_IS_TYPE(current, &PyStaticMethod_Type) || Py_IS_TYPE(current, &PyClassMethod_Type))) {
        Py_SETREF(current, PyObject_GetAttrString(current, "__func__"));
    }
    Py_XDECREF(parts);
    Py_XDECREF(dot);
    return current;
}

PyObject *under_wrappers(const State *state, PyObject *object)
{
    PyObject *current = Py_NewRef(object);
    for (int i = 0; i < MAX_LAYERS && is_function_wrapper(state, current); i++) {
        Wrapper wrapper;
        int found = recognise(state, current, &wrapper);
        if (found <= 0) {
            if (found < 0) {
                Py_CLEAR(current);
            }
            break;
        }
        Py_SETREF(current, Py_NewRef(wrapper.original));
        clear_wrapper(&wrapper);
    }
    return current;
}

/* Steals the reference to `object`. NULL with no exception set if it is no decorator. */
static PyObject *under_decorator(const State *state, PyObject *object)
{
    PyObject *decorator = under_wrappers(state, object), *inner = NULL;
    if (decorator != NULL && !PyType_Check(decorator)) {
        (void)optional_attribute(decorator, state->name.__wrapped__, &inner);
    }
    Py_XDECREF(decorator);
    Py_DECREF(object);
    return inner;
}

/* How many decorators lie between; -1 if `outer` does not lead to `object`, or on error. */
static Py_ssize_t depth_within(const State *state, PyObject *outer, PyObject *object)
{
    PyObject *current = Py_NewRef(outer);
    for (Py_ssize_t depth = 0; current != NULL && depth < MAX_LAYERS; depth++) {
        Py_SETREF(current, under_wrappers(state, current));
        if (current == object) {
            Py_DECREF(current);
            return depth;
        }
        current = current == NULL ? NULL : under_decorator(state, current);
    }
    Py_XDECREF(current);
    return -1;
}

int locate(const State *state, PyObject *object, Location *location)
{
    *location = (Location){NULL, NULL, NULL, -1};
    if (optional_attribute(object, state->name.__module__, &location->module) == 0 &&
        optional_attribute(object, state->name.__qualname__, &location->qualname) == 0 &&
        location->module != NULL && PyUnicode_Check(location->module) &&
        location->qualname != NULL && PyUnicode_Check(location->qualname)) {
        PyObject *module = PyDict_GetItem(PyImport_GetModuleDict(), location->module);
        location->found = module == NULL ? NULL : look_up(state, module, location->qualname);
    }
    if (location->found != NULL) {
        location->depth = depth_within(state, location->found, object);
    }
    if (location->depth >= 0) {
        return 1;
    }
    clear_location(location);
    return PyErr_Occurred() ? -1 : 0;
}

PyObject *import_located(const State *state, PyObject *module, PyObject *qualname, Py_ssize_t depth)
{
    PyObject *imported = PyObject_CallOneArg(state->import_module, module);
    PyObject *current = imported == NULL ? NULL : look_up(state, imported, qualname);
    Py_XDECREF(imported);
    for (Py_ssize_t i = 0; current != NULL && i < depth && i < MAX_LAYERS; i++) {
        current = under_decorator(state, current);
    }
    if (current == NULL && !PyErr_Occurred()) {
        PyErr_Format(state->unpickling_error,
                     "cannot load the compiled function %U.%U: the module no longer defines it "
                     "as it did when it was saved",
                     module, qualname);
    }
    return current;
}
