/* Runs the guards of a stored frame. `_replay/steps.py` says what each step means. */
#ifndef COMPILED_PICKLE_REPLAY_GUARDS_H
#define COMPILED_PICKLE_REPLAY_GUARDS_H

#include "state.h"

int add_guards_type(PyObject *module);

#endif
