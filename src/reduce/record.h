/* The argument record: how one object was compiled. */
#ifndef COMPILED_PICKLE_REDUCE_RECORD_H
#define COMPILED_PICKLE_REDUCE_RECORD_H

#include "state.h"

#define FORMAT_VERSION 1

typedef enum {
    RECORD_COMPILE, /* torch.compile */
    RECORD_DISABLE, /* torch.compiler.disable */
    RECORD_EAGER,   /* no compilation: what unwrap() and on_load="eager" turn a record into */
} RecordKind;

typedef struct {
    PyObject_HEAD
    RecordKind kind;
    PyObject *arguments; /* dict of the non-default arguments, sorted by name; never changes */
    PyObject *kernels;   /* None, or what `_kernels/store.py` knows of them */
} Record;

int add_record_type(State *state);

/* A new reference. The arguments are copied. */
Record *new_record(const State *state, RecordKind kind, PyObject *arguments);

const char *record_kind_name(RecordKind kind);

/* -1, with no exception set, for an unknown name. */
int record_kind_named(PyObject *name);

/* Sets *offender to the first item of `values` that `schema` does not allow, as a borrowed key
 * and value, and returns 1. A schema maps a name to the set of texts that it may take, to the
 * exact type of its value, or to another schema. */
int find_unsafe(PyObject *schema, PyObject *values, PyObject *offender[2]);

static inline bool is_record(const State *state, PyObject *object)
{
    return Py_IS_TYPE(object, (PyTypeObject *)state->record_type);
}

#endif
