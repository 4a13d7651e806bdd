#include "fingerprint/functions.h"

#include "fingerprint/attributes.h"
#include "fingerprint/containers.h"
#include "fingerprint/origins.h"
#include "fingerprint/reads.h"
#include "reduce/named.h"

/* The variables in which a library's closures keep a cache, such as functools.singledispatch. */
static int is_memo(const Graph *graph, Origin origin, PyObject *name)
{
    return origin == ORIGIN_LIBRARY ? PySet_Contains(graph->state->bound.memo_variables, name) : 0;
}

static int put_closure(Graph *graph, PyObject *function, Origin origin)
{
    PyObject *cells = Py_XNewRef(PyFunction_GET_CLOSURE(function));
    if (cells == NULL) {
        return 0;
    }
    PyObject *names =
        PyObject_GetAttr(PyFunction_GET_CODE(function), graph->state->name.co_freevars);
    int status = names == NULL ? -1 : 0;
    for (Py_ssize_t i = 0; status == 0 && i < PyTuple_GET_SIZE(cells); i++) {
        PyObject *name = PyTuple_GetItem(names, i);
        PyObject *value = PyCell_GET(PyTuple_GET_ITEM(cells, i));
        int memo = name == NULL ? -1 : is_memo(graph, origin, name);
        if (memo < 0) {
            status = -1;
        } else if (memo || value == NULL) {
            status = put_number(graph, 0);
        } else {
            status = put_new(graph, Py_NewRef(value), NAMED(STEP_CLOSURE, name));
        }
    }
    Py_XDECREF(names);
    Py_DECREF(cells);
    return status;
}

static int put_reads(Graph *graph, PyObject *function, bool in_main)
{
    Reads reads;
    int status = find_reads(graph, function, &reads);
    graph->lenient |= !in_main;
    if (status == 0) {
        status = put_items(graph, reads.globals, STEP_GLOBAL);
    }
    graph->lenient = true;
    if (status == 0) {
        status = put_items(graph, reads.imported, STEP_IMPORTED);
    }
    Py_XDECREF(reads.globals);
    Py_XDECREF(reads.imported);
    return status;
}

static int put_definition(Graph *graph, PyObject *function, Origin origin)
{
    const State *state = graph->state;
    PyObject *names[] = {state->name.__name__, state->name.__doc__, state->name.__defaults__,
                         state->name.__kwdefaults__};
    if (begin(graph, TAG_FUNCTION, NODE_IDENTITY) < 0 ||
        put_value(graph, PyFunction_GET_CODE(function), HIDDEN) < 0) {
        return -1;
    }
    for (size_t i = 0; i < sizeof names / sizeof names[0]; i++) {
        PyObject *value = PyObject_GetAttr(function, names[i]);
        if (put_new(graph, value, NAMED(STEP_ATTRIBUTE, names[i])) < 0) {
            return -1;
        }
    }
    if (put_closure(graph, function, origin) < 0) {
        return -1;
    }
    PyObject *attributes = ((PyFunctionObject *)function)->func_dict;
    PyObject *ignored =
        origin == ORIGIN_LIBRARY ? state->bound.memo_variables : state->bound.function_marks;
    return attributes == NULL ? put_number(graph, 0) : put_attributes(graph, attributes, ignored);
}

/* The name of the imported module whose globals the function has. Borrowed; NULL for the running
 * script, and for a namespace that was made for exec(). */
static PyObject *imported_home(const State *state, PyObject *function)
{
    PyObject *home = PyDict_GetItem(PyFunction_GET_GLOBALS(function), state->name.__name__);
    bool imported = home != NULL && PyUnicode_CheckExact(home) && !is_main_name(home) &&
                    !text_equals(home, "builtins") &&
                    PyDict_GetItem(PyImport_GetModuleDict(), home) != NULL;
    return imported ? home : NULL;
}

/* By its file, since functools.wraps changes __module__. Generated code, and code that
 * cloudpickle has carried, has a name such as "<string>" in place of one. */
