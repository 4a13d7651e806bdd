#include "fingerprint/probe.h"

#include "fingerprint/functions.h"
#include "fingerprint/reads.h"
#include "fingerprint/surroundings.h"
#include "reduce/recognise.h"

enum { MAX_INLINE_DEPTH = 16, FLAT_LENGTH = 32, FIRST_BUDGET = 1024, OVER_BUDGET = 1 };

typedef struct {
    Graph *graph;
    PyObject *openers; /* by the address of a class: None, or a function that lists the parts */
    /* The last few classes without an opener. Their nodes keep them alive. */
    PyTypeObject *plain[8];
    size_t plain_count;
    size_t budget, queued; /* how many objects one traversal may queue, and has queued */
    int depth;
} Probe;

static inline bool is_leaf(PyObject *object)
{
    return PyUnicode_CheckExact(object) || PyLong_CheckExact(object) ||
           PyFloat_CheckExact(object) || object == Py_None || PyBool_Check(object) ||
           PyBytes_CheckExact(object);
}

static bool is_container(PyObject *object)
{
    return PyList_CheckExact(object) || PyTuple_CheckExact(object) || PyDict_CheckExact(object) ||
           PyAnySet_CheckExact(object);
}

static bool is_plain(const Probe *probe, const PyTypeObject *type)
{
    for (size_t i = 0; i < Py_MIN(probe->plain_count, Py_ARRAY_LENGTH(probe->plain)); i++) {
        if (probe->plain[i] == type) {
            return true;
        }
    }
    return false;
}

static int visit_leaf(PyObject *object, void *Py_UNUSED(unused))
{
    return !is_leaf(object);
}

/* Runs inside tp_traverse, so it must run no Python and keep the GIL. An object with a single
 * reference cannot be met twice, and is searched at once without being remembered. */
static int visit(PyObject *object, void *context)
{
    Probe *probe = context;
    if (is_leaf(object) || (PyType_Check(object) && is_plain(probe, (PyTypeObject *)object))) {
        return 0;
    }
    traverseproc traverse = Py_TYPE(object)->tp_traverse;
    if (is_container(object) || is_plain(probe, Py_TYPE(object))) {
        if (!PyObject_IS_GC(object)) {
            return 0;
        }
        if (Py_REFCNT(object) == 1 && probe->depth < MAX_INLINE_DEPTH) {
            probe->depth++;
            int status = traverse(object, visit, probe);
            probe->depth--;
            return status;
        }
        if (is_container(object) && PyObject_Length(object) <= FLAT_LENGTH &&
            traverse(object, visit_leaf, NULL) == 0) {
            return 0;
        }
    }
    size_t count = node_count(probe->graph);
    if (node_for(probe->graph, object, 0) < 0) {
        return -1;
    }
    probe->queued += node_count(probe->graph) - count;
    return probe->queued > probe->budget ? OVER_BUDGET : 0;
}

static int queue(Probe *probe, PyObject *object)
{
    return object == NULL || is_leaf(object) || node_for(probe->graph, object, 0) >= 0 ? 0 : -1;
}

/* Steals the reference to `object`, which is NULL after an error. */
static int queue_new(Probe *probe, PyObject *object)
{
    int status = object == NULL ? -1 : queue(probe, object);
    Py_XDECREF(object);
    return status;
}

/* Instances of a class that has not been looked at yet are queued. So that a million of them are
 * not, the traversal stops early, and begins again once those have been seen to. */
static int traverse_object(Probe *probe, uint32_t index)
{
    Graph *graph = probe->graph;
    PyObject *object = node_at(graph, index)->object;
    if (!PyObject_IS_GC(object)) {
        return 0;
    }
    size_t start = graph->pending.size;
    probe->queued = 0;
    int status = Py_TYPE(object)->tp_traverse(object, visit, probe);
    if (status != OVER_BUDGET) {
        return status;
    }
    probe->budget *= 2;
    if (refill(graph, index) < 0) {
        return -1;
    }
    uint32_t *first = (uint32_t *)(void *)(graph->pending.data + start);
    BUFFER_ITEMS(graph->pending, uint32_t)[BUFFER_COUNT(graph->pending, uint32_t) - 1] = *first;
    *first = index;
    return 0;
}

static int probe_function(Probe *probe, PyObject *function)
{
    Graph *graph = probe->graph;
    graph->reaches_torch |= is_function_wrapper(graph->state, function);
    Origin origin = origin_of_function(graph, function);
    if (origin == ORIGIN_ERROR) {
        return -1;
    }
    const PyFunctionObject *fields = (PyFunctionObject *)function;
    if (queue(probe, fields->func_closure) < 0 || queue(probe, fields->func_defaults) < 0 ||
        queue(probe, fields->func_kwdefaults) < 0 || queue(probe, fields->func_dict) < 0) {
        return -1;
    }
    if (origin >= ORIGIN_LIBRARY) {
        return append_new(&graph->named, Py_NewRef(function));
    }
    Reads reads;
    int status = find_reads(graph, function, &reads);
    if (status == 0 && (queue(probe, reads.globals) < 0 || queue(probe, reads.imported) < 0 ||
                        queue(probe, fields->func_annotations) < 0)) {
        status = -1;
    }
    Py_XDECREF(reads.globals);
    Py_XDECREF(reads.imported);
    return status;
}

