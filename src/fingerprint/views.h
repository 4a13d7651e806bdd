/* The entries of a dict that count in this walk. Both functions return a new reference, which
 * is nearly always to the dict itself. */
#ifndef COMPILED_PICKLE_FINGERPRINT_VIEWS_H
#define COMPILED_PICKLE_FINGERPRINT_VIEWS_H

#include "fingerprint/graph.h"

/* The entries of `holder` as they were before a transform's own run filled them: see
 * `_caches/lazy_state.py`. A rule can replace entries in the same way. */
PyObject *before_runs(const Graph *graph, PyObject *holder, PyObject *entries);

/* Less those that the current node is to leave out: see omissions.h. */
PyObject *without_omitted(const Graph *graph, PyObject *entries, Step step);

#endif
