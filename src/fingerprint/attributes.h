/* An object's attributes, in the order of their names. */
#ifndef COMPILED_PICKLE_FINGERPRINT_ATTRIBUTES_H
#define COMPILED_PICKLE_FINGERPRINT_ATTRIBUTES_H

#include "fingerprint/graph.h"

/* Borrowed from the dict that they came from. */
typedef struct {
    PyObject *name, *value;
} Attribute;

/* Decides what becomes of an attribute: 1 keeps it, 0 drops it, -1 is an error. */
typedef int (*AttributeFilter)(Graph *graph, Attribute attribute, void *context);

/* Writes one attribute's value. */
typedef int (*AttributeWriter)(Graph *graph, Attribute attribute);

/* Writes those that `keep` accepts, by `write`. `dict` must be a dict. */
int put_filtered(Graph *graph, PyObject *dict, AttributeFilter keep, void *context,
                 AttributeWriter write);

int put_plain_attribute(Graph *graph, Attribute attribute);

/* An AttributeFilter whose context is a frozenset of names to drop. It also drops a method that
 * was stored on its own instance, plain or compiled with nothing that counts. */
int keep_unless_ignored(Graph *graph, Attribute attribute, void *ignored);

int put_attributes(Graph *graph, PyObject *dict, PyObject *ignored);

/* Writes, as an extension, attributes that most values of a kind do not have. Steals the reference
 * to `extra`, which is a dict, None, or NULL after an error. */
int put_extra(Graph *graph, PyObject *extra);

/* The same as put_attributes(), for the __dict__ of `object` if it has one. */
int put_own_attributes(Graph *graph, PyObject *object, PyObject *ignored);

#endif