static Origin origin_of_function(Graph *graph, PyObject *function, PyObject *home)
{
    /* The running script is the user's, even if `python -m` found it in an installed package. */
    PyObject *script = PyDict_GetItemString(PyImport_GetModuleDict(), "__main__");
    if (home == NULL && script != NULL && PyModule_Check(script) &&
        PyModule_GetDict(script) == PyFunction_GET_GLOBALS(function)) {
        return ORIGIN_MAIN;
    }
    PyObject *filename = ((PyCodeObject *)PyFunction_GET_CODE(function))->co_filename;
    bool has_file = PyUnicode_GET_LENGTH(filename) == 0 || PyUnicode_READ_CHAR(filename, 0) != '<';
    return has_file || home == NULL ? origin_of_file(graph, filename)
                                    : origin_of_module(graph, home);
}

/* A library's function counts by name if it has one. A closure that a library made, such as a
 * decorator, counts by value but for the library's globals. */
int walk_function(Graph *graph, PyObject *function)
{
    const State *state = graph->state;
    graph->reaches_code = true;
    PyObject *home = imported_home(state, function);
    bool in_main = home == NULL;
    Origin origin = origin_of_function(graph, function, home);
    if (origin == ORIGIN_ERROR) {
        return -1;
    }
    Location location = {0};
    int status = in_main ? 0 : locate(state, function, &location);
    Origin owner = status > 0 ? origin_of_module(graph, location.module) : ORIGIN_MAIN;
    if (status < 0 || owner == ORIGIN_ERROR) {
        status = -1;
    } else if (origin >= ORIGIN_LIBRARY && owner >= ORIGIN_LIBRARY) {
        status = put_name(graph, location.module, location.qualname, location.depth);
    } else {
        graph->lenient = owner != ORIGIN_MAIN;
        status = put_definition(graph, function, origin);
        if (status == 0) {
            status = origin < ORIGIN_LIBRARY ? put_reads(graph, function, in_main) : 0;
        }
    }
    clear_location(&location);
    return status;
}

int walk_method(Graph *graph, PyObject *method)
{
    if (begin(graph, TAG_METHOD, NODE_VALUE) < 0 ||
        put_value(graph, PyMethod_GET_FUNCTION(method), HIDDEN) < 0) {
        return -1;
    }
    return put_value(graph, PyMethod_GET_SELF(method),
                     NAMED(STEP_ATTRIBUTE, graph->state->name.__self__));
}

/* pybind11 keeps a function's record where a method has its owner. */
static bool is_free_function(PyObject *owner)
{
    return owner == NULL || owner == Py_None || PyModule_Check(owner) ||
           PyCapsule_CheckExact(owner) || strstr(Py_TYPE(owner)->tp_name, "pybind11_") != NULL;
}

int walk_builtin(Graph *graph, PyObject *builtin)
{
    const State *state = graph->state;
    PyObject *owner = PyCFunction_GET_SELF(builtin);
    if (!is_free_function(owner)) {
        if (begin(graph, TAG_METHOD, NODE_VALUE) < 0 ||
            put_new(graph, PyObject_GetAttr(builtin, state->name.__name__), HIDDEN) < 0) {
            return -1;
        }
        return put_value(graph, owner, NAMED(STEP_ATTRIBUTE, state->name.__self__));
    }
    PyObject *module = PyObject_GetAttr(builtin, state->name.__module__);
    /* A static method has no module, and only its qualified name tells its class. */
    PyObject *name = module == NULL
                         ? NULL
                         : PyObject_GetAttr(builtin, module == Py_None ? state->name.__qualname__
                                                                       : state->name.__name__);
    int status = name == NULL || origin_of_module(graph, module) == ORIGIN_ERROR
                     ? -1
                     : put_name(graph, module, name, 0);
    Py_XDECREF(name);
    Py_XDECREF(module);
    return status;
}
