#include "fingerprint/fingerprint.h"

#include "fingerprint/data.h"
#include "fingerprint/encode.h"
#include "fingerprint/failures.h"
#include "fingerprint/order.h"
#include "fingerprint/walk.h"

/* Which values the caller wants a digest of. `scopes.py` has the same order. */
enum { SCOPE_ANY, SCOPE_TORCH, SCOPE_CODE };

/* Reading the data can fail too, but a value that has failed already is refused before that. */
static int complete(Graph *graph, int64_t root)
{
    if (root < 0 || raise_failure(graph, (uint32_t)root) < 0 || hash_data(graph) < 0) {
        return -1;
    }
    return raise_failure(graph, (uint32_t)root);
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

static PyObject *fingerprint(PyObject *module, PyObject *args)
{
    PyObject *object, *result = NULL;
    int counts_arguments, scope;
    if (!PyArg_ParseTuple(args, "Opi:fingerprint", &object, &counts_arguments, &scope)) {
        return NULL;
    }
    Graph graph = {.state = state_of(module), .counts_arguments = counts_arguments};
    int64_t root = walk(&graph, object);
    bool wanted =
        scope == SCOPE_ANY || graph.reaches_torch || (scope == SCOPE_CODE && graph.reaches_code);
    uint8_t digest[DIGEST_SIZE];
    if (root >= 0 && !wanted) {
        result = Py_NewRef(Py_None);
    } else if (complete(&graph, root) == 0 && encode(&graph, (uint32_t)root, digest) == 0) {
        result = hex_text(digest);
    }
    free_graph(&graph);
    return result;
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

static PyObject *describe(PyObject *module, PyObject *args)
{
    PyObject *object, *result = NULL;
    int counts_arguments;
    if (!PyArg_ParseTuple(args, "Op:describe", &object, &counts_arguments)) {
        return NULL;
    }
    Graph graph = {
        .state = state_of(module), .counts_arguments = counts_arguments, .describing = true};
    int64_t root = walk(&graph, object);
    if (complete(&graph, root) == 0 && colour_all(&graph, (uint32_t)root) == 0) {
        result = Py_BuildValue("LN", (long long)root, describe_nodes(&graph));
    }
    free_graph(&graph);
    return result;
}

PyMethodDef fingerprint_methods[] = {
    {"fingerprint", fingerprint, METH_VARARGS, NULL},
    {"describe", describe, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
