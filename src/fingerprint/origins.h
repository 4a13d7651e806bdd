/* Whether code is the user's, and counts by value, or a library's, and counts by name. */
#ifndef COMPILED_PICKLE_FINGERPRINT_ORIGINS_H
#define COMPILED_PICKLE_FINGERPRINT_ORIGINS_H

#include "fingerprint/graph.h"

/* `origins.py` has the same order. */
typedef enum {
    ORIGIN_ERROR = -1,
    ORIGIN_MAIN, /* the running script or notebook */
    ORIGIN_USER,
    ORIGIN_LIBRARY,
    ORIGIN_TORCH,
} Origin;

/* Each notes on the graph when it finds torch. */
Origin origin_of_file(Graph *graph, PyObject *filename);
Origin origin_of_module(Graph *graph, PyObject *module_or_name);

bool is_main_name(PyObject *name);

/* Makes the current node a name. `module` and `name` may be any values. */
int put_name(Graph *graph, PyObject *module, PyObject *name, Py_ssize_t depth);

#endif
