/* torch.compile's wrappers: the original, plus whatever differs from the default. */
#ifndef COMPILED_PICKLE_FINGERPRINT_COMPILED_H
#define COMPILED_PICKLE_FINGERPRINT_COMPILED_H

#include "fingerprint/graph.h"

/* 1 if `object` is a wrapper and was written; 0 if it is none; -1 on error. */
int walk_compiled(Graph *graph, PyObject *object);

#endif
