/* Text and bytes that are too long to be atoms. */
#ifndef COMPILED_PICKLE_FINGERPRINT_BYTES_H
#define COMPILED_PICKLE_FINGERPRINT_BYTES_H

#include "fingerprint/graph.h"

/* For an exact str, bytes or bytearray that is no atom. */
int walk_bytes(Graph *graph, PyObject *object);

#endif
