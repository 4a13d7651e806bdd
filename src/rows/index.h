/* Finds stored keys among a shard's, by a hash table that lives in a buffer of the caller's. */
#ifndef COMPILED_PICKLE_ROWS_INDEX_H
#define COMPILED_PICKLE_ROWS_INDEX_H

#include "state.h"

extern PyMethodDef index_methods[];

#endif
