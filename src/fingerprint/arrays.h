/* NumPy arrays, through the NumPy C API, which is loaded when the first one is met. */
#ifndef COMPILED_PICKLE_FINGERPRINT_ARRAYS_H
#define COMPILED_PICKLE_FINGERPRINT_ARRAYS_H

#include "fingerprint/graph.h"

int put_array(Graph *graph, PyObject *array);

#endif
