/* The argument record: how one object was compiled. */
#ifndef COMPILED_PICKLE_REDUCE_RECORD_H
#define COMPILED_PICKLE_REDUCE_RECORD_H

#include "state.h"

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

static inline bool is_record(const State *state, PyObject *object)
{
    return Py_IS_TYPE(object, (PyTypeObject *)state->record_type);
}

#endif
