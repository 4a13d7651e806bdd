/* Finds, in a function's bytecode, the globals and module attributes that it reads. */
#ifndef COMPILED_PICKLE_FINGERPRINT_READS_H
#define COMPILED_PICKLE_FINGERPRINT_READS_H

#include "fingerprint/graph.h"

/* Both are dicts from a name to its value, in the order in which the code names them. */
typedef struct {
    PyObject *globals;
    PyObject *imported; /* attributes of the user's modules, by dotted name */
} Reads;

/* Fills *reads with new references, which the caller releases even after an error. */
int find_reads(Graph *graph, PyObject *function, Reads *reads);

/* A new dict of all that code could read from a module's globals. */
PyObject *names_in(Graph *graph, PyObject *globals);

#endif
