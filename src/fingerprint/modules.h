/* The attributes of an nn.Module: members in order, hooks without their ids. */
#ifndef COMPILED_PICKLE_FINGERPRINT_MODULES_H
#define COMPILED_PICKLE_FINGERPRINT_MODULES_H

#include "fingerprint/graph.h"

/* The values in the module_roles binding. Each of these attributes is left out while it is empty,
 * so that one more hook table in a newer torch changes no fingerprint. */
typedef enum { ROLE_NONE, ROLE_IGNORED, ROLE_MEMBERS, ROLE_HOOKS, ROLE_OPTIONAL } Role;

int put_module_attributes(Graph *graph, PyObject *dict, PyObject *ignored);

#endif
