#include "checkpoint/opcodes.h"

enum { CHUNK_BYTES = 1 << 18, MAX_HEAD_BYTES = 9 };

typedef enum {
    FIXED,   /* `width` bytes */
    INDEX,   /* a number of `width` bytes */
    COUNTED, /* a length of `width` bytes, and then that many */
    LINES,   /* `width` lines */
} Argument;

typedef struct {
    uint8_t action, argument, width;
    int8_t operands;
} Form;

/* Protocols 0 to 5, under the names that pickletools gives them. */
static const Form forms[256] = {
    ['I'] = {OP_ATOM, LINES, 1, 0},               /* INT */
    ['J'] = {OP_ATOM, FIXED, 4, 0},               /* BININT */
    ['K'] = {OP_ATOM, FIXED, 1, 0},               /* BININT1 */
    ['M'] = {OP_ATOM, FIXED, 2, 0},               /* BININT2 */
    ['L'] = {OP_ATOM, LINES, 1, 0},               /* LONG */
    [0x8a] = {OP_ATOM, COUNTED, 1, 0},            /* LONG1 */
    [0x8b] = {OP_ATOM, COUNTED, 4, 0},            /* LONG4 */
    ['F'] = {OP_ATOM, LINES, 1, 0},               /* FLOAT */
    ['G'] = {OP_ATOM, FIXED, 8, 0},               /* BINFLOAT */
    ['N'] = {OP_ATOM, FIXED, 0, 0},               /* NONE */
    [0x88] = {OP_ATOM, FIXED, 0, 0},              /* NEWTRUE */
    [0x89] = {OP_ATOM, FIXED, 0, 0},              /* NEWFALSE */
    ['C'] = {OP_ATOM, COUNTED, 1, 0},             /* SHORT_BINBYTES */
    ['B'] = {OP_ATOM, COUNTED, 4, 0},             /* BINBYTES */
    [0x8e] = {OP_ATOM, COUNTED, 8, 0},            /* BINBYTES8 */
    [0x96] = {OP_ATOM, COUNTED, 8, 0},            /* BYTEARRAY8 */
    [0x97] = {OP_ATOM, FIXED, 0, 0},              /* NEXT_BUFFER */
    [0x82] = {OP_ATOM, FIXED, 1, 0},              /* EXT1 */
    [0x83] = {OP_ATOM, FIXED, 2, 0},              /* EXT2 */
    [0x84] = {OP_ATOM, FIXED, 4, 0},              /* EXT4 */
    ['S'] = {OP_TEXT, LINES, 1, 0},               /* STRING */
    ['U'] = {OP_TEXT, COUNTED, 1, 0},             /* SHORT_BINSTRING */
    ['T'] = {OP_TEXT, COUNTED, 4, 0},             /* BINSTRING */
    ['V'] = {OP_TEXT, LINES, 1, 0},               /* UNICODE */
    [0x8c] = {OP_TEXT, COUNTED, 1, 0},            /* SHORT_BINUNICODE */
    ['X'] = {OP_TEXT, COUNTED, 4, 0},             /* BINUNICODE */
    [0x8d] = {OP_TEXT, COUNTED, 8, 0},            /* BINUNICODE8 */
    [']'] = {OP_LIST, FIXED, 0, 0},               /* EMPTY_LIST */
    ['l'] = {OP_LIST, FIXED, 0, UP_TO_MARK},      /* LIST */
    [')'] = {OP_TUPLE, FIXED, 0, 0},              /* EMPTY_TUPLE */
    [0x85] = {OP_TUPLE, FIXED, 0, 1},             /* TUPLE1 */
    [0x86] = {OP_TUPLE, FIXED, 0, 2},             /* TUPLE2 */
    [0x87] = {OP_TUPLE, FIXED, 0, 3},             /* TUPLE3 */
    ['t'] = {OP_TUPLE, FIXED, 0, UP_TO_MARK},     /* TUPLE */
    ['}'] = {OP_DICT, FIXED, 0, 0},               /* EMPTY_DICT */
    ['d'] = {OP_DICT, FIXED, 0, UP_TO_MARK},      /* DICT */
    [0x8f] = {OP_SET, FIXED, 0, 0},               /* EMPTY_SET */
    [0x91] = {OP_SET, FIXED, 0, UP_TO_MARK},      /* FROZENSET */
    ['a'] = {OP_APPEND, FIXED, 0, 1},             /* APPEND */
    ['e'] = {OP_APPEND, FIXED, 0, UP_TO_MARK},    /* APPENDS */
    [0x90] = {OP_APPEND, FIXED, 0, UP_TO_MARK},   /* ADDITEMS */
    ['s'] = {OP_SET_ITEMS, FIXED, 0, 2},          /* SETITEM */
    ['u'] = {OP_SET_ITEMS, FIXED, 0, UP_TO_MARK}, /* SETITEMS */
    ['b'] = {OP_BUILD, FIXED, 0, 1},              /* BUILD */
    ['c'] = {OP_GLOBAL, LINES, 2, 0},             /* GLOBAL */
    [0x93] = {OP_GLOBAL, FIXED, 0, 2},            /* STACK_GLOBAL */
    ['R'] = {OP_CALL, FIXED, 0, 2},               /* REDUCE */
    [0x81] = {OP_CALL, FIXED, 0, 2},              /* NEWOBJ */
    [0x92] = {OP_CALL, FIXED, 0, 3},              /* NEWOBJ_EX */
    ['o'] = {OP_CALL, FIXED, 0, UP_TO_MARK},      /* OBJ */
    ['i'] = {OP_CALL, LINES, 2, UP_TO_MARK},      /* INST */
    ['P'] = {OP_STORED, LINES, 1, 0},             /* PERSID */
    ['Q'] = {OP_STORED, FIXED, 0, 1},             /* BINPERSID */
    ['g'] = {OP_GET, LINES, 1, 0},                /* GET */
    ['h'] = {OP_GET, INDEX, 1, 0},                /* BINGET */
    ['j'] = {OP_GET, INDEX, 4, 0},                /* LONG_BINGET */
    ['p'] = {OP_PUT, LINES, 1, 0},                /* PUT */
    ['q'] = {OP_PUT, INDEX, 1, 0},                /* BINPUT */
    ['r'] = {OP_PUT, INDEX, 4, 0},                /* LONG_BINPUT */
    [0x94] = {OP_MEMOIZE, FIXED, 0, 0},           /* MEMOIZE */
    ['('] = {OP_MARK, FIXED, 0, 0},               /* MARK */
    ['0'] = {OP_POP, FIXED, 0, 1},                /* POP */
    ['1'] = {OP_POP, FIXED, 0, UP_TO_MARK},       /* POP_MARK */
    ['2'] = {OP_DUP, FIXED, 0, 0},                /* DUP */
    [0x80] = {OP_NOTHING, FIXED, 1, 0},           /* PROTO */
    [0x98] = {OP_NOTHING, FIXED, 0, 0},           /* READONLY_BUFFER */
    [0x95] = {OP_FRAME, FIXED, 8, 0},             /* FRAME */
    ['.'] = {OP_STOP, FIXED, 0, 1},               /* STOP */
};

