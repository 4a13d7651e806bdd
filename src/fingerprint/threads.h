/* Hashes many chunks of memory on several threads. */
#ifndef COMPILED_PICKLE_FINGERPRINT_THREADS_H
#define COMPILED_PICKLE_FINGERPRINT_THREADS_H

#include "fingerprint/digest.h"

typedef struct {
    const uint8_t *bytes;
    size_t size;
    uint8_t digest[DIGEST_SIZE];
} Chunk;

/* Fills in every digest. Call with the GIL. The threads end before it returns, even on Ctrl-C,
 * so there is no pool for a fork to break.
 *
 * If `may_move`, each chunk is first copied as memory.h describes. 1 if one was gone. */
int hash_chunks(const State *state, Chunk *chunks, size_t count, bool may_move);

#endif
