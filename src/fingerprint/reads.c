#include "fingerprint/reads.h"

#include "fingerprint/origins.h"
#include "fingerprint/reach.h"
#include "fingerprint/views.h"

typedef struct {
    Graph *graph;
    Reads *reads;
    PyObject *globals;
    PyObject *own_globals; /* the same, unless in_place_of() has changed them */
    PyObject *code, *names, *constants;
    const uint8_t *next, *end;
} Scan;

typedef struct {
    Operation operation;
    size_t argument;
} Instruction;

static Instruction next_instruction(Scan *scan)
{
    const char *operations = PyBytes_AS_STRING(scan->graph->state->bound.opcodes);
    size_t argument = 0;
    while (scan->next + 1 < scan->end) {
        Operation operation = (Operation)operations[scan->next[0]];
        argument = (argument << 8 | scan->next[1]) & UINT32_MAX;
        scan->next += 2;
        if (operation == OP_GLOBAL_SHIFTED || operation == OP_ATTRIBUTE_SHIFTED) {
            return (Instruction){operation == OP_GLOBAL_SHIFTED ? OP_GLOBAL : OP_ATTRIBUTE,
                                 argument >> 1};
        }
        if (operation == OP_PADDING) {
            argument = 0;
        } else if (operation != OP_EXTENDED_ARG) {
            return (Instruction){operation, argument};
        }
    }
    scan->next = scan->end;
    return (Instruction){OP_OTHER, 0};
}

/* Borrowed; NULL if the bytecode is corrupt. */
static PyObject *item(PyObject *tuple, Instruction instruction)
{
    return PyTuple_GetItem(tuple, (Py_ssize_t)instruction.argument);
}

/* Steals the reference to `found`, a dict, which is NULL after an error. */
static int merge(PyObject *into, PyObject *found)
{
    int status = found == NULL ? -1 : PyDict_Update(into, found);
    Py_XDECREF(found);
    return status;
}

/* Steals the reference to `answer`, a pair of whether it reaches torch and a dict, or NULL after an
 * error. Returns the dict as a new reference. */
static PyObject *open_answer(Graph *graph, PyObject *answer)
{
    int reaches_torch;
    PyObject *found = NULL;
    if (answer != NULL && PyArg_ParseTuple(answer, "pO!", &reaches_torch, &PyDict_Type, &found)) {
        graph->reaches_torch |= reaches_torch;
        Py_INCREF(found);
    }
    Py_XDECREF(answer);
    return found;
}

PyObject *names_in(Graph *graph, PyObject *globals)
{
    return open_answer(
        graph, PyObject_CallMethodOneArg(graph->walk, graph->state->name.namespace_of, globals));
}

/* The name of the attribute that the next instruction reads, and then moves past it. Borrowed;
 * NULL if it does something else. */
static PyObject *next_attribute(Scan *scan)
{
    const uint8_t *before = scan->next;
    Instruction instruction = next_instruction(scan);
    if (instruction.operation == OP_ATTRIBUTE) {
        return item(scan->names, instruction);
    }
    scan->next = before;
    return NULL;
}

static bool is_builtin_named(PyObject *value, PyObject *name)
{
    return value != NULL && PyCFunction_Check(value) &&
           text_equals(name, ((PyCFunctionObject *)value)->m_ml->ml_name);
}

/* Notes what is read from a library's module, in case the user has patched it. */
static int read_library(Scan *scan, PyObject *module)
{
    PyObject *name = next_attribute(scan), *names = NULL;
    if (name != NULL && is_builtin_named(PyDict_GetItem(PyModule_GetDict(module), name), name)) {
        return 0;
    }
    if (name == NULL) {
        names = Py_NewRef(scan->names);
    }
    for (; name != NULL; name = next_attribute(scan)) {
        if (append_new(&names, Py_NewRef(name)) < 0) {
            Py_XDECREF(names);
            return -1;
        }
    }
    return append_new(&scan->graph->named, Py_BuildValue("ON", module, names));
}

/* Replaces *value, a module of the user's, by the attribute that is read next, and extends *path.
 * 0 if there is no such attribute, and the whole module counts. */
