/* Leaves out the parts whose paths match configure(ignore=...).
 *
 * A part can have many paths, and they are known only once the graph is whole. So each node's
 * labels are noted as it is filled, Python matches the paths, and the nodes that hold a match are
 * filled again. Call these only if the graph has `omitted`. */
#ifndef COMPILED_PICKLE_FINGERPRINT_OMISSIONS_H
#define COMPILED_PICKLE_FINGERPRINT_OMISSIONS_H

#include "fingerprint/graph.h"

/* `target` is the node that the label leads to, or -1 for an atom. */
int note_label(Graph *graph, Label label, int64_t target);

/* Call before the current node is filled. */
int forget_labels(Graph *graph);

/* Whether the current node is to leave out the part with this label. -1 on error. */
int is_omitted(const Graph *graph, Label label);

/* Queues the nodes that hold new matches. */
int apply_omissions(Graph *graph);

#endif
