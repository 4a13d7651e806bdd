/* How the instances of one class are walked. */
#ifndef COMPILED_PICKLE_FINGERPRINT_PLAN_H
#define COMPILED_PICKLE_FINGERPRINT_PLAN_H

#include "fingerprint/graph.h"

/* `rules.py` says what each means. */
typedef enum {
    PLAN_REDUCE,
    PLAN_STATE,
    PLAN_ATTRIBUTES,
    PLAN_MODULE,
    PLAN_TENSOR,
    PLAN_ARRAY,
    PLAN_STREAM,
    PLAN_IGNORE,
} Method;

/* Borrowed from the graph. */
typedef struct {
    Method method;
    PyObject *function; /* or None */
    PyObject *ignored;  /* a frozenset of attribute names */
    PyObject *type;     /* the class that counts */
    Sharing sharing;
    PyObject *extra;      /* None, or gives more attributes from the instance and the walk */
    PyObject *is_process; /* None, or tells an instance that is the process's own state */
    bool is_extra_unseen;
    bool is_named_by_user; /* by register() or __fingerprint__ */
} Plan;

#endif