static int narrow(Scan *scan, PyObject **value, PyObject **path)
{
    /* A subclass may have properties, which its namespace does not show. */
    PyObject *name = PyModule_CheckExact(*value) ? next_attribute(scan) : NULL;
    if (name == NULL) {
        return PyErr_Occurred() ? -1 : 0;
    }
    PyObject *globals = PyModule_GetDict(*value);
    PyObject *names = in_place_of(scan->graph, globals, globals);
    if (names == NULL) {
        return -1;
    }
    PyObject *attribute = Py_XNewRef(PyDict_GetItem(names, name));
    /* A lazy submodule is here only after its first use, which must not change what counts. */
    if (attribute != NULL && PyModule_Check(attribute) &&
        PyDict_GetItem(names, scan->graph->state->name.__getattr__) != NULL) {
        Py_CLEAR(attribute);
    }
    Py_DECREF(names);
    if (attribute == NULL) {
        return 0;
    }
    int status = note_opened(scan->graph, *value);
    Py_SETREF(*value, attribute);
    if (status == 0) {
        Py_SETREF(*path, PyUnicode_FromFormat("%U.%U", *path, name));
    }
    return status < 0 || *path == NULL ? -1 : 1;
}

static int read_chain(Scan *scan, PyObject *name, PyObject *global)
{
    PyObject *path = Py_NewRef(name), *value = Py_NewRef(global);
    int status = 1;
    while (status > 0 && PyModule_Check(value)) {
        Origin origin = origin_of_module(scan->graph, value);
        if (origin == ORIGIN_ERROR) {
            status = -1;
        } else if (origin >= ORIGIN_LIBRARY) {
            status = read_library(scan, value);
        } else {
            status = narrow(scan, &value, &path);
        }
    }
    if (status >= 0) {
        status = PyDict_SetItem(path == name ? scan->reads->globals : scan->reads->imported, path,
                                value);
    }
    Py_XDECREF(path);
    Py_DECREF(value);
    return status;
}

/* `wanted` holds the names that a `from` import takes, or is None. */
static int read_import(Scan *scan, PyObject *name, PyObject *level, PyObject *wanted)
{
    Graph *graph = scan->graph;
    if (graph->named == NULL && (graph->named = PyList_New(0)) == NULL) {
        return -1;
    }
    PyObject *found = open_answer(
        graph, PyObject_CallMethodObjArgs(graph->walk, graph->state->name.import_for, name, level,
                                          wanted, scan->code, scan->globals, graph->named, NULL));
    graph->reaches_unseen_code |= found != NULL && PyDict_GET_SIZE(found) > 0;
    return merge(scan->reads->imported, found);
}

/* Whether Python, or an interactive shell, put this value in builtins. */
static bool is_usual_builtin(PyObject *value, PyObject *name)
{
    static const char *const others[] = {
        "Ellipsis",       "NotImplemented", "IOError",   "EnvironmentError",
        "ExceptionGroup", "__debug__",      "__name__",  "__doc__",
        "__package__",    "__spec__",       "copyright", "credits",
        "license",        "exit",           "quit",      "help",
        "input",          "get_ipython",    "display",   "__IPYTHON__",
    };
    if (is_builtin_named(value, name) ||
        (PyType_Check(value) && !PyType_HasFeature((PyTypeObject *)value, Py_TPFLAGS_HEAPTYPE) &&
         text_equals(name, ((PyTypeObject *)value)->tp_name))) {
        return true;
    }
    for (size_t i = 0; i < sizeof others / sizeof others[0]; i++) {
        if (text_equals(name, others[i])) {
            return true;
        }
    }
    return false;
}

static int read_global(Scan *scan, PyObject *name)
{
    const State *state = scan->graph->state;
    PyObject *value = PyDict_GetItem(scan->globals, name);
    PyObject *builtin = PyDict_GetItem(PyEval_GetBuiltins(), name);
    /* dill copies builtins into the globals of a function that it loads. */
    if (value != NULL && value != builtin) {
        return read_chain(scan, name, value);
    }
    if (builtin != NULL && !is_usual_builtin(builtin, name)) {
        return read_chain(scan, name, builtin);
    }
    if (text_equals(name, "globals")) {
        return merge(scan->reads->globals, names_in(scan->graph, scan->own_globals));
    }
    if (text_equals(name, "eval") || text_equals(name, "exec")) {
        return merge(scan->reads->globals,
                     PyObject_CallFunctionObjArgs(state->bound.names_in_source, scan->code,
                                                  scan->globals, NULL));
    }
    return 0;
}

