#include "fingerprint/containers.h"

#include "fingerprint/atoms.h"
#include "fingerprint/failures.h"
#include "fingerprint/views.h"

/* Past this length, a manifest has no path for each atom. */
enum { DESCRIBED_LENGTH = 200000, SIGNAL_INTERVAL = 0xFFFF, PREFETCH_DISTANCE = 16 };

static int changed(PyObject *container)
{
    PyErr_Format(PyExc_RuntimeError, "the %s changed size while it was being fingerprinted",
                 Py_TYPE(container)->tp_name);
    return -1;
}

static int check_signals(Graph *graph, Py_ssize_t index)
{
    return (index & SIGNAL_INTERVAL) == SIGNAL_INTERVAL ? check_interrupt(graph) : 0;
}

static Label label_within(PyObject *value, Py_ssize_t length, Label label)
{
    return length > DESCRIBED_LENGTH && is_atom(value) ? HIDDEN : label;
}

int put_sequence(Graph *graph, PyObject *list_or_tuple)
{
    Py_ssize_t length = PySequence_Fast_GET_SIZE(list_or_tuple);
    int status = put_number(graph, (uint64_t)length);
    for (Py_ssize_t i = 0; status == 0 && i < length; i++) {
        if (PySequence_Fast_GET_SIZE(list_or_tuple) != length) {
            return changed(list_or_tuple);
        }
        PyObject *item = Py_NewRef(PySequence_Fast_GET_ITEM(list_or_tuple, i));
        status = put_new(graph, item, label_within(item, length, INDEXED(i))) < 0
                     ? -1
                     : check_signals(graph, i);
    }
    return status;
}

static int put_item(Graph *graph, PyObject *key, PyObject *value, Label label, Py_ssize_t length)
{
    Py_INCREF(key);
    Py_INCREF(value);
    int status = put_value(graph, key, HIDDEN);
    if (status == 0) {
        status = put_value(graph, value, label_within(value, length, label));
    }
    Py_DECREF(key);
    Py_DECREF(value);
    return status;
}

int put_pairs(Graph *graph, PyObject *list, Step step)
{
    Py_ssize_t length = PyList_GET_SIZE(list);
    int status = put_number(graph, (uint64_t)length);
    for (Py_ssize_t i = 0; status == 0 && i < length; i++) {
        PyObject *pair = PyList_GET_ITEM(list, i);
        if (!PyTuple_Check(pair) || PyTuple_GET_SIZE(pair) != 2) {
            PyErr_SetString(PyExc_TypeError, "its items are not pairs of a key and a value");
            return -1;
        }
        PyObject *key = PyTuple_GET_ITEM(pair, 0);
        status = put_item(graph, key, PyTuple_GET_ITEM(pair, 1), NAMED(step, key), length) < 0
                     ? -1
                     : check_signals(graph, i);
    }
    return status;
}

/* A vocabulary's words lie all over memory, and a model has pushed them out of the caches. */
static void prefetch_item(PyObject *dict, Py_ssize_t at)
{
#ifdef __GNUC__
    PyObject *key, *value;
    if (PyDict_Next(dict, &at, &key, &value)) {
        __builtin_prefetch(key);
        __builtin_prefetch(value);
    }
#endif
}

static int put_all_items(Graph *graph, PyObject *dict, Step step)
{
    if (!PyDict_CheckExact(dict)) {
        /* An OrderedDict keeps its order apart from the dict that it extends. */
        PyObject *view = PyObject_CallMethodNoArgs(dict, graph->state->name.items);
        PyObject *pairs = view == NULL ? NULL : PySequence_List(view);
        int status = pairs == NULL ? -1 : put_pairs(graph, pairs, step);
        Py_XDECREF(pairs);
        Py_XDECREF(view);
        return status;
    }
    Py_ssize_t length = PyDict_GET_SIZE(dict), seen = 0;
    int status = put_number(graph, (uint64_t)length);
    PyObject *key, *value;
    for (Py_ssize_t at = 0; status == 0 && PyDict_Next(dict, &at, &key, &value); seen++) {
        prefetch_item(dict, at + PREFETCH_DISTANCE);
        status = put_item(graph, key, value, NAMED(step, key), length) < 0
                     ? -1
                     : check_signals(graph, seen);
    }
    return status == 0 && seen != length ? changed(dict) : status;
}

int put_items(Graph *graph, PyObject *dict, Step step)
{
    PyObject *kept = without_omitted(graph, dict, step);
    if (kept == NULL) {
        return -1;
    }
    int status = put_all_items(graph, kept, step);
    Py_DECREF(kept);
    return status;
}

