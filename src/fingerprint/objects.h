/* Instances of any other class, each walked by the plan for its class. */
#ifndef COMPILED_PICKLE_FINGERPRINT_OBJECTS_H
#define COMPILED_PICKLE_FINGERPRINT_OBJECTS_H

#include "fingerprint/graph.h"

/* `rules.py` has the same order, and says what each means. */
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

int walk_object(Graph *graph, PyObject *object);

/* Takes back the __slotnames__ that reducing an instance leaves on its class. dill would store
 * it, and Datasets' own hash of that class would change. */
void restore_classes(Graph *graph);

#endif
