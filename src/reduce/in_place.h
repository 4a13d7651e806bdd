/* Carries Module.compile() through a module's own reduction. */
#ifndef COMPILED_PICKLE_REDUCE_IN_PLACE_H
#define COMPILED_PICKLE_REDUCE_IN_PLACE_H

#include "state.h"

/* A new reduce tuple that does what `reduced` does and then compiles the copy. `compiled` is the
 * callable that Module.compile() left on `module`. */
PyObject *reduce_in_place(const State *state, PyObject *module, PyObject *compiled,
                          PyObject *reduced);

/* 1 for a module that Module.compile() was called on, 0 for any other object, -1 on error. */
int is_compiled_in_place(const State *state, PyObject *object);

extern PyMethodDef in_place_methods[];

#endif
