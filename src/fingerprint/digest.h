/* XXH3-128, by way of the xxhash package. */
#ifndef COMPILED_PICKLE_FINGERPRINT_DIGEST_H
#define COMPILED_PICKLE_FINGERPRINT_DIGEST_H

#include "fingerprint/buffer.h"

enum { DIGEST_SIZE = 16 };

/* Needs the GIL, and lets go of it while it hashes a large input. */
int digest_of(const State *state, const void *bytes, size_t size, uint8_t digest[DIGEST_SIZE]);

/* The first half of the digest, as a number. */
int short_digest_of(const State *state, const void *bytes, size_t size, uint64_t *digest);

/* Replaces all that follows `start` with a marker and its digest. */
int collapse(const State *state, Buffer *buffer, size_t start);

/* Below this size, handing the GIL over costs more than the hashing. */
enum { RELEASE_GIL_SIZE = 64 * 1024 };

#endif
