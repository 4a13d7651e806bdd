/* Linux's files in RAM. A Python built against an old C library, as conda's can be, has no
 * os.memfd_create, so the kernel is asked directly. Elsewhere both functions raise OSError. */
#ifndef COMPILED_PICKLE_WORKERS_RAM_FILES_H
#define COMPILED_PICKLE_WORKERS_RAM_FILES_H

#include "state.h"

extern PyMethodDef ram_file_methods[];

#endif
