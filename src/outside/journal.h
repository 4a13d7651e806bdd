/* A list of events in shared memory, for writers that cannot call Python in the watching process:
 * the hooks on libc, and the processes that a run starts.
 *
 * A writer reserves its room with one atomic addition. So it takes no lock, and one that is killed
 * spoils only its own entry. A process writes to its own journal and to those of its ancestors. */
#ifndef COMPILED_PICKLE_OUTSIDE_JOURNAL_H
#define COMPILED_PICKLE_OUTSIDE_JOURNAL_H

#include "outside/state.h"

/* Adds an event to each journal that is being watched. `path` is relative to the descriptor
 * `folder`, which may be AT_FDCWD. Needs no GIL, is safe in a signal handler, and keeps errno. */
void add_to_journals(Event event, int folder, const char *path);

extern PyMethodDef journal_methods[];

#endif
