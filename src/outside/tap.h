/* Tap: stands in for a function that takes a path and raises no audit event, such as os.stat. */
#ifndef COMPILED_PICKLE_OUTSIDE_TAP_H
#define COMPILED_PICKLE_OUTSIDE_TAP_H

#include "outside/state.h"

int add_tap_type(PyObject *module);

#endif