static int begin_mutable(Graph *graph, Tag tag, Py_ssize_t length)
{
    node_at(graph, graph->current)->length = length;
    return begin(graph, tag, NODE_IDENTITY);
}

int walk_sequence(Graph *graph, PyObject *sequence)
{
    int status = PyList_Check(sequence) ? begin_mutable(graph, TAG_LIST, PyList_GET_SIZE(sequence))
                                        : begin(graph, TAG_TUPLE, NODE_VALUE);
    PyObject *items = status < 0 ? NULL : in_place_of(graph, sequence, sequence);
    status = items == NULL ? -1 : put_sequence(graph, items);
    Py_XDECREF(items);
    return status;
}

int walk_dict(Graph *graph, PyObject *dict)
{
    Tag tag = PyDict_CheckExact(dict) ? TAG_DICT : TAG_ORDERED_DICT;
    if (begin_mutable(graph, tag, PyDict_GET_SIZE(dict)) < 0) {
        return -1;
    }
    PyObject *items = in_place_of(graph, dict, dict);
    if (items == NULL) {
        return -1;
    }
    int status = put_items(graph, items, STEP_KEY);
    Py_DECREF(items);
    return status;
}

typedef struct {
    const uint8_t *bytes;
    size_t size;
} Span;

static int compare_spans(const void *left, const void *right)
{
    const Span *a = left, *b = right;
    if (a->size != b->size) {
        return a->size < b->size ? -1 : 1;
    }
    return memcmp(a->bytes, b->bytes, a->size);
}

/* `spans` has the size of each atom in `atoms`, in turn. */
static int put_sorted(Graph *graph, const Buffer *atoms, Span *spans, size_t count)
{
    for (size_t i = 0, at = 0; i < count; at += spans[i++].size) {
        spans[i].bytes = atoms->data + at;
    }
    if (count > 1) {
        qsort(spans, count, sizeof *spans, compare_spans);
    }
    int status = put_number(graph, count);
    for (size_t i = 0; status == 0 && i < count; i++) {
        status = put_bytes(graph, spans[i].bytes, spans[i].size);
    }
    return status;
}

/* Atoms are sorted here. The other members become edges, which order.c sorts. */
int walk_set(Graph *graph, PyObject *set)
{
    Buffer atoms = {0}, spans = {0};
    PyObject *members = PySequence_List(set);
    if (members == NULL) {
        return -1;
    }
    int status = PyFrozenSet_Check(set) ? begin(graph, TAG_FROZENSET, NODE_VALUE)
                                        : begin_mutable(graph, TAG_SET, PyList_GET_SIZE(members));
    for (Py_ssize_t i = 0; status == 0 && i < PyList_GET_SIZE(members); i++) {
        PyObject *member = PyList_GET_ITEM(members, i);
        size_t start = atoms.size;
        if (!is_atom(member)) {
            status = put_edge(graph, member, HIDDEN);
        } else if (add_atom(&atoms, member) < 0 || check_signals(graph, i) < 0) {
            status = -1;
        } else {
            status = buffer_add(&spans, &(Span){NULL, atoms.size - start}, sizeof(Span));
        }
    }
    if (status == 0) {
        status = put_sorted(graph, &atoms, BUFFER_ITEMS(spans, Span), BUFFER_COUNT(spans, Span));
    }
    buffer_free(&atoms);
    buffer_free(&spans);
    Py_DECREF(members);
    return status;
}

int check_lengths(Graph *graph)
{
    for (size_t i = 0; i < node_count(graph); i++) {
        const Node *node = node_at(graph, i);
        if (node->length >= 0 && PyObject_Length(node->object) != node->length) {
            (void)changed(node->object);
            if (fail_node(graph, i) < 0) {
                return -1;
            }
        }
    }
    return 0;
}

bool same_items(PyObject *first, PyObject *second)
{
    if (PyList_Check(first) && PyList_Check(second)) {
        Py_ssize_t length = PyList_GET_SIZE(first);
        bool same = length == PyList_GET_SIZE(second);
        for (Py_ssize_t i = 0; same && i < length; i++) {
            same = PyList_GET_ITEM(first, i) == PyList_GET_ITEM(second, i);
        }
        return same;
    }
    bool same = PyDict_Check(first) && PyDict_Check(second) &&
                PyDict_GET_SIZE(first) == PyDict_GET_SIZE(second);
    PyObject *key, *value, *other_key, *other_value;
    for (Py_ssize_t at = 0, other_at = 0; same && PyDict_Next(first, &at, &key, &value);) {
        same = PyDict_Next(second, &other_at, &other_key, &other_value) && key == other_key &&
               value == other_value;
    }
    return same;
}
