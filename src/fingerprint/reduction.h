/* An object as pickle would take it apart. */
#ifndef COMPILED_PICKLE_FINGERPRINT_REDUCTION_H
#define COMPILED_PICKLE_FINGERPRINT_REDUCTION_H

#include "fingerprint/plan.h"

int put_reduction(Graph *graph, PyObject *object, const Plan *plan);

#endif
