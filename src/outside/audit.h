/* The audit hook, through which CPython reports the files that Python code opens. */
#ifndef COMPILED_PICKLE_OUTSIDE_AUDIT_H
#define COMPILED_PICKLE_OUTSIDE_AUDIT_H

#include "outside/state.h"

extern PyMethodDef audit_methods[];

#endif