static int ended_early(void)
{
    PyErr_SetNone(PyExc_EOFError);
    return -1;
}

/* Makes the chunk start where the reader stands. It is not empty if this succeeds. */
static int read_chunk(Reader *reader)
{
    if (reader->at >= reader->size) {
        return ended_early();
    }
    if (PyErr_CheckSignals() < 0) {
        return -1;
    }
    Py_ssize_t wanted = (Py_ssize_t)Py_MIN(reader->size - reader->at, (uint64_t)CHUNK_BYTES);
    unsigned long long place = reader->origin + reader->at;
    PyObject *moved = PyObject_CallMethod(reader->file, "seek", "K", place);
    PyObject *chunk = moved == NULL ? NULL : PyObject_CallMethod(reader->file, "read", "n", wanted);
    Py_XDECREF(moved);
    if (chunk == NULL) {
        return -1;
    }
    Py_XSETREF(reader->chunk, chunk);
    if (!PyBytes_Check(chunk) || PyBytes_GET_SIZE(chunk) != wanted) {
        return ended_early();
    }
    reader->chunk_start = reader->at;
    reader->chunk_end = reader->at + (uint64_t)wanted;
    return 0;
}

static inline const uint8_t *here(const Reader *reader)
{
    return (const uint8_t *)PyBytes_AS_STRING(reader->chunk) + (reader->at - reader->chunk_start);
}

/* Steps over a line, and reads it as a decimal number. That of any other line means nothing. */
static int read_line(Reader *reader, uint64_t *number)
{
    for (*number = 0;; reader->at++) {
        if (reader->at >= reader->chunk_end && read_chunk(reader) < 0) {
            return -1;
        }
        uint8_t character = *here(reader);
        if (character == '\n') {
            reader->at++;
            return 0;
        }
        *number = (*number * 10) + (uint8_t)(character - '0');
    }
}

static inline int next_opcode(Reader *reader, Opcode *opcode)
{
    if (reader->at + MAX_HEAD_BYTES > reader->chunk_end) {
        bool has_the_rest = reader->chunk_end == reader->size && reader->at < reader->size;
        if (!has_the_rest && read_chunk(reader) < 0) {
            return -1;
        }
    }
    const uint8_t *head = here(reader);
    Form form = forms[head[0]];
    if (form.action == OP_UNKNOWN) {
        PyErr_SetString(PyExc_ValueError, "unknown opcode");
        return -1;
    }
    *opcode = (Opcode){.action = form.action, .operands = form.operands, .start = reader->at};
    reader->at += form.argument == LINES ? 1 : 1 + form.width;
    if (reader->at > reader->size) {
        return ended_early();
    }
    if (form.argument == LINES) {
        for (int line = 0; line < form.width; line++) {
            if (read_line(reader, &opcode->number) < 0) {
                return -1;
            }
        }
    } else if (form.argument != FIXED) {
        uint64_t number = 0;
        for (int byte = form.width; byte > 0; byte--) {
            number = (number << 8) | head[byte];
        }
        if (form.argument == COUNTED && number > reader->size - reader->at) {
            return ended_early();
        }
        reader->at += form.argument == COUNTED ? number : 0;
        opcode->number = number;
    }
    opcode->end = reader->at;
    return 0;
}

int read_opcode(Reader *reader, Opcode *opcode)
{
    return next_opcode(reader, opcode);
}

static PyObject *skim_pickle(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *file;
    unsigned long long origin, size;
    if (!PyArg_ParseTuple(args, "OKK:skim_pickle", &file, &origin, &size)) {
        return NULL;
    }
    Reader reader = {.file = file, .origin = origin, .size = size};
    Opcode opcode = {0};
    bool has_storages = false;
    int status = 0;
    while (status == 0 && opcode.action != OP_STOP) {
        status = next_opcode(&reader, &opcode);
        has_storages |= opcode.action == OP_STORED;
    }
    Py_XDECREF(reader.chunk);
    unsigned long long length = reader.at;
    return status < 0 ? NULL : Py_BuildValue("KO", length, has_storages ? Py_True : Py_False);
}

PyMethodDef opcode_methods[] = {
    {"skim_pickle", skim_pickle, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
