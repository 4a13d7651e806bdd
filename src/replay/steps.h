/* One step of a frame's guards. It either reads a value into a new slot, or checks a slot. */
#ifndef COMPILED_PICKLE_REPLAY_STEPS_H
#define COMPILED_PICKLE_REPLAY_STEPS_H

#include "state.h"

typedef enum {
    READ_ATTRIBUTE,
    READ_GENERIC_ATTRIBUTE,
    READ_ITEM,
    READ_KEY,
    READ_NAMESPACE,
    READ_TYPE,
    READ_MODULE,
    READ_RESULT,
    READ_SLOTS,
    CHECK_EQUALS, /* the first of the checks */
    CHECK_LENGTH,
    CHECK_HAS_KEY,
    CHECK_LACKS_KEY,
    CHECK_KEY_COUNT,
    CHECK_LACKS_ATTRIBUTE,
    CHECK_SAME,
    CHECK_TYPE,
    CHECK_DISTINCT,
    CHECK_PASSES,
    CHECK_KNOWN,
} Operation;

typedef struct {
    Operation operation;
    Py_ssize_t slot;   /* what it reads or checks */
    Py_ssize_t number; /* a length, a count, another slot or a field of a function */
    PyObject *argument;
    PyObject *accepted; /* NULL, or what last passed: a known value, or a dict's keys */
} Step;

static inline bool is_read(const Step *step)
{
    return step->operation < CHECK_EQUALS;
}

/* Fills `step` from a tuple (operation, slot, argument), which may refer only to the first `filled`
 * slots. -1 on error. */
int parse_step(PyObject *row, Py_ssize_t filled, Step *step);

/* A new reference. NULL if there is no such value, with or without an exception. */
PyObject *run_read(const Step *step, PyObject *const *slots);

/* 1 if it holds, 0 if not, -1 on error. */
int run_check(Step *step, PyObject *const *slots);

#endif
