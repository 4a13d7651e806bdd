/* Writes what the process reads into the log of each run that is under way. */
#ifndef COMPILED_PICKLE_OUTSIDE_LOGS_H
#define COMPILED_PICKLE_OUTSIDE_LOGS_H

#include "outside/state.h"

/* Takes whatever the program passed as a path, and passes over what is not one.
 *
 * Our own failure must not become the program's, so it is reported to the logs. Only an exception
 * such as KeyboardInterrupt makes this return -1. */
int note_event(State *state, Event event, PyObject *subject);

extern PyMethodDef log_methods[];

#endif
