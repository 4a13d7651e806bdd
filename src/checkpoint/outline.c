/* The outline is a few arrays of 32-bit words, which `pickle_scan.py` reads. It holds no text and
 * no number, only the offsets of their opcodes, and a long run of those is only counted.
 *
 * The caller gives the offsets of the words that it looks for. A value is "marked" if its opcode
 * spans one of them, or if it is given a marked member. */
#include "checkpoint/outline.h"

#include "checkpoint/opcodes.h"

/* A reference has a tag in its two low bits. The others hold a node's index, the offset of an
 * unmarked atom or text, or the length of a run of those. Node 0 and edge 0 stand for none. */
enum { TAG_NODE, TAG_ATOM, TAG_TEXT, TAG_RUN };
/* A node's kind is the action that made it, from OP_ATOM on. Its edges are chained backwards. */
enum { NODE_KIND, NODE_OFFSET, NODE_LAST_EDGE, NODE_WORDS };
enum { MARKED = 1 << 8 };
/* An edge's link has the member's role in its two low bits, under the previous edge's index. */
enum { EDGE_MEMBER, EDGE_LINK, EDGE_WORDS };
enum { ROLE_PART, ROLE_KEY, ROLE_VALUE, ROLE_STATE };
/* So many members of a batch are always kept. A tuple may be a key, or a call's arguments. */
enum { LEADING_MEMBERS = 8, LEADING_TUPLE_MEMBERS = 64 };
enum { MAX_SIZE = 1 << 30 };

typedef struct {
    PyObject *bytes; /* an owned bytearray */
    uint32_t *words;
    size_t length, capacity;
} Array;

enum { NODES, EDGES, MARKED_NODES, STORED_NODES, FRAMES, STACK, MARKS, MEMO, ARRAY_COUNT };

typedef struct {
    Array arrays[ARRAY_COUNT];
    size_t spare_words;
    size_t memo_count;
    const uint32_t *found; /* the ascending offsets that are still ahead */
    size_t found_count;
} Machine;

static int damaged(void)
{
    PyErr_SetString(PyExc_ValueError, "the opcodes do not fit together");
    return -1;
}

static int reserve(Machine *machine, Array *array, uint64_t length)
{
    if (length > array->capacity + machine->spare_words) {
        PyErr_SetNone(PyExc_OverflowError);
        return -1;
    }
    size_t capacity = Py_MIN(length + (length / 4) + 64, array->capacity + machine->spare_words);
    if (PyByteArray_Resize(array->bytes, (Py_ssize_t)(capacity * sizeof(uint32_t))) < 0) {
        return -1;
    }
    machine->spare_words -= capacity - array->capacity;
    array->capacity = capacity;
    array->words = (void *)PyByteArray_AS_STRING(array->bytes);
    return 0;
}

static inline int push(Machine *machine, int which, size_t word)
{
    Array *array = &machine->arrays[which];
    if (array->length == array->capacity && reserve(machine, array, array->length + 1) < 0) {
        return -1;
    }
    array->words[array->length++] = (uint32_t)word;
    return 0;
}

static inline uint32_t tag_of(uint32_t reference)
{
    return reference & 3;
}

/* Valid until the next node is made. */
static inline uint32_t *node_of(const Machine *machine, uint32_t reference)
{
    return machine->arrays[NODES].words + ((size_t)(reference >> 2) * NODE_WORDS);
}

static int mark(Machine *machine, uint32_t node)
{
    uint32_t *kind = &node_of(machine, node)[NODE_KIND];
    bool is_new = !(*kind & MARKED);
    *kind |= MARKED;
    return is_new ? push(machine, MARKED_NODES, node) : 0;
}

static int add_member(Machine *machine, uint32_t node, uint32_t member, uint32_t role)
{
    uint32_t *last = &node_of(machine, node)[NODE_LAST_EDGE];
    size_t edge = machine->arrays[EDGES].length / EDGE_WORDS;
    if (push(machine, EDGES, member) < 0 || push(machine, EDGES, (*last << 2) | role) < 0) {
        return -1;
    }
    *last = (uint32_t)edge;
    bool is_marked = tag_of(member) == TAG_NODE && (node_of(machine, member)[NODE_KIND] & MARKED);
    return is_marked ? mark(machine, node) : 0;
}

static int add_parts(Machine *machine, uint32_t node, const uint32_t *members, size_t count)
{
    bool is_tuple = (node_of(machine, node)[NODE_KIND] & ~MARKED) == OP_TUPLE - OP_ATOM;
    size_t leading = is_tuple ? LEADING_TUPLE_MEMBERS : LEADING_MEMBERS;
    int status = 0;
    for (size_t i = 0; status == 0 && i < count;) {
        size_t run = 0;
        while (i >= leading && i + run < count && tag_of(members[i + run]) != TAG_NODE) {
            run++;
        }
        uint32_t member = run > 0 ? (uint32_t)(run << 2) | TAG_RUN : members[i];
        status = add_member(machine, node, member, ROLE_PART);
        i += Py_MAX(run, 1);
    }
    return status;
}

