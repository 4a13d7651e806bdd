/* The attributes of an nn.Module: members in order, hooks without their ids. */
#ifndef COMPILED_PICKLE_FINGERPRINT_MODULES_H
#define COMPILED_PICKLE_FINGERPRINT_MODULES_H

#include "fingerprint/graph.h"

int put_module_attributes(Graph *graph, PyObject *dict, PyObject *ignored);

#endif
