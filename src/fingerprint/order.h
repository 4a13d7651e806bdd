/* Gives the members of sets an order that depends on their values alone.
 *
 * A node's colour sums up its payload and the colours of its children. Where there are cycles,
 * colours are refined in rounds until they tell no more nodes apart. */
#ifndef COMPILED_PICKLE_FINGERPRINT_ORDER_H
#define COMPILED_PICKLE_FINGERPRINT_ORDER_H

#include "fingerprint/graph.h"

/* Colours what lies under every set that has two edges or more. */
int colour_sets(Graph *graph);

/* Colours everything under `root`, in a way that compares between graphs. */
int colour_all(Graph *graph, uint32_t root);

#endif
