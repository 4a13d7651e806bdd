/* Finds, in a function's bytecode, the globals and module attributes that it reads. */
#ifndef COMPILED_PICKLE_FINGERPRINT_READS_H
#define COMPILED_PICKLE_FINGERPRINT_READS_H

#include "fingerprint/graph.h"

/* The opcodes binding maps each opcode to one of these. */
typedef enum {
    OP_OTHER,
    OP_PADDING,
    OP_EXTENDED_ARG,
    OP_GLOBAL,
    OP_GLOBAL_SHIFTED, /* the argument's lowest bit is a flag */
    OP_ATTRIBUTE,
    OP_ATTRIBUTE_SHIFTED,
    OP_CONSTANT,
    OP_SMALL_INT,
    OP_IMPORT,
} Operation;

/* Both are dicts from a name to its value, in the order in which the code names them. */
typedef struct {
    PyObject *globals;
    PyObject *imported; /* attributes of the user's modules, by dotted name */
} Reads;

/* Fills *reads with new references, which the caller releases even after an error. */
int find_reads(Graph *graph, PyObject *function, Reads *reads);

/* A new dict of all that code could read from a module's globals. */
PyObject *names_in(Graph *graph, PyObject *globals);

#endif
