/* Loads and checks a stored record. See docs/contributing/formats.md. */
#ifndef COMPILED_PICKLE_REDUCE_RECORD_FORMAT_H
#define COMPILED_PICKLE_REDUCE_RECORD_FORMAT_H

#include "reduce/record.h"

extern PyMethodDef record_format_methods[];

#endif
