#include "fingerprint/graph.h"

#include "fingerprint/atoms.h"

/* A payload is replaced by its digest whenever it passes this size, which bounds its memory. */
enum { PAYLOAD_LIMIT = 32 * 1024 };

static int read_option(PyObject *walk, PyObject *name, PyObject **option)
{
    *option = PyObject_GetAttr(walk, name);
    if (*option == NULL) {
        return -1;
    }
    if (*option == Py_None) {
        Py_CLEAR(*option);
    }
    return 0;
}

int open_graph(Graph *graph, const State *state, PyObject *walk)
{
    graph->state = state;
    graph->walk = walk;
    if (read_option(walk, state->name.overrides, &graph->overrides) < 0 ||
        read_option(walk, state->name.omitted, &graph->omitted) < 0 ||
        read_option(walk, state->name.ordered, &graph->ordered) < 0 ||
        read_option(walk, state->name.counted, &graph->counted) < 0 ||
        read_option(walk, state->name.digests, &graph->digests) < 0) {
        return -1;
    }
    return read_option(walk, state->name.reached, &graph->reached);
}

void free_graph(Graph *graph)
{
    for (size_t i = 0; i < node_count(graph); i++) {
        Py_DECREF(node_at(graph, i)->object);
        Py_XDECREF(node_at(graph, i)->error);
    }
    for (size_t i = 0; i < BUFFER_COUNT(graph->edges, Edge); i++) {
        Py_XDECREF(BUFFER_ITEMS(graph->edges, Edge)[i].name);
    }
    buffer_free(&graph->nodes);
    buffer_free(&graph->edges);
    buffer_free(&graph->payloads);
    buffer_free(&graph->pending);
    buffer_free(&graph->deferred);
    PyMem_Free(graph->table);
    PyObject *owned[] = {graph->overrides, graph->omitted, graph->reached, graph->plans,
                         graph->unslotted, graph->named,   graph->opened,  graph->labels,
                         graph->ordered,   graph->counted, graph->digests};
    for (size_t i = 0; i < sizeof owned / sizeof owned[0]; i++) {
        Py_XDECREF(owned[i]);
    }
}

int append_new(PyObject **list, PyObject *item)
{
    if (item == NULL) {
        return -1;
    }
    if (*list == NULL) {
        *list = PyList_New(0);
    }
    int status = *list == NULL ? -1 : PyList_Append(*list, item);
    Py_DECREF(item);
    return status;
}

int check_interrupt(Graph *graph)
{
    int status = PyErr_CheckSignals();
    graph->interrupted |= status < 0;
    return status;
}

static uint32_t *slot_for(const Graph *graph, const PyObject *object)
{
    size_t mask = graph->table_size - 1;
    size_t at = (size_t)(((uint64_t)(uintptr_t)object * 0x9E3779B97F4A7C15U) >> 32) & mask;
    while (graph->table[at] != 0 && node_at(graph, graph->table[at] - 1)->object != object) {
        at = (at + 1) & mask;
    }
    return &graph->table[at];
}

static int grow_table(Graph *graph)
{
    size_t size = graph->table_size == 0 ? 64 : graph->table_size * 4;
    uint32_t *table = size > UINT32_MAX ? NULL : PyMem_Calloc(size, sizeof *table);
    if (table == NULL) {
        PyErr_NoMemory();
        return -1;
    }
    PyMem_Free(graph->table);
    graph->table = table;
    graph->table_size = size;
    for (size_t i = 0; i < node_count(graph); i++) {
        *slot_for(graph, node_at(graph, i)->object) = (uint32_t)i + 1;
    }
    return 0;
}

int64_t find_node(const Graph *graph, const PyObject *object)
{
    return (int64_t)*slot_for(graph, object) - 1;
}

int refill(Graph *graph, uint32_t index)
{
    graph->has_orphans = true;
    return buffer_add(&graph->pending, &index, sizeof index);
}

