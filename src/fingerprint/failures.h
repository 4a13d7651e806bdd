/* Keeps the errors of objects that have no fingerprint, and reports those that matter. */
#ifndef COMPILED_PICKLE_FINGERPRINT_FAILURES_H
#define COMPILED_PICKLE_FINGERPRINT_FAILURES_H

#include "fingerprint/graph.h"

/* Moves the current exception to the node, which from then on holds only its type's name, and
 * returns 0. The exception of a signal handler, and running out of memory, stay raised, with -1. */
int fail_node(Graph *graph, size_t index);

/* For the current node, after it has failed. If it merely refuses to be pickled, writes what can
 * still be read of it. */
int put_remains(Graph *graph);

/* Raises the error of a failed node, with its path. The one failure that is let pass is a refusal
 * where Datasets' own hash would not have looked: see reach.h. With `warns`, the walk is told of
 * each of those. */
int raise_failure(Graph *graph, bool warns);

/* (step, name or index, extra) for Python, as a new reference. Steals the reference to `extra`. */
PyObject *edge_tuple(const Edge *edge, PyObject *extra);

#endif
