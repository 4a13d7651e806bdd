/* Points each loaded library's references to libc at the stand-ins of hooks.h.
 *
 * A library calls another's function through a slot of its own global offset table, so rewriting
 * the slot needs no privilege and changes no code. Python's own calls are left to the audit hook,
 * which can tell who made them. */
#ifndef COMPILED_PICKLE_OUTSIDE_LIBRARIES_H
#define COMPILED_PICKLE_OUTSIDE_LIBRARIES_H

#include "outside/state.h"

/* Hooks the libraries that were loaded since the last call, once hook_libraries() has been called
 * from Python. Takes well under a microsecond if there are none. Call with the GIL. */
int hook_new_libraries(State *state);

extern PyMethodDef library_methods[];

#endif
