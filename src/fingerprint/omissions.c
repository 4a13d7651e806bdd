#include "fingerprint/omissions.h"

static PyObject *label_name(Label label)
{
    return label.name != NULL ? Py_NewRef(label.name) : PyLong_FromSsize_t(label.index);
}

int forget_labels(Graph *graph)
{
    while (graph->labels == NULL || (size_t)PyList_GET_SIZE(graph->labels) <= graph->current) {
        if (append_new(&graph->labels, PyList_New(0)) < 0) {
            return -1;
        }
    }
    return PyList_SetSlice(PyList_GET_ITEM(graph->labels, graph->current), 0, PY_SSIZE_T_MAX, NULL);
}

int note_label(Graph *graph, Label label, int64_t target)
{
    PyObject *labels = PyList_GET_ITEM(graph->labels, graph->current);
    return append_new(&labels,
                      Py_BuildValue("iNL", label.step, label_name(label), (long long)target));
}

int is_omitted(const Graph *graph, Label label)
{
    if (PyDict_GET_SIZE(graph->omitted) == 0) {
        return 0;
    }
    PyObject *index = PyLong_FromUnsignedLong(graph->current);
    if (index == NULL) {
        return -1;
    }
    PyObject *labels = PyDict_GetItem(graph->omitted, index);
    Py_DECREF(index);
    if (labels == NULL) {
        return 0;
    }
    PyObject *key = Py_BuildValue("iN", label.step, label_name(label));
    if (key == NULL) {
        return -1;
    }
    int found = PySet_Contains(labels, key);
    Py_DECREF(key);
    return found;
}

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
