/* copy.deepcopy for compiled functions, which it would otherwise share. */
#ifndef COMPILED_PICKLE_REDUCE_DEEPCOPY_H
#define COMPILED_PICKLE_REDUCE_DEEPCOPY_H

#include "state.h"

extern PyMethodDef deepcopy_methods[];

#endif
