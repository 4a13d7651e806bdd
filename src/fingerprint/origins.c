#include "fingerprint/origins.h"

static Origin ask(Graph *graph, PyObject *function, PyObject *subject)
{
    PyObject *answer = PyObject_CallOneArg(function, subject);
    Origin origin = answer == NULL ? ORIGIN_ERROR : (Origin)PyLong_AsLong(answer);
    Py_XDECREF(answer);
    if (origin == ORIGIN_TORCH) {
        graph->reaches_torch = true;
    }
    return origin;
}

Origin origin_of_file(Graph *graph, PyObject *filename)
{
    return ask(graph, graph->state->bound.file_origin, filename);
}

/* Most names in a model are these, and need no call. */
static bool is_in_torch(PyObject *name)
{
    static const char prefix[] = "torch.";
    if (name == NULL || !PyUnicode_Check(name) || !PyUnicode_IS_ASCII(name)) {
        return false;
    }
    return text_equals(name, "torch") ||
           strncmp(PyUnicode_DATA(name), prefix, sizeof prefix - 1) == 0;
}

Origin origin_of_module(Graph *graph, PyObject *module_or_name)
{
    PyObject *name = module_or_name;
    if (PyModule_Check(name)) {
        name = PyDict_GetItem(PyModule_GetDict(name), graph->state->name.__name__);
    }
    if (is_in_torch(name)) {
        graph->reaches_torch = true;
        return ORIGIN_TORCH;
    }
    if (is_main_name(module_or_name)) {
        return ORIGIN_MAIN;
    }
    return ask(graph, graph->state->bound.module_origin, module_or_name);
}

bool is_main_name(PyObject *name)
{
    return text_equals(name, "__main__") || text_equals(name, "__mp_main__");
}

int put_name(Graph *graph, PyObject *module, PyObject *name, Py_ssize_t depth)
{
    if (begin(graph, TAG_NAME, NODE_VALUE) < 0 || put_value(graph, module, HIDDEN) < 0 ||
        put_value(graph, name, HIDDEN) < 0) {
        return -1;
    }
    return put_number(graph, (uint64_t)depth);
}
