/* Reads a pickle's opcodes from a file, a chunk at a time. Texts and bytes are stepped over. */
#ifndef COMPILED_PICKLE_CHECKPOINT_OPCODES_H
#define COMPILED_PICKLE_CHECKPOINT_OPCODES_H

#include "state.h"

/* clang-format off */
/* What an opcode does to the unpickler's stack and memo. */
typedef enum {
    OP_UNKNOWN, OP_NOTHING, OP_FRAME, OP_STOP, OP_MARK, OP_POP, OP_DUP, OP_GET, OP_PUT, OP_MEMOIZE,
    OP_APPEND, OP_SET_ITEMS, OP_BUILD,
    /* These push a new value. */
    OP_ATOM, OP_TEXT, OP_GLOBAL, OP_CALL, OP_STORED, OP_DICT, OP_LIST, OP_TUPLE, OP_SET,
} Action;
/* clang-format on */

enum { UP_TO_MARK = -1 };

typedef struct {
    Action action;
    int operands;        /* how many values it takes from the stack, or UP_TO_MARK */
    uint64_t number;     /* its argument, if that is an index into the memo */
    uint64_t start, end; /* from the start of the pickle */
} Opcode;

typedef struct {
    PyObject *file;  /* borrowed */
    PyObject *chunk; /* owned, or NULL: the bytes from `chunk_start` to `chunk_end` */
    uint64_t chunk_start, chunk_end;
    uint64_t origin; /* of the pickle, in the file */
    uint64_t size;   /* the pickle must end within this many bytes */
    uint64_t at;
} Reader;

/* Returns -1 with EOFError if the pickle does not end in time, or ValueError if it is damaged. */
int read_opcode(Reader *reader, Opcode *opcode);

extern PyMethodDef opcode_methods[];

#endif
