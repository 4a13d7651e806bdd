/* What counts of a wrapper that torch.compile made, besides its original. */
#ifndef COMPILED_PICKLE_FINGERPRINT_WRAPPERS_H
#define COMPILED_PICKLE_FINGERPRINT_WRAPPERS_H

#include "fingerprint/graph.h"
#include "reduce/recognise.h"

bool arguments_count(const Graph *graph, const Record *record);

/* As recognise(), and sets *own to a new dict of the wrapper's own attributes. */
int open_wrapper(Graph *graph, PyObject *object, Wrapper *wrapper, PyObject **own);

bool adds_nothing(const Graph *graph, const Wrapper *wrapper, PyObject *own);

/* A new reference: the original if `object` is a function wrapper that adds nothing which counts,
 * else `object`. */
PyObject *under_uncounted_wrapper(Graph *graph, PyObject *object);

#endif
