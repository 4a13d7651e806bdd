/* A callback for gc.callbacks. One that is written in Python would also run as each collection
 * ends, and swallow the exception of any signal that came during it, such as Ctrl-C's. */
#ifndef COMPILED_PICKLE_CACHES_COLLECTIONS_H
#define COMPILED_PICKLE_CACHES_COLLECTIONS_H

#include "state.h"

extern PyMethodDef collection_methods[];

#endif
