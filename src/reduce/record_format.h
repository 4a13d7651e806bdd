/* A record's stored form, and the checks on the way back in. See docs/formats.md. */
#ifndef COMPILED_PICKLE_REDUCE_RECORD_FORMAT_H
#define COMPILED_PICKLE_REDUCE_RECORD_FORMAT_H

#include "reduce/record.h"

#define FORMAT_VERSION 1

/* The reduce tuple, as a new reference. */
PyObject *reduce_record(const State *state, Record *record);

extern PyMethodDef record_format_methods[];

#endif
