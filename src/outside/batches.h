/* Digests small files in bulk, for a thread that works beside a run which opens very many. */
#ifndef COMPILED_PICKLE_OUTSIDE_BATCHES_H
#define COMPILED_PICKLE_OUTSIDE_BATCHES_H

#include "outside/state.h"

extern PyMethodDef batch_methods[];

#endif
