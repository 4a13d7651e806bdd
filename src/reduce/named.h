/* Finds a function or class by its module and qualified name, under any wrappers. */
#ifndef COMPILED_PICKLE_REDUCE_NAMED_H
#define COMPILED_PICKLE_REDUCE_NAMED_H

#include "state.h"

typedef struct {
    PyObject *module; /* the module's name */
    PyObject *qualname;
    PyObject *found;  /* what the name refers to: the object, or a wrapper or decorator over it */
    Py_ssize_t depth; /* how many decorators lie between; compile wrappers are not counted */
} Location;

/* 1 if the object's own name leads to it, and then fills *location with new references; 0 if
 * not; -1 on error. Imports nothing. */
int locate(const State *state, PyObject *object, Location *location);

void clear_location(Location *location);

/* The reverse of locate(): imports the module and returns, as a new reference, what lies under
 * `depth` decorators. That may still be a compile wrapper. */
PyObject *import_located(const State *state, PyObject *module, PyObject *qualname,
                         Py_ssize_t depth);

/* A new reference to what lies under every compile wrapper directly around object. */
PyObject *under_wrappers(const State *state, PyObject *object);

#endif
