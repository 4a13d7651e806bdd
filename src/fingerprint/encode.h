/* Turns a finished graph into its digest. */
#ifndef COMPILED_PICKLE_FINGERPRINT_ENCODE_H
#define COMPILED_PICKLE_FINGERPRINT_ENCODE_H

#include "fingerprint/graph.h"

int encode(Graph *graph, uint32_t root, uint8_t digest[DIGEST_SIZE]);

#endif