/* Every text that is a key is kept, since a repaired name may collide with it. */
static int add_pairs(Machine *machine, uint32_t node, const uint32_t *members, size_t count)
{
    if (count % 2 != 0) {
        return damaged();
    }
    for (size_t i = 0; i < count; i += 2) {
        uint32_t key = members[i], value = members[i + 1];
        bool is_kept = i < LEADING_MEMBERS || tag_of(key) != TAG_ATOM || tag_of(value) == TAG_NODE;
        if (is_kept && (add_member(machine, node, key, ROLE_KEY) < 0 ||
                        add_member(machine, node, value, ROLE_VALUE) < 0)) {
            return -1;
        }
    }
    return 0;
}

/* Takes an opcode's operands off the stack. They can be read there until the next push. */
static int take_operands(Machine *machine, int operands, const uint32_t **taken, size_t *count)
{
    Array *stack = &machine->arrays[STACK], *marks = &machine->arrays[MARKS];
    size_t floor = marks->length > 0 ? marks->words[marks->length - 1] : 0;
    if (operands == UP_TO_MARK ? marks->length == 0 : stack->length - floor < (size_t)operands) {
        return damaged();
    }
    marks->length -= operands == UP_TO_MARK;
    *count = operands == UP_TO_MARK ? stack->length - floor : (size_t)operands;
    stack->length -= *count;
    *taken = stack->words + stack->length;
    return 0;
}

/* Returns 0 if the stack is empty. */
static uint32_t top(const Machine *machine)
{
    const Array *stack = &machine->arrays[STACK];
    return stack->length > 0 ? stack->words[stack->length - 1] : 0;
}

/* Returns its reference, or 0 with an exception. */
static uint32_t new_node(Machine *machine, Action action, uint64_t offset)
{
    uint32_t node = (uint32_t)(machine->arrays[NODES].length / NODE_WORDS) << 2;
    bool is_made = push(machine, NODES, action - OP_ATOM) == 0 &&
                   push(machine, NODES, offset) == 0 && push(machine, NODES, 0) == 0;
    return is_made ? node : 0;
}

static inline bool spans_a_word(Machine *machine, const Opcode *opcode)
{
    bool spans = false;
    for (; machine->found_count > 0 && *machine->found < opcode->end; machine->found_count--) {
        spans |= *machine->found++ >= opcode->start;
    }
    return spans;
}

static int create(Machine *machine, const Opcode *opcode)
{
    Action action = opcode->action;
    bool is_marked = spans_a_word(machine, opcode);
    if (!is_marked && (action == OP_ATOM || action == OP_TEXT)) {
        uint32_t tag = action == OP_ATOM ? TAG_ATOM : TAG_TEXT;
        return push(machine, STACK, (opcode->start << 2) | tag);
    }
    const uint32_t *taken;
    size_t count;
    uint32_t node = new_node(machine, action, opcode->start);
    if (node == 0 || take_operands(machine, opcode->operands, &taken, &count) < 0 ||
        (action == OP_DICT ? add_pairs : add_parts)(machine, node, taken, count) < 0 ||
        (is_marked && mark(machine, node) < 0) ||
        (action == OP_STORED && push(machine, STORED_NODES, node) < 0)) {
        return -1;
    }
    return push(machine, STACK, node);
}

static int extend(Machine *machine, const Opcode *opcode)
{
    const uint32_t *taken;
    size_t count;
    if (take_operands(machine, opcode->operands, &taken, &count) < 0) {
        return -1;
    }
    uint32_t node = top(machine);
    if (node == 0 || tag_of(node) != TAG_NODE ||
        (node_of(machine, node)[NODE_KIND] & ~MARKED) <= OP_TEXT - OP_ATOM) {
        return damaged();
    }
    if (opcode->action == OP_BUILD) {
        return add_member(machine, node, taken[0], ROLE_STATE);
    }
    return (opcode->action == OP_SET_ITEMS ? add_pairs : add_parts)(machine, node, taken, count);
}

/* Each use of a marked text is a node, whose one member is the first use, so that it can be
 * rewritten on its own. */
static int push_again(Machine *machine, uint32_t value, const Opcode *opcode)
{
    if (value == 0) {
        return damaged();
    }
    const uint32_t *known = tag_of(value) == TAG_NODE ? node_of(machine, value) : NULL;
    if (known == NULL || known[NODE_KIND] != ((OP_TEXT - OP_ATOM) | MARKED)) {
        return push(machine, STACK, value);
    }
    size_t edge = known[NODE_LAST_EDGE];
    uint32_t first = edge ? machine->arrays[EDGES].words[(edge * EDGE_WORDS) + EDGE_MEMBER] : value;
    uint32_t node = new_node(machine, OP_TEXT, opcode->start);
    if (node == 0 || add_member(machine, node, first, ROLE_PART) < 0) {
        return -1;
    }
    return push(machine, STACK, node);
}

