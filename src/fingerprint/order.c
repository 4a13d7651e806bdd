#include "fingerprint/order.h"

enum { MAX_ROUNDS = 64, COMPARABLE_ROUNDS = 8 };

typedef enum { UNSEEN, OPEN, ACYCLIC, CYCLIC } Status;

typedef struct {
    uint32_t node, next_edge;
    bool cyclic;
} Frame;

typedef struct {
    Graph *graph;
    uint8_t *status;
    Buffer stack, scratch;
    Buffer cyclic; /* the nodes from which a cycle can be reached */
} Colouring;

static int compare_colours(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

/* The digest of the node's own colour and its children's. */
static int blend(Colouring *colouring, const Node *node, uint64_t *colour)
{
    const Graph *graph = colouring->graph;
    size_t size = ((size_t)node->edge_count + 1) * sizeof(uint64_t);
    if (buffer_reserve(&colouring->scratch, size) < 0 || PyErr_CheckSignals() < 0) {
        return -1;
    }
    uint64_t *colours = BUFFER_ITEMS(colouring->scratch, uint64_t);
    for (size_t i = 0; i < node->edge_count; i++) {
        colours[i] = node_at(graph, edge_of(graph, node, i)->node)->colour;
    }
    if (is_unordered(node)) {
        qsort(colours, node->edge_count, sizeof *colours, compare_colours);
    }
    colours[node->edge_count] = node->colour;
    return short_digest_of(graph->state, colours, size, colour);
}

static int open_node(Colouring *colouring, uint32_t index)
{
    const Graph *graph = colouring->graph;
    Node *node = node_at(graph, index);
    colouring->status[index] = OPEN;
    if (short_digest_of(graph->state, graph->payloads.data + node->payload, node->payload_size,
                        &node->colour) < 0) {
        return -1;
    }
    return buffer_add(&colouring->stack, &(Frame){index, 0, false}, sizeof(Frame));
}

/* Settles the colour of every node under `start` that reaches no cycle, children first. */
static int colour_acyclic(Colouring *colouring, uint32_t start)
{
    int status = colouring->status[start] == UNSEEN ? open_node(colouring, start) : 0;
    while (status == 0 && colouring->stack.size > 0) {
        Frame *frame =
            BUFFER_ITEMS(colouring->stack, Frame) + BUFFER_COUNT(colouring->stack, Frame) - 1;
        Node *node = node_at(colouring->graph, frame->node);
        if (frame->next_edge < node->edge_count) {
            uint32_t child = edge_of(colouring->graph, node, frame->next_edge)->node;
            if (colouring->status[child] == UNSEEN) {
                status = open_node(colouring, child);
            } else {
                frame->cyclic |= colouring->status[child] != ACYCLIC;
                frame->next_edge++;
            }
            continue;
        }
        colouring->status[frame->node] = frame->cyclic ? CYCLIC : ACYCLIC;
        status = frame->cyclic ? buffer_add(&colouring->cyclic, &frame->node, sizeof frame->node)
                               : blend(colouring, node, &node->colour);
        colouring->stack.size -= sizeof(Frame);
    }
    return status;
}

/* One round. Returns how many colours the cyclic nodes have afterwards, or -1. */
static Py_ssize_t refine(Colouring *colouring, uint64_t *colours)
{
    const uint32_t *nodes = BUFFER_ITEMS(colouring->cyclic, uint32_t);
    size_t count = BUFFER_COUNT(colouring->cyclic, uint32_t);
    for (size_t i = 0; i < count; i++) {
        if (blend(colouring, node_at(colouring->graph, nodes[i]), &colours[i]) < 0) {
            return -1;
        }
    }
    for (size_t i = 0; i < count; i++) {
        node_at(colouring->graph, nodes[i])->colour = colours[i];
    }
    qsort(colours, count, sizeof *colours, compare_colours);
    Py_ssize_t distinct = 1;
    for (size_t i = 1; i < count; i++) {
        distinct += colours[i] != colours[i - 1];
    }
    return distinct;
}

static int colour_cyclic(Colouring *colouring, bool comparable)
{
    size_t count = BUFFER_COUNT(colouring->cyclic, uint32_t);
    if (count == 0) {
        return 0;
    }
    uint64_t *colours = PyMem_Calloc(count, sizeof *colours);
    if (colours == NULL) {
        PyErr_NoMemory();
        return -1;
    }
    Py_ssize_t distinct = 0;
    for (int round = 0; distinct >= 0 && round < (comparable ? COMPARABLE_ROUNDS : MAX_ROUNDS);
         round++) {
        Py_ssize_t before = distinct;
        distinct = refine(colouring, colours);
        if (distinct == before && !comparable) {
            break;
        }
    }
    PyMem_Free(colours);
    return distinct < 0 ? -1 : 0;
}

static bool needs_order(const Node *node)
{
    return is_unordered(node) && node->edge_count > 1;
}

/* `root` is -1 to start from the sets. */
static int colour(Graph *graph, int64_t root)
{
    Colouring colouring = {.graph = graph, .status = PyMem_Calloc(node_count(graph), 1)};
    if (colouring.status == NULL) {
        PyErr_NoMemory();
        return -1;
    }
    int status = root < 0 ? 0 : colour_acyclic(&colouring, (uint32_t)root);
    for (uint32_t i = 0; root < 0 && status == 0 && i < node_count(graph); i++) {
        status = needs_order(node_at(graph, i)) ? colour_acyclic(&colouring, i) : 0;
    }
    if (status == 0) {
        status = colour_cyclic(&colouring, root >= 0);
    }
    buffer_free(&colouring.stack);
    buffer_free(&colouring.scratch);
    buffer_free(&colouring.cyclic);
    PyMem_Free(colouring.status);
    return status;
}

int colour_sets(Graph *graph)
{
    return colour(graph, -1);
}

int colour_all(Graph *graph, uint32_t root)
{
    return colour(graph, root);
}
