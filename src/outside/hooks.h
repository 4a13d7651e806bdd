/* Stand-ins for the functions of libc that take a path. Each adds that path to the journals, and
 * calls the function that it stands for. They run on any thread, without the GIL. */
#ifndef COMPILED_PICKLE_OUTSIDE_HOOKS_H
#define COMPILED_PICKLE_OUTSIDE_HOOKS_H

#include "outside/state.h"

#if defined(__linux__) && defined(__LP64__) && (defined(__x86_64__) || defined(__aarch64__))
#define CAN_HOOK 1
#else
#define CAN_HOOK 0
#endif

typedef void (*Function)(void);

typedef struct {
    const char *name;
    Function stand_in;
    Function *original; /* to be set before the stand-in can be called */
} Hook;

/* Ends with a name of NULL. */
extern const Hook hooks[];

#endif