/* An import is preceded by two constants: its level, and the names to take or None. */
static int read_import_statement(Scan *scan, PyObject *name, const Instruction before[2])
{
    if (before[1].operation != OP_CONSTANT ||
        (before[0].operation != OP_CONSTANT && before[0].operation != OP_SMALL_INT)) {
        PyErr_Format(PyExc_ValueError, "its import of %U has bytecode of an unknown form", name);
        return -1;
    }
    PyObject *level = before[0].operation == OP_SMALL_INT
                          ? PyLong_FromSize_t(before[0].argument)
                          : Py_XNewRef(item(scan->constants, before[0]));
    PyObject *wanted = level == NULL ? NULL : item(scan->constants, before[1]);
    int status = wanted == NULL ? -1 : read_import(scan, name, level, wanted);
    Py_XDECREF(level);
    return status;
}

/* `import_module("name")` and `__import__("name")`, which have None for a level. */
static int read_import_call(Scan *scan, Instruction callee, Instruction argument)
{
    PyObject *function = item(scan->names, callee), *name = item(scan->constants, argument);
    if (function == NULL || name == NULL) {
        return -1;
    }
    bool imports = text_equals(function, "import_module") || text_equals(function, "__import__");
    return imports && PyUnicode_Check(name) ? read_import(scan, name, Py_None, Py_None) : 0;
}

static int read_instruction(Scan *scan, Instruction instruction, const Instruction before[2])
{
    if (instruction.operation == OP_CONSTANT &&
        (before[1].operation == OP_GLOBAL || before[1].operation == OP_ATTRIBUTE)) {
        return read_import_call(scan, before[1], instruction);
    }
    if (instruction.operation != OP_GLOBAL && instruction.operation != OP_IMPORT) {
        return 0;
    }
    PyObject *name = item(scan->names, instruction);
    if (name == NULL) {
        return -1;
    }
    if (instruction.operation == OP_IMPORT) {
        return read_import_statement(scan, name, before);
    }
    Scan ahead = *scan;
    return read_global(&ahead, name);
}

static int scan_instructions(Scan *scan)
{
    Instruction before[2] = {{OP_OTHER, 0}, {OP_OTHER, 0}};
    while (scan->next < scan->end) {
        Instruction instruction = next_instruction(scan);
        if (read_instruction(scan, instruction, before) < 0) {
            return -1;
        }
        before[0] = before[1];
        before[1] = instruction;
    }
    return 0;
}

static int scan_code(Scan scan, PyObject *code)
{
    if (Py_EnterRecursiveCall(" while reading nested functions") != 0) {
        return -1;
    }
    scan.code = code;
    scan.names = ((PyCodeObject *)code)->co_names;
    scan.constants = ((PyCodeObject *)code)->co_consts;
    /* The Walk may have replaced parts of a model's config, which this code could read. */
    int names_config = PySequence_Contains(scan.names, scan.graph->state->name.config);
    if (names_config < 0 || (names_config && append_new(&scan.graph->named, Py_NewRef(code)) < 0)) {
        Py_LeaveRecursiveCall();
        return -1;
    }
    PyObject *bytecode = PyObject_GetAttr(code, scan.graph->state->name.co_code);
    int status = -1;
    if (bytecode != NULL) {
        scan.next = (const uint8_t *)PyBytes_AS_STRING(bytecode);
        scan.end = scan.next + PyBytes_GET_SIZE(bytecode);
        status = scan_instructions(&scan);
        Py_DECREF(bytecode);
    }
    for (Py_ssize_t i = 0; status == 0 && i < PyTuple_GET_SIZE(scan.constants); i++) {
        if (PyCode_Check(PyTuple_GET_ITEM(scan.constants, i))) {
            status = scan_code(scan, PyTuple_GET_ITEM(scan.constants, i));
        }
    }
    Py_LeaveRecursiveCall();
    return status;
}

int find_reads(Graph *graph, PyObject *function, Reads *reads)
{
    reads->globals = PyDict_New();
    reads->imported = PyDict_New();
    if (reads->globals == NULL || reads->imported == NULL) {
        return -1;
    }
    Scan scan = {.graph = graph, .reads = reads, .own_globals = PyFunction_GET_GLOBALS(function)};
    scan.globals = in_place_of(graph, scan.own_globals, scan.own_globals);
    if (scan.globals == NULL) {
        return -1;
    }
    PyObject *code = Py_NewRef(PyFunction_GET_CODE(function));
    int status = scan_code(scan, code);
    Py_DECREF(code);
    Py_DECREF(scan.globals);
    return status;
}
