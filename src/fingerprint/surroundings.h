/* State that changes what a value computes although no reference leads to it.
 *
 * The walk lists in `named` all that it counted by name: a library's classes and functions, pairs
 * of a module and the names read from it, and records. From those, `surroundings.py` finds the
 * user's patches on libraries, global hooks, registered backends and configuration. If there are
 * any, a new root holds them beside the value. */
#ifndef COMPILED_PICKLE_FINGERPRINT_SURROUNDINGS_H
#define COMPILED_PICKLE_FINGERPRINT_SURROUNDINGS_H

#include "fingerprint/graph.h"

/* Queues whatever the nodes so far call for. *asked is how many of `named` have been seen to. */
int add_surroundings(Graph *graph, Py_ssize_t *asked);

/* Whether the values in a module or class are those of the tuple, in order, each function followed
 * by its defaults. The __slotnames__ that comes and goes with a walk is passed over. -1 on error.
 */
int holds_same(const State *state, PyObject *owner, PyObject *values);

/* Fills the new root. */
int walk_surroundings(Graph *graph, PyObject *surroundings);

/* Whether torch is reached, directly or through a library that loads models. -1 on error. */
int reaches_torch(Graph *graph);

/* Appends the object of every node to a list. */
int list_objects(const Graph *graph, PyObject *list);

#endif
