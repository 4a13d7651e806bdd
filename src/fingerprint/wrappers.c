#include "fingerprint/wrappers.h"

#include "reduce/attributes.h"

bool arguments_count(const Graph *graph, const Record *record)
{
    return graph->counts_arguments && record->kind == RECORD_COMPILE &&
           PyDict_GET_SIZE(record->arguments) > 0;
}

int open_wrapper(Graph *graph, PyObject *object, Wrapper *wrapper, PyObject **own)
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

bool adds_nothing(const Graph *graph, const Wrapper *wrapper, PyObject *own)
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