static int memoize(Machine *machine, uint64_t index)
{
    Array *memo = &machine->arrays[MEMO];
    if (top(machine) == 0 || index >= MAX_SIZE) {
        return damaged();
    }
    if (index >= memo->capacity && reserve(machine, memo, index + 1) < 0) {
        return -1;
    }
    while (memo->length <= index) {
        memo->words[memo->length++] = 0;
    }
    machine->memo_count += memo->words[index] == 0;
    memo->words[index] = top(machine);
    return 0;
}

static int pop(Machine *machine, int operands)
{
    const Array *marks = &machine->arrays[MARKS];
    bool is_at_mark =
        marks->length > 0 && marks->words[marks->length - 1] == machine->arrays[STACK].length;
    const uint32_t *taken;
    size_t count;
    return take_operands(machine, is_at_mark ? UP_TO_MARK : operands, &taken, &count);
}

static int step(Machine *machine, const Opcode *opcode)
{
    const Array *memo = &machine->arrays[MEMO];
    switch (opcode->action) {
    case OP_NOTHING:
        return 0;
    case OP_STOP:
        return top(machine) == 0 ? damaged() : 0;
    case OP_FRAME:
        return push(machine, FRAMES, opcode->start);
    case OP_MARK:
        return push(machine, MARKS, machine->arrays[STACK].length);
    case OP_POP:
        return pop(machine, opcode->operands);
    case OP_DUP:
        return push_again(machine, top(machine), opcode);
    case OP_GET:
        return push_again(machine, opcode->number < memo->length ? memo->words[opcode->number] : 0,
                          opcode);
    case OP_PUT:
        return memoize(machine, opcode->number);
    case OP_MEMOIZE:
        return memoize(machine, machine->memo_count);
    case OP_APPEND:
    case OP_SET_ITEMS:
    case OP_BUILD:
        return extend(machine, opcode);
    default:
        return create(machine, opcode);
    }
}

/* Returns the root's reference and the arrays up to FRAMES. The caller releases the machine's. */
static PyObject *run(Machine *machine, Reader *reader)
{
    Array *arrays = machine->arrays;
    for (int i = 0; i < ARRAY_COUNT; i++) {
        arrays[i].bytes = PyByteArray_FromStringAndSize(NULL, 0);
        if (arrays[i].bytes == NULL || reserve(machine, &arrays[i], NODE_WORDS) < 0) {
            return NULL;
        }
        memset(arrays[i].words, 0, NODE_WORDS * sizeof(uint32_t));
    }
    arrays[NODES].length = NODE_WORDS;
    arrays[EDGES].length = EDGE_WORDS;
    for (Opcode opcode = {0}; opcode.action != OP_STOP;) {
        if (read_opcode(reader, &opcode) < 0 || step(machine, &opcode) < 0) {
            return NULL;
        }
    }
    for (int i = 0; i <= FRAMES; i++) {
        Py_ssize_t size = (Py_ssize_t)(arrays[i].length * sizeof(uint32_t));
        if (PyByteArray_Resize(arrays[i].bytes, size) < 0) {
            return NULL;
        }
    }
    return Py_BuildValue("IOOOOO", top(machine), arrays[NODES].bytes, arrays[EDGES].bytes,
                         arrays[MARKED_NODES].bytes, arrays[STORED_NODES].bytes,
                         arrays[FRAMES].bytes);
}

static PyObject *outline_pickle(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *file, *outline = NULL;
    unsigned long long origin, size, budget;
    Py_buffer found;
    if (!PyArg_ParseTuple(args, "OKKy*K:outline_pickle", &file, &origin, &size, &found, &budget)) {
        return NULL;
    }
    Reader reader = {.file = file, .origin = origin, .size = size};
    Machine machine = {.spare_words = budget / sizeof(uint32_t),
                       .found = found.buf,
                       .found_count = (size_t)found.len / sizeof(uint32_t)};
    if (size > MAX_SIZE || budget > MAX_SIZE) { /* offsets and indices have 30 bits */
        PyErr_SetNone(PyExc_OverflowError);
    } else {
        outline = run(&machine, &reader);
    }
    for (int i = 0; i < ARRAY_COUNT; i++) {
        Py_XDECREF(machine.arrays[i].bytes);
    }
    Py_XDECREF(reader.chunk);
    PyBuffer_Release(&found);
    return outline;
}

PyMethodDef outline_methods[] = {
    {"outline_pickle", outline_pickle, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
