/* Keeps the errors of objects that have no fingerprint, and reports those that matter. */
#ifndef COMPILED_PICKLE_FINGERPRINT_FAILURES_H
#define COMPILED_PICKLE_FINGERPRINT_FAILURES_H

#include "fingerprint/graph.h"

/* Moves the current exception to the node, which from then on holds only its type's name, and
 * returns 0. Ctrl-C and running out of memory stay raised, with -1. */
int fail_node(Graph *graph, size_t index);

/* Raises, with its path, the nearest failure that is reached without a lenient edge. */
int raise_failure(const Graph *graph, uint32_t root);

/* (step, name or index, extra) for Python, as a new reference. Takes over `extra`. */
PyObject *edge_tuple(const Edge *edge, PyObject *extra);

#endif
