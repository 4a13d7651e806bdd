/* The graph that a value is turned into before it is hashed.
 *
 * Each object becomes one node, however often it is referred to: a payload of bytes, which holds
 * its tag and its atoms, and edges to the nodes of its other parts. Nodes are filled one at a time
 * from a work list, so nesting uses no C stack. Every tag and encoding here is part of the
 * fingerprint, which must not change between releases. */
#ifndef COMPILED_PICKLE_FINGERPRINT_GRAPH_H
#define COMPILED_PICKLE_FINGERPRINT_GRAPH_H

#include "fingerprint/digest.h"

#define MAX_DEPTH 100000

typedef enum {
    TAG_ARRAY = 'a',
    TAG_ATOM = '.',
    TAG_BYTEARRAY = 'y',
    TAG_BYTES = 'b',
    TAG_CLASS = 'k',
    TAG_CODE = 'c',
    TAG_COMPILED = 'w',
    TAG_DICT = 'd',
    TAG_FAILED = '?',
    TAG_FROZENSET = 'z',
    TAG_FUNCTION = 'f',
    TAG_IGNORED = '-',
    TAG_LIST = 'l',
    TAG_METHOD = 'm',
    TAG_MODULE = 'n',
    TAG_NAME = 'q',
    TAG_NAMESPACE = 'p',
    TAG_OBJECT = 'o',
    TAG_ORDERED_DICT = 'r',
    TAG_SET = 's',
    TAG_STREAM = 'v',
    TAG_SURROUNDED = 'e',
    TAG_TENSOR = 't',
    TAG_TEXT = 'x',
    TAG_TUPLE = 'u',
} Tag;

typedef enum {
    NODE_VALUE,    /* immutable: whether two equal ones are one object does not count */
    NODE_IDENTITY, /* mutable: being shared counts */
    NODE_ALIAS,    /* stands for its only child */
} Sharing;

/* How a step is written in a path. */
typedef enum {
    STEP_HIDDEN,
    STEP_ATTRIBUTE,
    STEP_INDEX,
    STEP_KEY,
    STEP_GLOBAL,
    STEP_CLOSURE,
    STEP_IMPORTED,
    STEP_ARGUMENT,
} Step;

typedef struct {
    Step step;
    PyObject *name; /* or NULL, and then the index names it */
    Py_ssize_t index;
} Label;

#define HIDDEN ((Label){STEP_HIDDEN, NULL, 0})
#define NAMED(step, name) ((Label){(step), (name), 0})
#define INDEXED(index) ((Label){STEP_INDEX, NULL, (index)})

typedef struct {
    PyObject *name; /* owned */
    Py_ssize_t index;
    uint32_t node;
    uint8_t step;
    bool unseen; /* Datasets' own hash does not follow it, as it stores the holder by name */
} Edge;

/* How Datasets' own hash would come to a node. See reach.h. */
typedef enum {
    REACH_NONE,   /* nothing leads to it any longer */
    REACH_UNSEEN, /* it would not look there */
    REACH_MODULE, /* only by storing all of a module of the user's */
    REACH_DIRECT,
} Reach;

struct Data;

/* Hands a node's bulk bytes to data.c. It runs only once the digest is known to be wanted. */
typedef int (*DataReader)(struct Data *data, PyObject *object);

typedef struct {
    PyObject *object; /* owned */
    PyObject *error;  /* owned; why the object has no fingerprint */
    DataReader read;  /* if set, the payload ends in DATA_SLOT_SIZE bytes for the result */
    size_t payload, payload_size;
    Py_ssize_t length; /* a container's length when it was read, else -1 */
    uint64_t colour;   /* see order.h */
    uint32_t edges, edge_count;
    uint32_t depth;
    uint8_t tag, sharing, reach;
    bool refuses; /* the error says that it cannot be read, not that reading it went wrong */
} Node;

enum { DATA_SLOT_SIZE = DIGEST_SIZE + sizeof(uint64_t) };

