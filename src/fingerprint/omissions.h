/* Leaves out the parts whose paths match configure(ignore=...).
 *
 * A part can have many paths, and they are known only once the graph is whole. So each node's
 * labels are noted as it is filled, Python matches the paths, and the nodes that hold a match are
 * filled again. Call this only if the graph has `omitted`. */
#ifndef COMPILED_PICKLE_FINGERPRINT_OMISSIONS_H
#define COMPILED_PICKLE_FINGERPRINT_OMISSIONS_H

#include "fingerprint/graph.h"

/* Queues the nodes that hold new matches. */
int apply_omissions(Graph *graph);

#endif
