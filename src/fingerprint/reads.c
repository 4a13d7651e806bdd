#include "fingerprint/reads.h"

#include "fingerprint/origins.h"

/* The opcodes binding maps each opcode to one of these. `bytecode.py` has the same order. */
typedef enum {
    OP_OTHER,
    OP_PADDING,
    OP_EXTENDED_ARG,
    OP_GLOBAL,
    OP_GLOBAL_SHIFTED, /* the argument's lowest bit is a flag */
    OP_ATTRIBUTE,
    OP_ATTRIBUTE_SHIFTED,
    OP_CONSTANT,
    OP_SMALL_INT,
    OP_IMPORT,
} Operation;

typedef struct {
    Graph *graph;
    Reads *reads;
    PyObject *globals;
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

/* Takes over `found`, a dict, which is NULL after an error. */
static int merge(PyObject *into, PyObject *found)
{
    int status = found == NULL ? -1 : PyDict_Update(into, found);
    Py_XDECREF(found);
    return status;
}

/* The attribute of a user's module that the next instruction reads, as a new reference, and then
 * moves past it and extends *path. NULL if there is none, and the whole module counts. */
static PyObject *next_module_attribute(Scan *scan, PyObject *module, PyObject **path)
{
    const uint8_t *before = scan->next;
    Instruction instruction = next_instruction(scan);
    if (instruction.operation == OP_ATTRIBUTE) {
        Origin origin = origin_of_module(scan->graph, module);
        PyObject *name =
            origin == ORIGIN_USER || origin == ORIGIN_MAIN ? item(scan->names, instruction) : NULL;
        PyObject *value = name == NULL ? NULL : PyDict_GetItem(PyModule_GetDict(module), name);
        if (value != NULL) {
            Py_SETREF(*path, PyUnicode_FromFormat("%U.%U", *path, name));
            return *path == NULL ? NULL : Py_NewRef(value);
        }
    }
    scan->next = before;
    return NULL;
}

static int read_chain(Scan *scan, PyObject *name, PyObject *global)
{
    PyObject *path = Py_NewRef(name), *value = Py_NewRef(global), *attribute;
    /* A subclass may have properties, which its namespace does not show. */
    while (PyModule_CheckExact(value) &&
           (attribute = next_module_attribute(scan, value, &path)) != NULL) {
        Py_SETREF(value, attribute);
    }
    int status = PyErr_Occurred()
                     ? -1
                     : PyDict_SetItem(path == name ? scan->reads->globals : scan->reads->imported,
                                      path, value);
    Py_XDECREF(path);
    Py_DECREF(value);
    return status;
}

static int read_global(Scan *scan, PyObject *name)
{
    const State *state = scan->graph->state;
    PyObject *value = PyDict_GetItem(scan->globals, name);
    /* dill copies builtins into the globals of a function that it loads. */
    if (value != NULL && value != PyDict_GetItem(PyEval_GetBuiltins(), name)) {
        return read_chain(scan, name, value);
    }
    if (text_equals(name, "globals")) {
        return merge(scan->reads->globals,
                     PyObject_CallOneArg(state->bound.namespace_of, scan->globals));
    }
    if (text_equals(name, "eval") || text_equals(name, "exec")) {
        return merge(scan->reads->globals,
                     PyObject_CallFunctionObjArgs(state->bound.names_in_source, scan->code,
                                                  scan->globals, NULL));
    }
    return 0;
}

/* An import is preceded by two constants: its level, and the names to take or None. */
static int read_import(Scan *scan, PyObject *name, const Instruction before[2])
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
    PyObject *answer = wanted == NULL
                           ? NULL
                           : PyObject_CallFunctionObjArgs(scan->graph->state->bound.import_for,
                                                          name, level, wanted, scan->globals, NULL);
    int origin, status = -1;
    PyObject *found;
    if (answer != NULL && PyArg_ParseTuple(answer, "iO!", &origin, &PyDict_Type, &found)) {
        scan->graph->reaches_torch |= origin == ORIGIN_TORCH;
        status = PyDict_Update(scan->reads->imported, found);
    }
    Py_XDECREF(answer);
    Py_XDECREF(level);
    return status;
}

static int scan_instructions(Scan *scan)
{
    Instruction before[2] = {{OP_OTHER, 0}, {OP_OTHER, 0}};
    while (scan->next < scan->end) {
        Instruction instruction = next_instruction(scan);
        if (instruction.operation == OP_GLOBAL || instruction.operation == OP_IMPORT) {
            PyObject *name = item(scan->names, instruction);
            if (name == NULL ||
                (instruction.operation == OP_GLOBAL ? read_global(scan, name)
                                                    : read_import(scan, name, before)) < 0) {
                return -1;
            }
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
    PyObject *code = Py_NewRef(PyFunction_GET_CODE(function));
    Scan scan = {.graph = graph, .reads = reads, .globals = PyFunction_GET_GLOBALS(function)};
    int status = scan_code(scan, code);
    Py_DECREF(code);
    return status;
}
