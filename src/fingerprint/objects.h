/* Instances of any other class, each walked by the plan for its class. */
#ifndef COMPILED_PICKLE_FINGERPRINT_OBJECTS_H
#define COMPILED_PICKLE_FINGERPRINT_OBJECTS_H

#include "fingerprint/plan.h"

int walk_object(Graph *graph, PyObject *object);

/* Takes back the __slotnames__ that reducing an instance leaves on its class. dill would store
 * it, and Datasets' own hash of that class would change. */
void restore_classes(Graph *graph);

#endif
