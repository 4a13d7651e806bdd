/* Classes and Python modules. */
#ifndef COMPILED_PICKLE_FINGERPRINT_NAMESPACES_H
#define COMPILED_PICKLE_FINGERPRINT_NAMESPACES_H

#include "fingerprint/graph.h"

int walk_class(Graph *graph, PyObject *type);
int walk_namespace(Graph *graph, PyObject *module);

#endif
