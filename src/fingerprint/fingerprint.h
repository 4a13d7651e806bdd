/* The functions that Python calls: a value's digest, and its graph for explain(). */
#ifndef COMPILED_PICKLE_FINGERPRINT_FINGERPRINT_H
#define COMPILED_PICKLE_FINGERPRINT_FINGERPRINT_H

#include "state.h"

/* Which values the caller wants a digest of. */
enum { SCOPE_ANY, SCOPE_TORCH, SCOPE_CODE, SCOPE_UNSEEN, SCOPE_NONE };

extern PyMethodDef fingerprint_methods[];

#endif
