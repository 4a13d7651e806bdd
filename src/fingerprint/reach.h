/* Finds where Datasets' own hash would have looked.
 *
 * That hash stores an importable function or class by name, and anything else by value, a module
 * of the user's included. Where it looks, a value that it cannot pickle forces a recompute, and
 * the process's own state counts. A fingerprint must protect no less. */
#ifndef COMPILED_PICKLE_FINGERPRINT_REACH_H
#define COMPILED_PICKLE_FINGERPRINT_REACH_H

#include "fingerprint/graph.h"

/* How a node was first come to. */
typedef struct {
    const Edge *edge; /* NULL for the root and for what is out of reach */
    uint32_t parent;
} Arrival;

/* Notes that the current node reads a module of the user's. */
int note_opened(Graph *graph, PyObject *module);

/* Sets every node's reach. `arrivals` is NULL, or has a zeroed item for each node. */
int mark_reach(Graph *graph, Arrival *arrivals);

#endif
