/* Code objects, without their file name and line numbers. */
#ifndef COMPILED_PICKLE_FINGERPRINT_CODE_H
#define COMPILED_PICKLE_FINGERPRINT_CODE_H

#include "fingerprint/graph.h"

int walk_code(Graph *graph, PyObject *code);

#endif
