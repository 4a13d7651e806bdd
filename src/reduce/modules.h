/* nn.Module.__reduce_ex__, and the loader of compiled modules. */
#ifndef COMPILED_PICKLE_REDUCE_MODULES_H
#define COMPILED_PICKLE_REDUCE_MODULES_H

#include "state.h"

extern PyMethodDef module_methods[];

#endif
