/* None, numbers, text and bytes. */
#ifndef COMPILED_PICKLE_FINGERPRINT_ATOMS_H
#define COMPILED_PICKLE_FINGERPRINT_ATOMS_H

#include "fingerprint/graph.h"

/* Whether the object is small enough to be written into the payload of whatever holds it. */
bool is_atom(PyObject *object);

/* Appends an atom's tag, length and bytes. */
int add_atom(Buffer *buffer, PyObject *atom);

/* For an exact str, bytes or bytearray that is no atom. */
int walk_bytes(Graph *graph, PyObject *object);

#endif
