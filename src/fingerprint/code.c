#include "fingerprint/code.h"

#include "fingerprint/containers.h"

/* The others say where the code was written, or which __future__ features its file had. */
enum {
    COUNTED_FLAGS = CO_VARARGS | CO_VARKEYWORDS | CO_GENERATOR | CO_COROUTINE |
        CO_ITERABLE_COROUTINE | CO_ASYNC_GENERATOR,
};

static int put_field(Graph *graph, PyObject *code, PyObject *name)
{
    PyObject *field = PyObject_GetAttr(code, name);
    if (field == NULL) {
        return -1;
    }
    int status = PyBytes_Check(field)
                     ? put_bytes(graph, PyBytes_AS_STRING(field), (size_t)PyBytes_GET_SIZE(field))
                     : put_sequence(graph, field);
    Py_DECREF(field);
    return status;
}

int walk_code(Graph *graph, PyObject *code)
{
    const State *state = graph->state;
    const PyCodeObject *fields = (PyCodeObject *)code;
    graph->reaches_code = true;
    int status = begin(graph, TAG_CODE, NODE_VALUE);
    const int numbers[] = {fields->co_argcount, fields->co_posonlyargcount,
                           fields->co_kwonlyargcount, fields->co_flags & COUNTED_FLAGS};
    for (size_t i = 0; status == 0 && i < sizeof numbers / sizeof numbers[0]; i++) {
        status = put_number(graph, (uint64_t)numbers[i]);
    }
    /* co_code is the bytecode as compiled, free of what the interpreter has specialised. */
    PyObject *names[] = {
        state->name.co_code,           state->name.co_consts,   state->name.co_names,
        state->name.co_varnames,       state->name.co_freevars, state->name.co_cellvars,
#if PY_VERSION_HEX >= 0x030B0000
        state->name.co_exceptiontable,
#endif
    };
    for (size_t i = 0; status == 0 && i < sizeof names / sizeof names[0]; i++) {
        status = put_field(graph, code, names[i]);
    }
    return status;
}
