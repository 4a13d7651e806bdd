/* Follows a pickle's stack and memo to find what holds what, without building any of it. */
#ifndef COMPILED_PICKLE_CHECKPOINT_OUTLINE_H
#define COMPILED_PICKLE_CHECKPOINT_OUTLINE_H

#include "state.h"

extern PyMethodDef outline_methods[];

#endif
