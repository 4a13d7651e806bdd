/* The entries of an object that count in this walk. Both functions return a new reference, which
 * is nearly always to the entries themselves. */
#ifndef COMPILED_PICKLE_FINGERPRINT_VIEWS_H
#define COMPILED_PICKLE_FINGERPRINT_VIEWS_H

#include "fingerprint/graph.h"

/* What the Walk counts in place of the entries of `holder`, which are a dict or a list. */
PyObject *in_place_of(const Graph *graph, PyObject *holder, PyObject *entries);

/* Less those that the current node is to leave out: see omissions.h. */
PyObject *without_omitted(const Graph *graph, PyObject *entries, Step step);

#endif
