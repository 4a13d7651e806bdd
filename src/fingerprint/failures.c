#include "fingerprint/failures.h"

#include "fingerprint/attributes.h"
#include "fingerprint/reach.h"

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
    if (graph->interrupted || !PyErr_ExceptionMatches(PyExc_Exception) ||
        PyErr_ExceptionMatches(PyExc_MemoryError)) {
        return -1;
    }
    Node *node = node_at(graph, index);
    Py_XSETREF(node->error, take_exception());
    int refuses = truth_of(PyObject_CallFunctionObjArgs(graph->state->bound.is_refusal, node->error,
                                                        graph->refused ? Py_True : Py_False, NULL));
    if (refuses < 0) {
        return -1;
    }
    const char *name = Py_TYPE(node->object)->tp_name;
    graph->refused = false;
    node->refuses = refuses;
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

int put_remains(Graph *graph)
{
    const Node *node = node_at(graph, graph->current);
    if (!node->refuses) {
        return 0;
    }
    graph->unseen = true;
    return put_extra(graph, PyObject_CallOneArg(graph->state->bound.remains_of, node->object));
}

PyObject *edge_tuple(const Edge *edge, PyObject *extra)
{
    return edge->name != NULL ? Py_BuildValue("iON", edge->step, edge->name, extra)
                              : Py_BuildValue("inN", edge->step, edge->index, extra);
}

/* The error of a failed node, worded with its path, as a new reference. */
static PyObject *error_at(const Graph *graph, const Arrival *arrivals, uint32_t failed)
{
    PyObject *error = NULL, *steps = PyList_New(0);
    if (steps == NULL) {
        return NULL;
    }
    for (uint32_t at = failed; at != graph->root; at = arrivals[at].parent) {
        PyObject *reached = Py_NewRef(node_at(graph, at)->object);
        if (append_new(&steps, edge_tuple(arrivals[at].edge, reached)) < 0) {
            goto done;
        }
    }
    if (PyList_Reverse(steps) == 0) {
        error = PyObject_CallFunctionObjArgs(graph->state->bound.failure, node_at(graph, 0)->object,
                                             steps, node_at(graph, failed)->error, NULL);
    }
done:
    Py_DECREF(steps);
    return error;
}

static bool has_failed(const Node *node)
{
    return node->error != NULL && node->reach != REACH_NONE;
}

static int raise_nearest(const Graph *graph, const Arrival *arrivals)
{
    const Node *nearest = NULL;
    for (size_t i = 0; i < node_count(graph); i++) {
        const Node *node = node_at(graph, i);
        bool is_let_pass = node->refuses && node->reach == REACH_UNSEEN;
        if (has_failed(node) && !is_let_pass && (nearest == NULL || node->depth < nearest->depth)) {
            nearest = node;
        }
    }
    if (nearest == NULL) {
        return 0;
    }
    PyObject *error = error_at(graph, arrivals, (uint32_t)(nearest - node_at(graph, 0)));
    if (error != NULL) {
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
        Py_DECREF(error);
    }
    return -1;
}

static int tolerate_rest(const Graph *graph, const Arrival *arrivals)
{
    for (uint32_t i = 0; i < node_count(graph); i++) {
        if (!has_failed(node_at(graph, i))) {
            continue;
        }
        PyObject *error = error_at(graph, arrivals, i);
        if (error == NULL) {
            return -1;
        }
        int status = truth_of(PyObject_CallMethodObjArgs(graph->walk, graph->state->name.tolerate,
                                                         node_at(graph, i)->object, error, NULL));
        Py_DECREF(error);
        if (status < 0) {
            return -1;
        }
    }
    return 0;
}

int raise_failure(Graph *graph, bool warns)
{
    size_t count = node_count(graph), first = 0;
    while (first < count && node_at(graph, first)->error == NULL) {
        first++;
    }
    if (first == count) {
        return graph->has_orphans ? mark_reach(graph, NULL) : 0;
    }
    Arrival *arrivals = PyMem_Calloc(count, sizeof *arrivals);
    if (arrivals == NULL) {
        PyErr_NoMemory();
        return -1;
    }
    int status = mark_reach(graph, arrivals);
    if (status == 0) {
        status = raise_nearest(graph, arrivals);
    }
    if (status == 0 && warns) {
        status = tolerate_rest(graph, arrivals);
    }
    PyMem_Free(arrivals);
    return status;
}
