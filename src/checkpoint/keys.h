/* Removes the wrapper's segment from state-dict keys. */
#ifndef COMPILED_PICKLE_CHECKPOINT_KEYS_H
#define COMPILED_PICKLE_CHECKPOINT_KEYS_H

#include "state.h"

extern PyMethodDef key_methods[];

#endif
