/* The functions that Python calls: a value's digest, and its graph for explain(). */
#ifndef COMPILED_PICKLE_FINGERPRINT_FINGERPRINT_H
#define COMPILED_PICKLE_FINGERPRINT_FINGERPRINT_H

#include "state.h"

extern PyMethodDef fingerprint_methods[];

#endif