typedef struct {
    const State *state;
    PyObject *walk; /* borrowed: the Walk of `walks.py`, which says what the caller wants */
    /* Its attributes, owned. All but the first are NULL where it has None. */
    PyObject *overrides, *omitted, *reached, *ordered, *counted, *digests;
    bool counts_arguments;
    bool describing;  /* atoms become nodes too, so that each has a path */
    bool unseen;      /* given to the edges that are added */
    bool refused;     /* the current error came from an object's own reduction */
    bool interrupted; /* the current error came from a signal handler */
    bool has_orphans; /* a node was filled again, so its earlier parts may be out of reach */
    bool reaches_torch, reaches_code, reaches_unseen_code;
    uint32_t current;
    uint32_t root; /* the value's node, or the one that adds its surroundings */
    Buffer nodes, edges, payloads, pending;
    Buffer deferred; /* indices of the nodes that are the process's own state */
    uint32_t *table; /* open addressing by object address: node index + 1 */
    size_t table_size;
    /* The rest are owned, and NULL until they are needed. */
    PyObject *plans;     /* see objects.c */
    PyObject *unslotted; /* classes that had no __slotnames__ before the walk */
    PyObject *named;     /* what counted by name: see surroundings.h */
    PyObject *opened;    /* pairs of a node's index and a module of the user's that it reads */
    PyObject *labels;    /* see omissions.h */
} Graph;

static inline size_t node_count(const Graph *graph)
{
    return BUFFER_COUNT(graph->nodes, Node);
}

/* Valid until the next node is added. */
static inline Node *node_at(const Graph *graph, size_t index)
{
    return BUFFER_ITEMS(graph->nodes, Node) + index;
}

static inline Edge *edge_of(const Graph *graph, const Node *node, size_t index)
{
    return BUFFER_ITEMS(graph->edges, Edge) + node->edges + index;
}

/* Takes the newest node from the work list, which must not be empty. */
static inline uint32_t next_pending(Graph *graph)
{
    graph->pending.size -= sizeof(uint32_t);
    return BUFFER_ITEMS(graph->pending, uint32_t)[BUFFER_COUNT(graph->pending, uint32_t)];
}

static inline bool is_unordered(const Node *node)
{
    return node->tag == TAG_SET || node->tag == TAG_FROZENSET;
}

/* Prepares a zeroed graph. The caller frees it even after an error. */
int open_graph(Graph *graph, const State *state, PyObject *walk);
void free_graph(Graph *graph);

/* Appends to one of the graph's lists, making it if need be. Steals the reference to `item`, and
 * passes on the error if it is NULL. */
int append_new(PyObject **list, PyObject *item);

/* Runs the handlers of pending signals. Their exceptions end the walk. */
int check_interrupt(Graph *graph);

/* The object's node, or -1 if it has none. */
int64_t find_node(const Graph *graph, const PyObject *object);

/* Queues a node to be filled once more. */
int refill(Graph *graph, uint32_t index);

/* The object's node, which is queued to be filled if it is new. -1 on error. */
int64_t node_for(Graph *graph, PyObject *object, uint32_t depth);

/* The next three keep the labels for omissions.h. Call them only if the graph has `omitted`. */

/* `target` is the node that the label leads to, or -1 for an atom. */
int note_label(Graph *graph, Label label, int64_t target);

/* Call before the current node is filled. */
int forget_labels(Graph *graph);

/* Whether the current node is to leave out the part with this label. -1 on error. */
int is_omitted(const Graph *graph, Label label);

/* Tells the Walk that this part of the current node counts, unless it is a container's item. */
int note_counted(const Graph *graph, Label label);

/* The rest write to the current node, borrow their arguments, and return -1 on error. They run
 * no user code, but other threads may run meanwhile. */
int begin(Graph *graph, Tag tag, Sharing sharing);
int put_number(Graph *graph, uint64_t number);
int put_bytes(Graph *graph, const void *bytes, size_t size);
int put_edge(Graph *graph, PyObject *object, Label label);
int put_value(Graph *graph, PyObject *object, Label label);

/* These steal the reference to `object`, and pass on the error if it is NULL. */
int put_new(Graph *graph, PyObject *object, Label label);
int put_alias(Graph *graph, PyObject *object);

/* Marks the start of state that most values of a kind do not have. Without it, they are encoded
 * as if there were no such state. */
int put_extension(Graph *graph);

/* Must be the node's last write. */
int put_data(Graph *graph, DataReader read);

#endif