int64_t node_for(Graph *graph, PyObject *object, uint32_t depth)
{
    if (node_count(graph) * 2 >= graph->table_size && grow_table(graph) < 0) {
        return -1;
    }
    uint32_t *slot = slot_for(graph, object);
    if (*slot == 0) {
        uint32_t index = (uint32_t)node_count(graph);
        Node node = {.object = object, .length = -1, .depth = depth};
        if (buffer_reserve(&graph->pending, sizeof index) < 0 ||
            buffer_add(&graph->nodes, &node, sizeof node) < 0) {
            return -1;
        }
        Py_INCREF(object);
        *slot = index + 1;
        (void)buffer_add(&graph->pending, &index, sizeof index);
    }
    return *slot - 1;
}

int begin(Graph *graph, Tag tag, Sharing sharing)
{
    Node *node = node_at(graph, graph->current);
    node->tag = (uint8_t)tag;
    node->sharing = (uint8_t)sharing;
    return buffer_add_byte(&graph->payloads, (int)tag);
}

static int bound_payload(Graph *graph)
{
    size_t start = node_at(graph, graph->current)->payload;
    return graph->payloads.size - start > PAYLOAD_LIMIT
               ? collapse(graph->state, &graph->payloads, start)
               : 0;
}

int put_number(Graph *graph, uint64_t number)
{
    return buffer_add_number(&graph->payloads, number);
}

int put_bytes(Graph *graph, const void *bytes, size_t size)
{
    if (put_number(graph, size) < 0 || buffer_add(&graph->payloads, bytes, size) < 0) {
        return -1;
    }
    return bound_payload(graph);
}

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

int put_edge(Graph *graph, PyObject *object, Label label)
{
    if (BUFFER_COUNT(graph->edges, Edge) >= UINT32_MAX) {
        PyErr_NoMemory();
        return -1;
    }
    int64_t node = node_for(graph, object, node_at(graph, graph->current)->depth + 1);
    Edge edge = {label.name, label.index, (uint32_t)node, (uint8_t)label.step, graph->unseen};
    if (node < 0 || buffer_add(&graph->edges, &edge, sizeof edge) < 0) {
        return -1;
    }
    Py_XINCREF(label.name);
    node_at(graph, graph->current)->edge_count++;
    return graph->omitted == NULL ? 0 : note_label(graph, label, node);
}

int note_counted(const Graph *graph, Label label)
{
    if (graph->counted == NULL || label.name == NULL || label.step == STEP_KEY) {
        return 0;
    }
    PyObject *holder = node_at(graph, graph->current)->object;
    PyObject *entry = Py_BuildValue("NO", PyLong_FromVoidPtr(holder), label.name);
    int status = entry == NULL ? -1 : PySet_Add(graph->counted, entry);
    Py_XDECREF(entry);
    return status;
}

int put_value(Graph *graph, PyObject *object, Label label)
{
    bool may_be_omitted = graph->omitted != NULL && label.step != STEP_HIDDEN;
    int omitted = may_be_omitted ? is_omitted(graph, label) : 0;
    if (omitted != 0) {
        return omitted < 0 ? -1 : buffer_add_byte(&graph->payloads, TAG_IGNORED);
    }
    if (note_counted(graph, label) < 0) {
        return -1;
    }
    if (!is_atom(object) || (graph->describing && label.step != STEP_HIDDEN)) {
        return buffer_add_byte(&graph->payloads, '>') < 0 ? -1 : put_edge(graph, object, label);
    }
    if (add_atom(&graph->payloads, object) < 0 ||
        (may_be_omitted && note_label(graph, label, -1) < 0)) {
        return -1;
    }
    return bound_payload(graph);
}

int put_new(Graph *graph, PyObject *object, Label label)
{
    int status = object == NULL ? -1 : put_value(graph, object, label);
    Py_XDECREF(object);
    return status;
}

int put_alias(Graph *graph, PyObject *object)
{
    int status = object == NULL || begin(graph, TAG_COMPILED, NODE_ALIAS) < 0
                     ? -1
                     : put_edge(graph, object, HIDDEN);
    Py_XDECREF(object);
    return status;
}

int put_extension(Graph *graph)
{
    /* No tag begins so, and no number is written so. */
    const uint8_t marker[] = {0x80, 0};
    return buffer_add(&graph->payloads, marker, sizeof marker);
}

int put_data(Graph *graph, DataReader read)
{
    const uint8_t slot[DATA_SLOT_SIZE] = {0};
    node_at(graph, graph->current)->read = read;
    return buffer_add(&graph->payloads, slot, sizeof slot);
}
