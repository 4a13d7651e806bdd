#include "fingerprint/fingerprint.h"

#include "fingerprint/containers.h"
#include "fingerprint/data.h"
#include "fingerprint/encode.h"
#include "fingerprint/failures.h"
#include "fingerprint/order.h"
#include "fingerprint/probe.h"
#include "fingerprint/surroundings.h"
#include "fingerprint/walk.h"

static int is_wanted(Graph *graph)
{
    PyObject *number = PyObject_GetAttr(graph->walk, graph->state->name.scope);
    if (number == NULL) {
        return -1;
    }
    long scope = PyLong_AsLong(number);
    Py_DECREF(number);
    if (scope < 0 || scope == SCOPE_NONE) {
        return scope < 0 ? -1 : 0;
    }
    bool has_omitted = graph->omitted != NULL && PyDict_GET_SIZE(graph->omitted) > 0;
    if (scope == SCOPE_ANY || (scope == SCOPE_CODE && (graph->reaches_code || has_omitted)) ||
        (scope == SCOPE_UNSEEN && (graph->reaches_unseen_code || has_omitted))) {
        return 1;
    }
    return reaches_torch(graph);
}

/* Reading the data can fail too, but a value that has failed already is refused before that. */
static int complete(Graph *graph)
{
    if (raise_failure(graph, false) < 0 || hash_data(graph) < 0) {
        return -1;
    }
    return raise_failure(graph, true);
}

static PyObject *hex_text(const uint8_t digest[DIGEST_SIZE])
{
    char text[2 * DIGEST_SIZE];
    for (size_t i = 0; i < DIGEST_SIZE; i++) {
        text[2 * i] = "0123456789abcdef"[digest[i] >> 4];
        text[2 * i + 1] = "0123456789abcdef"[digest[i] & 15];
    }
    return PyUnicode_FromStringAndSize(text, sizeof text);
}

static PyObject *digest_text(Graph *graph)
{
    int wanted = is_wanted(graph);
    if (wanted <= 0) {
        return wanted < 0 ? NULL : Py_NewRef(Py_None);
    }
    uint8_t digest[DIGEST_SIZE];
    if (complete(graph) < 0 || encode(graph, graph->root, digest) < 0) {
        return NULL;
    }
    return hex_text(digest);
}

static PyObject *describe_node(const Graph *graph, const Node *node)
{
    uint64_t own;
    if (short_digest_of(graph->state, graph->payloads.data + node->payload, node->payload_size,
                        &own) < 0) {
        return NULL;
    }
    PyObject *edges = PyList_New(node->edge_count);
    for (size_t i = 0; edges != NULL && i < node->edge_count; i++) {
        const Edge *edge = edge_of(graph, node, i);
        PyObject *described = edge_tuple(edge, PyLong_FromUnsignedLong(edge->node));
        if (described == NULL) {
            Py_CLEAR(edges);
        } else {
            PyList_SET_ITEM(edges, (Py_ssize_t)i, described);
        }
    }
    return Py_BuildValue("COKKN", node->tag, node->sharing == NODE_IDENTITY ? Py_True : Py_False,
                         (unsigned long long)own, (unsigned long long)node->colour, edges);
}

static PyObject *describe_nodes(const Graph *graph)
{
    PyObject *nodes = PyList_New((Py_ssize_t)node_count(graph));
    for (size_t i = 0; nodes != NULL && i < node_count(graph); i++) {
        PyObject *node = describe_node(graph, node_at(graph, i));
        if (node == NULL) {
            Py_CLEAR(nodes);
        } else {
            PyList_SET_ITEM(nodes, (Py_ssize_t)i, node);
        }
    }
    return nodes;
}

static PyObject *description(Graph *graph)
{
    if (complete(graph) < 0 || colour_all(graph, graph->root) < 0) {
        return NULL;
    }
    return Py_BuildValue("IN", graph->root, describe_nodes(graph));
}

/* `args` holds the value, whether compile arguments count, and the Walk. */
static PyObject *walk_value(PyObject *module, PyObject *args, bool describing)
{
    PyObject *value, *options, *result = NULL;
    int counts_arguments;
    if (!PyArg_ParseTuple(args, "OpO", &value, &counts_arguments, &options)) {
        return NULL;
    }
    Graph graph = {.counts_arguments = counts_arguments, .describing = describing};
    if (open_graph(&graph, state_of(module), options) == 0 && walk(&graph, value) == 0) {
        result = describing ? description(&graph) : digest_text(&graph);
    }
    free_graph(&graph);
    return result;
}

static PyObject *fingerprint(PyObject *module, PyObject *args)
{
    return walk_value(module, args, false);
}

static PyObject *describe(PyObject *module, PyObject *args)
{
    return walk_value(module, args, true);
}

static PyObject *uses_torch(PyObject *module, PyObject *args)
{
    PyObject *value, *options;
    if (!PyArg_ParseTuple(args, "OO:uses_torch", &value, &options)) {
        return NULL;
    }
    Graph graph = {0};
    int found = open_graph(&graph, state_of(module), options);
    if (found == 0) {
        found = probe(&graph, value, false);
    }
    free_graph(&graph);
    return found < 0 ? NULL : PyBool_FromLong(found);
}

static bool is_of_any(PyObject *object, PyObject *classes)
{
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(classes); i++) {
        PyObject *cls = PyTuple_GET_ITEM(classes, i);
        if (PyType_Check(cls) && PyObject_TypeCheck(object, (PyTypeObject *)cls)) {
            return true;
        }
    }
    return false;
}

static PyObject *nodes_of_any(const Graph *graph, PyObject *classes)
{
    PyObject *found = PyList_New(0);
    for (size_t i = 0; found != NULL && i < node_count(graph); i++) {
        PyObject *object = node_at(graph, i)->object;
        if (is_of_any(object, classes) && PyList_Append(found, object) < 0) {
            Py_CLEAR(found);
        }
    }
    return found;
}

static PyObject *survey(PyObject *module, PyObject *args)
{
    PyObject *value, *classes, *options, *result = NULL;
    if (!PyArg_ParseTuple(args, "OO!O:survey", &value, &PyTuple_Type, &classes, &options)) {
        return NULL;
    }
    Graph graph = {0};
    int found = open_graph(&graph, state_of(module), options);
    if (found == 0) {
        found = probe(&graph, value, true);
    }
    if (found >= 0) {
        result = Py_BuildValue("ON", found ? Py_True : Py_False, nodes_of_any(&graph, classes));
    }
    free_graph(&graph);
    return result;
}

static PyObject *still_holds(PyObject *module, PyObject *args)
{
    PyObject *owner, *values;
    if (!PyArg_ParseTuple(args, "OO!:still_holds", &owner, &PyTuple_Type, &values)) {
        return NULL;
    }
    int same = holds_same(state_of(module), owner, values);
    return same < 0 ? NULL : PyBool_FromLong(same);
}

static PyObject *has_same_items(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *first, *second;
    if (!PyArg_ParseTuple(args, "OO:has_same_items", &first, &second)) {
        return NULL;
    }
    return PyBool_FromLong(same_items(first, second));
}

PyMethodDef fingerprint_methods[] = {
    {"fingerprint", fingerprint, METH_VARARGS, NULL},
    {"describe", describe, METH_VARARGS, NULL},
    {"uses_torch", uses_torch, METH_VARARGS, NULL},
    {"survey", survey, METH_VARARGS, NULL},
    {"still_holds", still_holds, METH_VARARGS, NULL},
    {"has_same_items", has_same_items, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
