/* Functions and methods, written in Python or in C. */
#ifndef COMPILED_PICKLE_FINGERPRINT_FUNCTIONS_H
#define COMPILED_PICKLE_FINGERPRINT_FUNCTIONS_H

#include "fingerprint/origins.h"

Origin origin_of_function(Graph *graph, PyObject *function);

int walk_function(Graph *graph, PyObject *function);
int walk_method(Graph *graph, PyObject *method);
int walk_builtin(Graph *graph, PyObject *builtin);

#endif
