/* Reads memory that another thread may free meanwhile.
 *
 * A reference to a tensor's storage does not keep its bytes in place: `share_memory_` and `resize_`
 * swap them for others, without the GIL. */
#ifndef COMPILED_PICKLE_FINGERPRINT_MEMORY_H
#define COMPILED_PICKLE_FINGERPRINT_MEMORY_H

#include "state.h"

/* Whether this interpreter has any thread besides the calling one. */
bool has_other_threads(void);

/* False if part of the source is no longer mapped. Needs no GIL. */
bool copy_if_mapped(void *target, const void *source, size_t size);

extern PyMethodDef memory_methods[];

#endif
