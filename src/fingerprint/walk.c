#include "fingerprint/walk.h"

#include "fingerprint/atoms.h"
#include "fingerprint/attributes.h"
#include "fingerprint/bytes.h"
#include "fingerprint/code.h"
#include "fingerprint/compiled.h"
#include "fingerprint/containers.h"
#include "fingerprint/failures.h"
#include "fingerprint/functions.h"
#include "fingerprint/namespaces.h"
#include "fingerprint/objects.h"
#include "fingerprint/omissions.h"
#include "fingerprint/surroundings.h"

/* Exact built-in types first, then wrappers, then code, then whatever has a plan. */
static int walk_any(Graph *graph, PyObject *object)
{
    if (PyTuple_CheckExact(object) || PyList_CheckExact(object)) {
        return walk_sequence(graph, object);
    }
    if (PyDict_CheckExact(object)) {
        return walk_dict(graph, object);
    }
    if (PyODict_CheckExact(object)) {
        return walk_dict(graph, object) < 0
                   ? -1
                   : put_own_attributes(graph, object, graph->state->bound.module_marks);
    }
    if (PyAnySet_CheckExact(object)) {
        return walk_set(graph, object);
    }
    if (is_atom(object)) {
        return begin(graph, TAG_ATOM, NODE_VALUE) < 0 ? -1 : put_value(graph, object, HIDDEN);
    }
    if (PyUnicode_CheckExact(object) || PyBytes_CheckExact(object) ||
        PyByteArray_CheckExact(object)) {
        return walk_bytes(graph, object);
    }
    int compiled = walk_compiled(graph, object);
    if (compiled != 0) {
        return compiled < 0 ? -1 : 0;
    }
    if (PyFunction_Check(object)) {
        return walk_function(graph, object);
    }
    if (PyCode_Check(object)) {
        return walk_code(graph, object);
    }
    if (PyMethod_Check(object)) {
        return walk_method(graph, object);
    }
    if (PyCFunction_Check(object)) {
        return walk_builtin(graph, object);
    }
    if (PyType_Check(object)) {
        return walk_class(graph, object);
    }
    return PyModule_Check(object) ? walk_namespace(graph, object) : walk_object(graph, object);
}

static int fill_node(Graph *graph, uint32_t index)
{
    Node *node = node_at(graph, index);
    Py_CLEAR(node->error);
    node->read = NULL;
    node->payload = graph->payloads.size;
    node->edges = (uint32_t)BUFFER_COUNT(graph->edges, Edge);
    node->edge_count = 0;
    graph->current = index;
    graph->unseen = false;
    if (graph->omitted != NULL && forget_labels(graph) < 0) {
        return -1;
    }
    bool surrounds = index != 0 && index == graph->root;
    if ((surrounds ? walk_surroundings(graph, node->object) : walk_any(graph, node->object)) < 0) {
        node_at(graph, index)->edges = (uint32_t)BUFFER_COUNT(graph->edges, Edge);
        if (fail_node(graph, index) < 0 || put_remains(graph) < 0) {
            return -1;
        }
    }
    node = node_at(graph, index);
    node->payload_size = graph->payloads.size - node->payload;
    return 0;
}

static int too_deep(const Graph *graph)
{
    PyErr_Format(graph->state->fingerprint_error,
                 "cannot fingerprint this %s: it is nested more than %d levels deep",
                 Py_TYPE(node_at(graph, 0)->object)->tp_name, MAX_DEPTH);
    return -1;
}

static int64_t past_aliases(const Graph *graph, uint32_t index)
{
    for (int steps = 0; node_at(graph, index)->sharing == NODE_ALIAS; steps++) {
        if (steps > MAX_DEPTH) {
            return too_deep(graph);
        }
        index = edge_of(graph, node_at(graph, index), 0)->node;
    }
    return index;
}

static int skip_aliases(Graph *graph)
{
    for (size_t i = 0; i < BUFFER_COUNT(graph->edges, Edge); i++) {
        Edge *edge = BUFFER_ITEMS(graph->edges, Edge) + i;
        int64_t target = past_aliases(graph, edge->node);
        if (target < 0) {
            return -1;
        }
        edge->node = (uint32_t)target;
    }
    return 0;
}

/* Depth first, so that a value which never ends meets the limit before it fills the memory. */
static int fill_pending(Graph *graph)
{
    while (graph->pending.size > 0) {
        uint32_t index = next_pending(graph);
        if (node_at(graph, index)->depth > MAX_DEPTH) {
            return too_deep(graph);
        }
        if (PyErr_CheckSignals() < 0 || fill_node(graph, index) < 0) {
            return -1;
        }
    }
    return 0;
}

/* Omissions and surroundings can each queue more nodes. */
static int fill_all(Graph *graph)
{
    Py_ssize_t asked = 0;
    while (graph->pending.size > 0) {
        if (fill_pending(graph) < 0 || (graph->omitted != NULL && apply_omissions(graph) < 0) ||
            (graph->pending.size == 0 && add_surroundings(graph, &asked) < 0)) {
            return -1;
        }
    }
    return 0;
}

int walk(Graph *graph, PyObject *value)
{
    int status = node_for(graph, value, 0) < 0 ? -1 : fill_all(graph);
    restore_classes(graph);
    if (status < 0 || check_lengths(graph) < 0 || skip_aliases(graph) < 0) {
        return -1;
    }
    int64_t root = past_aliases(graph, graph->root);
    if (root < 0) {
        return -1;
    }
    graph->root = (uint32_t)root;
    return graph->reached == NULL ? 0 : list_objects(graph, graph->reached);
}
