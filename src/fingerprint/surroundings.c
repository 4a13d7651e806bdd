#include "fingerprint/surroundings.h"

#include "fingerprint/containers.h"
#include "fingerprint/reach.h"
#include "fingerprint/views.h"

int list_objects(const Graph *graph, PyObject *list)
{
    for (size_t i = 0; i < node_count(graph); i++) {
        if (PyList_Append(list, node_at(graph, i)->object) < 0) {
            return -1;
        }
    }
    return 0;
}

/* Names the process's state together with a list of all that may read it. */
static int name_process_state(Graph *graph, PyObject *object)
{
    PyObject *readers = PyList_New(0);
    if (readers == NULL || list_objects(graph, readers) < 0) {
        Py_XDECREF(readers);
        return -1;
    }
    return append_new(&graph->named, Py_BuildValue("ON", object, readers));
}

/* Where the cache's own hash would have read the process's state directly, all of it counts. */
static int settle_process_state(Graph *graph, uint32_t index)
{
    const Node *node = node_at(graph, index);
    if (node->reach < REACH_MODULE) {
        return 0;
    }
    int is_whole = 0;
    if (node->reach == REACH_DIRECT) {
        is_whole = truth_of(
            PyObject_CallMethodOneArg(graph->walk, graph->state->name.reads_whole, node->object));
    }
    if (is_whole < 0) {
        return -1;
    }
    return is_whole ? refill(graph, index) : name_process_state(graph, node->object);
}

static int settle_deferred(Graph *graph)
{
    if (graph->deferred.size == 0) {
        return 0;
    }
    if (mark_reach(graph, NULL) < 0) {
        return -1;
    }
    for (size_t i = 0; i < BUFFER_COUNT(graph->deferred, uint32_t); i++) {
        if (settle_process_state(graph, BUFFER_ITEMS(graph->deferred, uint32_t)[i]) < 0) {
            return -1;
        }
    }
    graph->deferred.size = 0;
    return 0;
}

/* `found` is a dict that is not empty. */
static int surround(Graph *graph, PyObject *found)
{
    if (graph->root != 0) {
        PyObject *known = node_at(graph, graph->root)->object;
        Py_ssize_t count = PyDict_GET_SIZE(known);
        if (PyDict_Merge(known, found, 0) < 0) {
            return -1;
        }
        return PyDict_GET_SIZE(known) == count ? 0 : refill(graph, graph->root);
    }
    int64_t root = node_for(graph, found, 0);
    if (root < 0) {
        return -1;
    }
    graph->root = (uint32_t)root;
    return 0;
}

static bool is_next(PyObject *values, Py_ssize_t *count, const PyObject *value)
{
    Py_ssize_t index = (*count)++;
    return index < PyTuple_GET_SIZE(values) && value == PyTuple_GET_ITEM(values, index);
}

int holds_same(const State *state, PyObject *owner, PyObject *values)
{
    bool is_class =
        PyType_Check(owner) && PyType_HasFeature((PyTypeObject *)owner, Py_TPFLAGS_HEAPTYPE);
    PyObject *namespace = is_class ? ((PyTypeObject *)owner)->tp_dict : PyModule_GetDict(owner);
    if (namespace == NULL) {
        return -1;
    }
    Py_ssize_t count = 0;
    PyObject *name, *value;
    for (Py_ssize_t at = 0; PyDict_Next(namespace, &at, &name, &value);) {
        if (name == state->name.__slotnames__) {
            continue;
        }
        if (!is_next(values, &count, value)) {
            return 0;
        }
        if (!PyFunction_Check(value)) {
            continue;
        }
        PyObject *defaults = PyFunction_GET_DEFAULTS(value);
        if (!is_next(values, &count, defaults == NULL ? Py_None : defaults)) {
            return 0;
        }
    }
    return count == PyTuple_GET_SIZE(values);
}

/* Any code that uses torch calls the methods of Tensor, without naming the class. The Walk has the
 * class and its values from when it was last found to be unpatched, or an empty list. */
static int name_tensor_class(Graph *graph)
{
    PyObject *known = PyObject_GetAttr(graph->walk, graph->state->name.unpatched_tensor);
    if (known == NULL) {
        return -1;
    }
    int same = 0;
    if (PyList_GET_SIZE(known) == 2) {
        same = holds_same(graph->state, PyList_GET_ITEM(known, 0), PyList_GET_ITEM(known, 1));
    }
    Py_DECREF(known);
    if (same != 0) {
        return same < 0 ? -1 : 0;
    }
    return append_new(&graph->named, PyUnicode_FromString("torch.Tensor"));
}

int add_surroundings(Graph *graph, Py_ssize_t *asked)
{
    bool is_first = *asked == 0;
    if (settle_deferred(graph) < 0 ||
        (is_first && graph->reaches_torch && name_tensor_class(graph) < 0)) {
        return -1;
    }
    if (graph->named == NULL || PyList_GET_SIZE(graph->named) == *asked) {
        return 0;
    }
    *asked = PyList_GET_SIZE(graph->named);
    PyObject *found =
        PyObject_CallMethodOneArg(graph->walk, graph->state->name.surroundings, graph->named);
    if (found == NULL) {
        return -1;
    }
    int status = PyDict_GET_SIZE(found) == 0 ? 0 : surround(graph, found);
    Py_DECREF(found);
    return status;
}

int walk_surroundings(Graph *graph, PyObject *surroundings)
{
    PyObject *value = node_at(graph, 0)->object;
    PyObject *kept = without_omitted(graph, surroundings, STEP_IMPORTED);
    if (kept == NULL) {
        return -1;
    }
    int status = -1;
    if (PyDict_GET_SIZE(kept) == 0) {
        status = put_alias(graph, Py_NewRef(value));
    } else if (begin(graph, TAG_SURROUNDED, NODE_VALUE) == 0 &&
               put_edge(graph, value, HIDDEN) == 0) {
        graph->unseen = true;
        status = put_items(graph, kept, STEP_IMPORTED);
    }
    Py_DECREF(kept);
    return status;
}

int reaches_torch(Graph *graph)
{
    if (graph->reaches_torch || graph->named == NULL) {
        return graph->reaches_torch;
    }
    return truth_of(PyObject_CallOneArg(graph->state->bound.names_torch, graph->named));
}
