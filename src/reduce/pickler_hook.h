/* The methods that let a pickler store compiled functions, and leave out Dynamo's attributes. */
#ifndef COMPILED_PICKLE_REDUCE_PICKLER_HOOK_H
#define COMPILED_PICKLE_REDUCE_PICKLER_HOOK_H

#include "state.h"

extern PyMethodDef pickler_hook_methods[];

#endif
