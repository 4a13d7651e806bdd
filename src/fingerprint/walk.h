/* Builds the graph of a value. */
#ifndef COMPILED_PICKLE_FINGERPRINT_WALK_H
#define COMPILED_PICKLE_FINGERPRINT_WALK_H

#include "fingerprint/graph.h"

/* Returns the root's node, or -1. An object without a fingerprint is no error yet: see failures.h.
 * No edge leads to an alias afterwards. */
int64_t walk(Graph *graph, PyObject *root);

#endif
