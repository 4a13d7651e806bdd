#include "fingerprint/functions.h"

#include "fingerprint/attributes.h"
#include "fingerprint/containers.h"
#include "fingerprint/origins.h"
#include "fingerprint/reads.h"
#include "fingerprint/views.h"
#include "reduce/named.h"

/* The variables in which a library's closures keep a cache, such as functools.singledispatch. */
static int is_memo(const Graph *graph, Origin origin, PyObject *name)
{
    return origin == ORIGIN_LIBRARY ? PySet_Contains(graph->state->bound.memo_variables, name) : 0;
}

/* Sets *value to a new reference, or to NULL for an empty cell. */
static int read_cell(const Graph *graph, PyObject *cell, PyObject **value)
{
    *value = Py_XNewRef(PyCell_GET(cell));
    if (*value == NULL || PyDict_GET_SIZE(graph->overrides) == 0) {
        return 0;
    }
    PyObject *name = graph->state->name.cell_contents;
    PyObject *entries = Py_BuildValue("{ON}", name, *value);
    *value = NULL;
    if (entries == NULL) {
        return -1;
    }
    Py_SETREF(entries, in_place_of(graph, cell, entries));
    if (entries == NULL) {
        return -1;
    }
    *value = Py_XNewRef(PyDict_GetItem(entries, name));
    Py_DECREF(entries);
    return 0;
}

static int put_cell(Graph *graph, PyObject *function, PyObject *cell, PyObject *name)
{
    PyObject *value;
    if (read_cell(graph, cell, &value) < 0) {
        return -1;
    }
    if (value == NULL) {
        return put_number(graph, 0);
    }
    if (PyModule_Check(value) &&
        append_new(&graph->named, PyTuple_Pack(2, value, PyFunction_GET_CODE(function))) < 0) {
        Py_DECREF(value);
        return -1;
    }
    return put_new(graph, value, NAMED(STEP_CLOSURE, name));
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
        int memo = name == NULL ? -1 : is_memo(graph, origin, name);
        if (memo < 0) {
            status = -1;
        } else if (memo) {
            status = put_number(graph, 0);
        } else {
            status = put_cell(graph, function, PyTuple_GET_ITEM(cells, i), name);
        }
    }
    Py_XDECREF(names);
    Py_DECREF(cells);
    return status;
}

static int put_reads(Graph *graph, PyObject *function)
{
    Reads reads;
    int status = find_reads(graph, function, &reads);
    if (status == 0) {
        status = put_items(graph, reads.globals, STEP_GLOBAL);
    }
    graph->unseen = true;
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

/* A dataclass's own __init__ has annotations, which only repeat those of its class. */
static bool has_annotations(PyObject *function)
{
    const PyFunctionObject *fields = (PyFunctionObject *)function;
#if PY_VERSION_HEX >= 0x030B0000
    if (text_equals(((PyCodeObject *)fields->func_code)->co_qualname,
                    "__create_fn__.<locals>.__init__")) {
        return false;
    }
#endif
#if PY_VERSION_HEX >= 0x030E0000
    if (fields->func_annotate != NULL) {
        return true;
    }
#endif
    return fields->func_annotations != NULL;
}

static int put_users_function(Graph *graph, PyObject *function, Origin origin)
{
    graph->reaches_unseen_code |= graph->unseen;
    if (put_definition(graph, function, origin) < 0 ||
        (has_annotations(function) &&
         put_extra(graph, PyObject_CallOneArg(graph->state->bound.annotations_of, function)) < 0)) {
        return -1;
    }
    return put_reads(graph, function);
}

/* Of its globals, only those count that are state and not the library's code. */
static int put_library_closure(Graph *graph, PyObject *function, Origin origin)
{
    if (put_definition(graph, function, origin) < 0) {
        return -1;
    }
    if (graph->unseen || origin == ORIGIN_TORCH) {
        return 0;
    }
    PyObject *globals = PyObject_CallFunctionObjArgs(graph->state->bound.installed_globals,
                                                     function, graph->walk, NULL);
    if (globals == NULL) {
        return -1;
    }
    int status = 0;
    if (PyDict_GET_SIZE(globals) > 0) {
        status = put_extension(graph) < 0 ? -1 : put_items(graph, globals, STEP_GLOBAL);
    }
    Py_DECREF(globals);
    return status;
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

static bool is_generated(PyObject *function)
{
    PyObject *filename = ((PyCodeObject *)PyFunction_GET_CODE(function))->co_filename;
    return PyUnicode_GET_LENGTH(filename) > 0 && PyUnicode_READ_CHAR(filename, 0) == '<';
}

/* By its file, since functools.wraps changes __module__. Generated code, and code that
 * cloudpickle has carried, has a name such as "<string>" in place of one. */
Origin origin_of_function(Graph *graph, PyObject *function)
{
    PyObject *home = imported_home(graph->state, function);
    /* The running script is the user's, even if `python -m` found it in an installed package. */
    PyObject *script = PyDict_GetItemString(PyImport_GetModuleDict(), "__main__");
    if (home == NULL && script != NULL && PyModule_Check(script) &&
        PyModule_GetDict(script) == PyFunction_GET_GLOBALS(function)) {
        return ORIGIN_MAIN;
    }
    PyObject *filename = ((PyCodeObject *)PyFunction_GET_CODE(function))->co_filename;
    return is_generated(function) && home != NULL ? origin_of_module(graph, home)
                                                  : origin_of_file(graph, filename);
}

/* Some libraries generate code that holds addresses. 1 if something else was written for it. */
static int put_stand_in(Graph *graph, PyObject *function)
{
    PyObject *stand_in = PyObject_CallOneArg(graph->state->bound.stand_in_for, function);
    if (stand_in == NULL || stand_in == Py_None) {
        Py_XDECREF(stand_in);
        return stand_in == NULL ? -1 : 0;
    }
    Location location;
    int status = locate(graph->state, function, &location);
    graph->unseen = status > 0 && location.found == function && !is_main_name(location.module);
    graph->reaches_unseen_code |= graph->unseen;
    clear_location(&location);
    if (status >= 0) {
        status =
            begin(graph, TAG_FUNCTION, NODE_VALUE) < 0 ? -1 : put_value(graph, stand_in, HIDDEN);
    }
    Py_DECREF(stand_in);
    return status < 0 ? -1 : 1;
}

/* A library's function counts by name if it has one. A closure that a library made, such as a
 * decorator, counts by value. */
int walk_function(Graph *graph, PyObject *function)
{
    const State *state = graph->state;
    graph->reaches_code = true;
    int replaced = is_generated(function) ? put_stand_in(graph, function) : 0;
    if (replaced != 0) {
        return replaced < 0 ? -1 : 0;
    }
    Origin origin = origin_of_function(graph, function);
    if (origin == ORIGIN_ERROR ||
        (origin >= ORIGIN_LIBRARY && append_new(&graph->named, Py_NewRef(function)) < 0)) {
        return -1;
    }
    Location location = {0};
    int status = imported_home(state, function) == NULL ? 0 : locate(state, function, &location);
    Origin owner = status > 0 ? origin_of_module(graph, location.module) : ORIGIN_MAIN;
    graph->unseen = owner != ORIGIN_MAIN && location.found == function;
    if (status < 0 || owner == ORIGIN_ERROR) {
        status = -1;
    } else if (origin < ORIGIN_LIBRARY) {
        status = put_users_function(graph, function, origin);
    } else if (owner < ORIGIN_LIBRARY) {
        status = put_library_closure(graph, function, origin);
    } else {
        status = put_name(graph, location.module, location.qualname, location.depth);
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
