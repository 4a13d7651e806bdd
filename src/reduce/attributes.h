/* Separates a user's attributes from the marks that compiling and running leave. */
#ifndef COMPILED_PICKLE_REDUCE_ATTRIBUTES_H
#define COMPILED_PICKLE_REDUCE_ATTRIBUTES_H

#include "state.h"

/* A new dict: `attributes` without the keys in the set `marks`. */
PyObject *without_marks(PyObject *attributes, PyObject *marks);

/* A new dict of what the user set on a function wrapper after torch made it. */
PyObject *function_wrapper_state(const State *state, PyObject *wrapper);

/* A new dict of what belongs to a module wrapper and not to its original: hooks, a replaced
 * forward, members of its own. Empty for most. */
PyObject *module_wrapper_state(const State *state, PyObject *wrapper, PyObject *record);

#endif
