#include "fingerprint/compiled.h"

#include "fingerprint/attributes.h"
#include "fingerprint/containers.h"
#include "fingerprint/modules.h"
#include "fingerprint/wrappers.h"

/* Options are written in line: whether two wrappers share that dict is an accident. */
static int put_arguments(Graph *graph, PyObject *arguments)
{
    int status = put_number(graph, (uint64_t)PyDict_GET_SIZE(arguments));
    PyObject *name, *value;
    for (Py_ssize_t at = 0; status == 0 && PyDict_Next(arguments, &at, &name, &value);) {
        if (put_value(graph, name, HIDDEN) < 0) {
            return -1;
        }
        status = text_equals(name, "options") && PyDict_Check(value)
                     ? put_items(graph, value, STEP_ARGUMENT)
                     : put_value(graph, value, NAMED(STEP_ARGUMENT, name));
    }
    return status;
}

static int put_wrapper(Graph *graph, PyObject *object, const Wrapper *wrapper, PyObject *own)
{
    if (begin(graph, TAG_COMPILED, PyDict_GET_SIZE(own) > 0 ? NODE_IDENTITY : NODE_VALUE) < 0 ||
        put_value(graph, wrapper->original, HIDDEN) < 0) {
        return -1;
    }
    if (!arguments_count(graph, wrapper->record)) {
        if (put_number(graph, 0) < 0) {
            return -1;
        }
    } else if (put_arguments(graph, wrapper->record->arguments) < 0 ||
               append_new(&graph->named, Py_NewRef(wrapper->record)) < 0) {
        return -1;
    }
    PyObject *ignored = graph->state->bound.function_marks;
    return PyFunction_Check(object) ? put_attributes(graph, own, ignored)
                                    : put_module_attributes(graph, own, ignored);
}

int walk_compiled(Graph *graph, PyObject *object)
{
    Wrapper wrapper;
    PyObject *own = NULL;
    int found = open_wrapper(graph, object, &wrapper, &own);
    if (found <= 0) {
        return found;
    }
    int status = adds_nothing(graph, &wrapper, own) ? put_alias(graph, Py_NewRef(wrapper.original))
                                                    : put_wrapper(graph, object, &wrapper, own);
    Py_DECREF(own);
    clear_wrapper(&wrapper);
    return status < 0 ? -1 : 1;
}
