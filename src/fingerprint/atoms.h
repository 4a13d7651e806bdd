/* None, numbers, text and bytes. */
#ifndef COMPILED_PICKLE_FINGERPRINT_ATOMS_H
#define COMPILED_PICKLE_FINGERPRINT_ATOMS_H

#include "fingerprint/buffer.h"

/* Whether the object is small enough to be written into the payload of whatever holds it. */
bool is_atom(PyObject *object);

/* Appends an atom's tag, length and bytes. */
int add_atom(Buffer *buffer, PyObject *atom);

/* CPython keeps a text in the narrowest width that fits, so equal texts have equal bytes. */
static inline size_t text_size(PyObject *text)
{
    return (size_t)PyUnicode_GET_LENGTH(text) * (size_t)PyUnicode_KIND(text);
}

#endif
