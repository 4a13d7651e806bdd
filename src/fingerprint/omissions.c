#include "fingerprint/omissions.h"

int apply_omissions(Graph *graph)
{
    PyObject *root = PyLong_FromUnsignedLong(graph->root);
    if (root == NULL) {
        return -1;
    }
    PyObject *holders = PyObject_CallMethodObjArgs(
        graph->walk, graph->state->name.omit, node_at(graph, 0)->object, root, graph->labels, NULL);
    Py_DECREF(root);
    if (holders == NULL) {
        return -1;
    }
    int status = 0;
    for (Py_ssize_t i = 0; status == 0 && i < PyList_GET_SIZE(holders); i++) {
        status = refill(graph, (uint32_t)PyLong_AsUnsignedLong(PyList_GET_ITEM(holders, i)));
    }
    Py_DECREF(holders);
    return status;
}
