/* The reducer_override that lets a pickler store compiled functions. */
#ifndef COMPILED_PICKLE_REDUCE_PICKLER_HOOK_H
#define COMPILED_PICKLE_REDUCE_PICKLER_HOOK_H

#include "state.h"

extern PyMethodDef pickler_hook_methods[];

#endif
