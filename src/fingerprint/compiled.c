#include "fingerprint/compiled.h"

#include "fingerprint/attributes.h"
#include "fingerprint/containers.h"
#include "fingerprint/modules.h"
#include "reduce/attributes.h"
#include "reduce/recognise.h"

static bool arguments_count(const Graph *graph, const Record *record)
{
    return graph->counts_arguments && record->kind == RECORD_COMPILE &&
           PyDict_GET_SIZE(record->arguments) > 0;
}

/* As recognise(), and sets *own to a new dict of the wrapper's own attributes. */
static int open_wrapper(Graph *graph, PyObject *object, Wrapper *wrapper, PyObject **own)
{
    const State *state = graph->state;
    int found = recognise(state, object, wrapper);
    if (found <= 0) {
        return found;
    }
    graph->reaches_torch = true;
    *own = PyFunction_Check(object)
               ? function_wrapper_state(state, object)
               : module_wrapper_state(state, object, (PyObject *)wrapper->record);
    if (*own == NULL) {
        clear_wrapper(wrapper);
        return -1;
    }
    if (!PyFunction_Check(object) && PyDict_GET_SIZE(*own) > 0) {
        /* The original is among the children, and has an edge of its own. */
        PyObject *children = PyDict_GetItem(*own, state->bound.children_name);
        children = children == NULL ? NULL : PyDict_Copy(children);
        if (children != NULL && PyDict_DelItem(children, state->bound.original_name) == 0) {
            (void)PyDict_SetItem(*own, state->bound.children_name, children);
        }
        Py_XDECREF(children);
    }
    if (PyErr_Occurred()) {
        Py_CLEAR(*own);
        clear_wrapper(wrapper);
        return -1;
    }
    return 1;
}

static bool adds_nothing(const Graph *graph, const Wrapper *wrapper, PyObject *own)
{
    return !arguments_count(graph, wrapper->record) && PyDict_GET_SIZE(own) == 0;
}

PyObject *under_uncounted_wrapper(Graph *graph, PyObject *object)
{
    Wrapper wrapper;
    PyObject *own = NULL;
    int found = open_wrapper(graph, object, &wrapper, &own);
    if (found <= 0) {
        return found < 0 ? NULL : Py_NewRef(object);
    }
    PyObject *result = Py_NewRef(adds_nothing(graph, &wrapper, own) ? wrapper.original : object);
    Py_DECREF(own);
    clear_wrapper(&wrapper);
    return result;
}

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
