#include "fingerprint/reach.h"

int note_opened(Graph *graph, PyObject *module)
{
    return append_new(&graph->opened, Py_BuildValue("IO", graph->current, module));
}

typedef struct {
    Graph *graph;
    Arrival *arrivals;
    uint32_t *queue; /* has room for every node */
    size_t queued;
} Search;

static bool raise_reach(Search *search, uint32_t index, Reach reach)
{
    Node *node = node_at(search->graph, index);
    if (node->reach >= reach) {
        return false;
    }
    node->reach = (uint8_t)reach;
    search->queue[search->queued++] = index;
    return true;
}

/* Gives this reach to all that the queued nodes lead to, breadth first. */
static void spread(Search *search, Reach reach)
{
    for (size_t next = 0; next < search->queued; next++) {
        const Node *node = node_at(search->graph, search->queue[next]);
        for (size_t i = 0; i < node->edge_count; i++) {
            const Edge *edge = edge_of(search->graph, node, i);
            if ((!edge->unseen || reach == REACH_UNSEEN) &&
                raise_reach(search, edge->node, reach) && search->arrivals != NULL) {
                search->arrivals[edge->node] = (Arrival){edge, search->queue[next]};
            }
        }
    }
}

/* Everything in the modules that are read from where Datasets looks, as a new list. */
static PyObject *values_in_opened(const Graph *graph)
{
    PyObject *modules = PyList_New(0);
    if (modules == NULL) {
        return NULL;
    }
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(graph->opened); i++) {
        PyObject *pair = PyList_GET_ITEM(graph->opened, i);
        const Node *reader = node_at(graph, PyLong_AsSize_t(PyTuple_GET_ITEM(pair, 0)));
        if (reader->reach >= REACH_MODULE &&
            PyList_Append(modules, PyTuple_GET_ITEM(pair, 1)) < 0) {
            Py_DECREF(modules);
            return NULL;
        }
    }
    PyObject *values = PyObject_CallOneArg(graph->state->bound.values_in, modules);
    Py_DECREF(modules);
    return values;
}

/* A value in one module can open another, so this repeats until nothing is new. */
static int spread_from_modules(Search *search)
{
    do {
        PyObject *values = values_in_opened(search->graph);
        if (values == NULL) {
            return -1;
        }
        search->queued = 0;
        for (Py_ssize_t i = 0; i < PyList_GET_SIZE(values); i++) {
            int64_t index = find_node(search->graph, PyList_GET_ITEM(values, i));
            if (index >= 0 && node_at(search->graph, (size_t)index)->reach != REACH_NONE) {
                (void)raise_reach(search, (uint32_t)index, REACH_MODULE);
            }
        }
        Py_DECREF(values);
        spread(search, REACH_MODULE);
    } while (search->queued > 0);
    return 0;
}

int mark_reach(Graph *graph, Arrival *arrivals)
{
    Search search = {graph, arrivals, PyMem_Calloc(node_count(graph), sizeof(uint32_t)), 0};
    if (search.queue == NULL) {
        PyErr_NoMemory();
        return -1;
    }
    for (size_t i = 0; i < node_count(graph); i++) {
        node_at(graph, i)->reach = REACH_NONE;
    }
    (void)raise_reach(&search, graph->root, REACH_DIRECT);
    spread(&search, REACH_DIRECT);
    spread(&search, REACH_UNSEEN);
    search.arrivals = NULL;
    int status = graph->opened == NULL ? 0 : spread_from_modules(&search);
    PyMem_Free(search.queue);
    return status;
}
