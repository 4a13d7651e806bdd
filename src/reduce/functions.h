/* Reduces and loads compiled functions, methods and other callables. */
#ifndef COMPILED_PICKLE_REDUCE_FUNCTIONS_H
#define COMPILED_PICKLE_REDUCE_FUNCTIONS_H

#include "reduce/record.h"

/* The reduce tuple of a function wrapper, or NotImplemented, as a new reference.
 * `by_reference` is None for a pickler that stores every function by name. For one that can
 * store code, it is a callable that tells whether a given function would go by name. */
PyObject *reduce_function(const State *state, PyObject *function, PyObject *by_reference);

/* A new reference to a callable that compiles `original` when it is first called. */
PyObject *rewrap(const State *state, Record *record, PyObject *original);

extern PyMethodDef function_methods[];

#endif
