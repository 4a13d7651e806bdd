/* Hashes the bulk bytes of tensors, arrays and long strings.
 *
 * They are cut into chunks of a fixed size, so the digest is the same whether they were read in
 * place on many threads or copied through the staging buffer on one. */
#ifndef COMPILED_PICKLE_FINGERPRINT_DATA_H
#define COMPILED_PICKLE_FINGERPRINT_DATA_H

#include "fingerprint/graph.h"

typedef struct Data Data;

Graph *data_graph(const Data *data);

/* A DataReader calls this once, with all of its bytes. `owner` is kept alive until they are read.
 */
int data_in_place(Data *data, PyObject *owner, const void *bytes, size_t size);

/* Or it calls this for one piece after another. The bytes are used before it returns. */
int data_piece(Data *data, const void *bytes, size_t size);

/* Runs every node's reader and fills its slot. A reader's error becomes its node's. */
int hash_data(Graph *graph);

#endif
