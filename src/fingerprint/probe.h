/* Tells whether a value uses PyTorch, at little cost and without running any of its code.
 *
 * It follows the references that the garbage collector follows, and the globals that the user's
 * functions read. It may find torch where the walk would not, but not the other way round. */
#ifndef COMPILED_PICKLE_FINGERPRINT_PROBE_H
#define COMPILED_PICKLE_FINGERPRINT_PROBE_H

#include "fingerprint/graph.h"

/* 1, 0, or -1 on error. It stops at the first sign of PyTorch unless `is_thorough`. Afterwards
 * the graph has a node, with nothing in it, for each instance met whose class has an opener. */
int probe(Graph *graph, PyObject *value, bool is_thorough);

#endif
