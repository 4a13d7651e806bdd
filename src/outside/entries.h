/* The inputs of a record as bytes. docs/contributing/formats.md gives the format. */
#ifndef COMPILED_PICKLE_OUTSIDE_ENTRIES_H
#define COMPILED_PICKLE_OUTSIDE_ENTRIES_H

#include "outside/state.h"

extern PyMethodDef entry_methods[];

#endif
