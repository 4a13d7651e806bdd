/* Tells whether an object is one of torch.compile's wrappers, or a loaded copy of one. */
#ifndef COMPILED_PICKLE_REDUCE_RECOGNISE_H
#define COMPILED_PICKLE_REDUCE_RECOGNISE_H

#include "reduce/record.h"

/* Both are new references, released by clear_wrapper(). */
typedef struct {
    Record *record;
    PyObject *original;
} Wrapper;

void clear_wrapper(Wrapper *wrapper);

/* Cheap tests that run no Python. A function is known by its code alone, because
 * functools.wraps copies every attribute of a wrapper onto the user's decorator. */
bool is_function_wrapper(const State *state, PyObject *object);
bool is_module_wrapper(const State *state, PyObject *object);

/* 1 if object is either kind of wrapper, and then fills *wrapper; 0 if not; -1 on error. */
int recognise(const State *state, PyObject *object, Wrapper *wrapper);

/* The function that a function wrapper copied its attributes from. Borrowed; NULL on error. */
PyObject *wrapped_function(const State *state, PyObject *wrapper);

extern PyMethodDef recognise_methods[];

#endif
