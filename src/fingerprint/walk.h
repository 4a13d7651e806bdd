/* Builds the graph of a value. */
#ifndef COMPILED_PICKLE_FINGERPRINT_WALK_H
#define COMPILED_PICKLE_FINGERPRINT_WALK_H

#include "fingerprint/graph.h"

/* Fills the graph and sets its root. An object without a fingerprint is no error yet: see
 * failures.h. No edge leads to an alias afterwards. */
int walk(Graph *graph, PyObject *value);

#endif
