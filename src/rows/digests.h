/* Digests the rows of a table from Arrow's buffers, so that none has to be decoded. */
#ifndef COMPILED_PICKLE_ROWS_DIGESTS_H
#define COMPILED_PICKLE_ROWS_DIGESTS_H

#include "state.h"

extern PyMethodDef row_methods[];

#endif