static int probe_class(Probe *probe, PyTypeObject *type)
{
    Graph *graph = probe->graph;
    if (!PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE)) {
        graph->reaches_torch |= strncmp(type->tp_name, "torch.", 6) == 0;
        return 0;
    }
    PyObject *module = Py_XNewRef(PyDict_GetItem(type->tp_dict, graph->state->name.__module__));
    Origin origin = origin_of_module(graph, module == NULL ? Py_None : module);
    Py_XDECREF(module);
    if (origin == ORIGIN_ERROR || queue(probe, type->tp_bases) < 0) {
        return -1;
    }
    if (origin >= ORIGIN_LIBRARY) {
        return append_new(&graph->named, Py_NewRef(type));
    }
    return queue(probe, (PyObject *)Py_TYPE(type)) < 0 ? -1 : queue(probe, type->tp_dict);
}

static int probe_module(Probe *probe, PyObject *module)
{
    Origin origin = origin_of_module(probe->graph, module);
    if (origin == ORIGIN_ERROR || origin >= ORIGIN_LIBRARY) {
        return origin == ORIGIN_ERROR ? -1 : 0;
    }
    if (queue(probe, (PyObject *)Py_TYPE(module)) < 0) {
        return -1;
    }
    return queue_new(probe, names_in(probe->graph, PyModule_GetDict(module)));
}

static int probe_builtin(Probe *probe, PyObject *builtin)
{
    PyObject *module = ((PyCFunctionObject *)builtin)->m_module;
    if (module != NULL && origin_of_module(probe->graph, module) == ORIGIN_ERROR) {
        return -1;
    }
    return queue(probe, ((PyCFunctionObject *)builtin)->m_self);
}

/* Borrowed. */
static PyObject *opener_for(Probe *probe, PyObject *type)
{
    PyObject *address = PyLong_FromVoidPtr(type);
    if (address == NULL) {
        return NULL;
    }
    PyObject *opener = PyDict_GetItem(probe->openers, address);
    if (opener == NULL && queue(probe, type) == 0) {
        PyObject *made = PyObject_CallOneArg(probe->graph->state->bound.opener_for, type);
        if (made != NULL && PyDict_SetItem(probe->openers, address, made) == 0) {
            opener = made;
        }
        Py_XDECREF(made);
    }
    Py_DECREF(address);
    return opener;
}

static int probe_instance(Probe *probe, uint32_t index)
{
    PyObject *object = node_at(probe->graph, index)->object;
    PyObject *opener = opener_for(probe, (PyObject *)Py_TYPE(object));
    if (opener == NULL) {
        return -1;
    }
    if (opener == Py_None) {
        if (!is_plain(probe, Py_TYPE(object))) {
            probe->plain[probe->plain_count++ % Py_ARRAY_LENGTH(probe->plain)] = Py_TYPE(object);
        }
        return traverse_object(probe, index);
    }
    PyObject *parts = PyObject_CallOneArg(opener, object), *part;
    if (parts == NULL) {
        return -1;
    }
    Py_SETREF(parts, PyObject_GetIter(parts));
    if (parts == NULL) {
        return -1;
    }
    int status = 0;
    while (status == 0 && (part = PyIter_Next(parts)) != NULL) {
        status = queue_new(probe, part);
    }
    Py_DECREF(parts);
    return PyErr_Occurred() ? -1 : 0;
}

static int probe_node(Probe *probe, uint32_t index)
{
    PyObject *object = node_at(probe->graph, index)->object;
    if (is_container(object)) {
        return traverse_object(probe, index);
    }
    if (PyFunction_Check(object)) {
        return probe_function(probe, object);
    }
    if (PyType_Check(object)) {
        return probe_class(probe, (PyTypeObject *)object);
    }
    if (PyModule_Check(object)) {
        return probe_module(probe, object);
    }
    if (PyCFunction_Check(object)) {
        return probe_builtin(probe, object);
    }
    return probe_instance(probe, index);
}

int probe(Graph *graph, PyObject *value, bool is_thorough)
{
    if (is_leaf(value)) {
        return 0;
    }
    Probe probe = {.graph = graph, .openers = PyDict_New(), .budget = FIRST_BUDGET};
    if (probe.openers == NULL) {
        return -1;
    }
    int status = queue(&probe, value);
    while (status == 0 && graph->pending.size > 0 && (is_thorough || !graph->reaches_torch)) {
        status = check_interrupt(graph) < 0 ? -1 : probe_node(&probe, next_pending(graph));
    }
    Py_DECREF(probe.openers);
    return status < 0 ? -1 : reaches_torch(graph);
}
