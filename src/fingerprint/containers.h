/* Tuples, lists, dicts and sets. */
#ifndef COMPILED_PICKLE_FINGERPRINT_CONTAINERS_H
#define COMPILED_PICKLE_FINGERPRINT_CONTAINERS_H

#include "fingerprint/graph.h"

int walk_sequence(Graph *graph, PyObject *sequence);
int walk_dict(Graph *graph, PyObject *dict);
int walk_set(Graph *graph, PyObject *set);

/* These write a container's contents into the current node, as if it had no identity. */
int put_sequence(Graph *graph, PyObject *list_or_tuple);
int put_items(Graph *graph, PyObject *dict, Step step);
int put_pairs(Graph *graph, PyObject *list, Step step);

/* Fails the node of every container whose length changed after it was read. */
int check_lengths(Graph *graph);

/* Whether two lists, or two dicts, hold the very same objects in the same order. */
bool same_items(PyObject *first, PyObject *second);

#endif
