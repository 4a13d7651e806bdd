/* Tells from the Python stack on whose behalf a file or a variable is read. */
#ifndef COMPILED_PICKLE_OUTSIDE_CALLERS_H
#define COMPILED_PICKLE_OUTSIDE_CALLERS_H

#include "outside/state.h"

typedef struct {
    bool noise;     /* it is for a log, a traceback, a compiler or the cache itself */
    bool direct;    /* the user's code asked for it, with no library in between */
    bool kept;      /* a caller may keep what it reads beyond this run */
    bool resolving; /* a caller looks at each folder of a path, only to find links */
    bool loader;    /* a caller reads, in native code, the files that it finds */
} Callers;

/* With `only_direct`, stops as soon as the read is known not to be direct. */
int find_callers(const State *state, bool only_direct, Callers *callers);

/* Calls one of our Python functions where Dynamo cannot see it. A hook can fire inside a compiled
 * function, where Dynamo would otherwise compile each new frame. */
PyObject *call_untraced(const State *state, PyObject *function, PyObject *const *args,
                        size_t count);

#endif
