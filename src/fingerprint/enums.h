/* Exports the enums that the walk shares with `_fingerprint/`, so that neither repeats them. */
#ifndef COMPILED_PICKLE_FINGERPRINT_ENUMS_H
#define COMPILED_PICKLE_FINGERPRINT_ENUMS_H

#include "state.h"

int add_enums(PyObject *module);

#endif
