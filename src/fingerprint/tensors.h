/* torch.Tensor and nn.Parameter, read in place through their Python interface. */
#ifndef COMPILED_PICKLE_FINGERPRINT_TENSORS_H
#define COMPILED_PICKLE_FINGERPRINT_TENSORS_H

#include "fingerprint/graph.h"

int put_tensor(Graph *graph, PyObject *tensor, PyObject *ignored);

#endif
