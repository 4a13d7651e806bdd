/* Hook: a C function that takes the place of another library's function or method. */
#ifndef COMPILED_PICKLE_REDUCE_HOOK_H
#define COMPILED_PICKLE_REDUCE_HOOK_H

#include "state.h"

int add_hook_type(State *state);

/* The function that a Hook calls, or `object` itself if it is no Hook. Borrowed. */
PyObject *hooked_function(PyObject *object);

#endif
