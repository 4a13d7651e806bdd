#include "fingerprint/failures.h"

static PyObject *take_exception(void)
{
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    if (traceback != NULL) {
        PyException_SetTraceback(value, traceback);
    }
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return value;
}

int fail_node(Graph *graph, size_t index)
{
    /* A timeout is raised by a signal handler, and says nothing of the object. */
    if (!PyErr_ExceptionMatches(PyExc_Exception) || PyErr_ExceptionMatches(PyExc_MemoryError) ||
        PyErr_ExceptionMatches(PyExc_TimeoutError)) {
        return -1;
    }
    Node *node = node_at(graph, index);
    const char *name = Py_TYPE(node->object)->tp_name;
    Py_XSETREF(node->error, take_exception());
    node->read = NULL;
    node->length = -1;
    node->edge_count = 0;
    node->tag = TAG_FAILED;
    node->sharing = NODE_VALUE;
    node->payload = graph->payloads.size;
    node->payload_size = 1 + strlen(name);
    return buffer_add_byte(&graph->payloads, TAG_FAILED) < 0
               ? -1
               : buffer_add(&graph->payloads, name, node->payload_size - 1);
}

PyObject *edge_tuple(const Edge *edge, PyObject *extra)
{
    return edge->name != NULL ? Py_BuildValue("iON", edge->step, edge->name, extra)
                              : Py_BuildValue("inN", edge->step, edge->index, extra);
}

typedef struct {
    const Edge *edge; /* the one that first led here; NULL for the root and the unreached */
    uint32_t parent;
} Arrival;

static void raise_at(const Graph *graph, const Arrival *arrivals, uint32_t root, uint32_t failed)
{
    PyObject *steps = PyList_New(0);
    for (uint32_t at = failed; steps != NULL && at != root; at = arrivals[at].parent) {
        PyObject *step = edge_tuple(arrivals[at].edge, Py_NewRef(node_at(graph, at)->object));
        if (step == NULL || PyList_Append(steps, step) < 0) {
            Py_CLEAR(steps);
        }
        Py_XDECREF(step);
    }
    if (steps == NULL || PyList_Reverse(steps) < 0) {
        Py_XDECREF(steps);
        return;
    }
    PyObject *error =
        PyObject_CallFunctionObjArgs(graph->state->bound.failure, node_at(graph, 0)->object, steps,
                                     node_at(graph, failed)->error, NULL);
    if (error != NULL) {
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    }
    Py_XDECREF(error);
    Py_DECREF(steps);
}

static int search(const Graph *graph, uint32_t root, Arrival *arrivals, uint32_t *queue)
{
    size_t queued = 0;
    queue[queued++] = root;
    for (size_t next = 0; next < queued; next++) {
        const Node *node = node_at(graph, queue[next]);
        if (node->error != NULL) {
            raise_at(graph, arrivals, root, queue[next]);
            return -1;
        }
        for (size_t i = 0; i < node->edge_count; i++) {
            const Edge *edge = edge_of(graph, node, i);
            if (!edge->lenient && edge->node != root && arrivals[edge->node].edge == NULL) {
                arrivals[edge->node] = (Arrival){edge, queue[next]};
                queue[queued++] = edge->node;
            }
        }
    }
    return 0;
}

int raise_failure(const Graph *graph, uint32_t root)
{
    size_t count = node_count(graph), first = 0;
    while (first < count && node_at(graph, first)->error == NULL) {
        first++;
    }
    if (first == count) {
        return 0;
    }
    Arrival *arrivals = PyMem_Calloc(count, sizeof *arrivals);
    uint32_t *queue = PyMem_Calloc(count, sizeof *queue);
    int status = -1;
    if (arrivals == NULL || queue == NULL) {
        PyErr_NoMemory();
    } else {
        status = search(graph, root, arrivals, queue);
    }
    PyMem_Free(arrivals);
    PyMem_Free(queue);
    return status;
}
