/* The state of compiled_pickle._outside, and the vocabulary that it shares with Python. */
#ifndef COMPILED_PICKLE_OUTSIDE_STATE_H
#define COMPILED_PICKLE_OUTSIDE_STATE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>

/* What a run can do to a path or a variable. _outside.pyi describes each. */
#define EVENTS(X)                                                                                  \
    X(READ)                                                                                        \
    X(PROBE)                                                                                       \
    X(WRITE)                                                                                       \
    X(APPEND)                                                                                      \
    X(UPDATE)                                                                                      \
    X(WRITE_ASIDE)                                                                                 \
    X(REMOVE)                                                                                      \
    X(CREATED)                                                                                     \
    X(LIST)                                                                                        \
    X(FOLLOW_LINK)                                                                                 \
    X(MAKE_FOLDER)                                                                                 \
    X(EXECUTE)                                                                                     \
    X(FIND_CLASS)                                                                                  \
    X(CONNECT)                                                                                     \
    X(READ_VARIABLE)                                                                               \
    X(SET_VARIABLE)                                                                                \
    X(LIST_VARIABLES)                                                                              \
    X(RUN_PROGRAM)                                                                                 \
    X(IMPORTED)                                                                                    \
    X(LOG_FULL)                                                                                    \
    X(BATCH_FULL)                                                                                  \
    X(FAILURE)

#define DECLARE(name) EVENT_##name,
typedef enum { EVENTS(DECLARE) } Event;
#undef DECLARE

/* For the flags of open(2). */
static inline Event event_of_opening(long flags)
{
    if ((flags & O_ACCMODE) == O_WRONLY && (flags & O_APPEND) && !(flags & O_TRUNC)) {
        return EVENT_APPEND;
    }
    if ((flags & O_ACCMODE) == O_WRONLY || (flags & (O_TRUNC | O_EXCL))) {
        return EVENT_WRITE;
    }
    return (flags & O_ACCMODE) == O_RDWR ? EVENT_UPDATE : EVENT_READ;
}

/* What a frame on the stack says about a read beneath it. _outside.pyi describes each. */
#define ROLES(X)                                                                                   \
    X(USER, 1)                                                                                     \
    X(LIBRARY, 2)                                                                                  \
    X(NOISE, 4)                                                                                    \
    X(THIN, 8)                                                                                     \
    X(KEEPER, 16)                                                                                  \
    X(LOADER, 32)                                                                                  \
    X(RESOLVER, 64)                                                                                \
    X(BOUNDARY, 128)                                                                               \
    X(SETTINGS, 256)

#define DECLARE(name, bit) ROLE_##name = bit,
enum { ROLES(DECLARE) };
#undef DECLARE

#define OWNED(X)                                                                                   \
    X(hasher_type)                                                                                 \
    X(hash_bytes)                                                                                  \
    X(role_of)                                                                                     \
    X(set_eval_frame)                                                                              \
    X(mapped_inodes)                                                                               \
    X(hooked)        /* the libraries that have been, by address */                                \
    X(logs)          /* a tuple, with one log for each run that is under way */                    \
    X(roles)         /* the address of a code object -> (its role, the code object) */             \
    X(large_digests) /* a file's stamp and device -> its digest */

typedef struct {
#define DECLARE(field) PyObject *field;
    OWNED(DECLARE)
#undef DECLARE
    PyInterpreterState *interpreter;
    unsigned long long loads, unloads; /* of libraries, when they were last hooked */
    bool hook_added, hook_ran, is_hooking;
    bool watching;       /* whether `logs` has any */
    bool folder_changed; /* whether the process has called chdir while watched */
} State;

static inline State *state_of(PyObject *module)
{
    return PyModule_GetState(module);
}

#endif
