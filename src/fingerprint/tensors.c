#include "fingerprint/tensors.h"

#include "fingerprint/attributes.h"
#include "fingerprint/data.h"

/* `checks` holds pairs of a function of the tensor and the very object that it must return. */
static int passes(PyObject *tensor, PyObject *checks)
{
    int status = 1;
    for (Py_ssize_t i = 0; status > 0 && i < PyTuple_GET_SIZE(checks); i++) {
        PyObject *check = PyTuple_GET_ITEM(checks, i);
        PyObject *answer = PyObject_CallOneArg(PyTuple_GET_ITEM(check, 0), tensor);
        status = answer == NULL ? -1 : answer == PyTuple_GET_ITEM(check, 1);
        Py_XDECREF(answer);
    }
    return status;
}

static bool ask_size(PyObject *object, PyObject *method, size_t *size)
{
    PyObject *answer = PyObject_CallMethodNoArgs(object, method);
    *size = answer == NULL ? 0 : PyLong_AsSize_t(answer);
    Py_XDECREF(answer);
    return !PyErr_Occurred();
}

typedef struct {
    PyObject *storage; /* a new reference, which keeps the bytes alive */
    const void *bytes;
    size_t size;
} Memory;

/* For a contiguous tensor on the CPU. Tensor.numpy() would forbid resizing it ever after. */
static int find_memory(const State *state, PyObject *tensor, Memory *memory)
{
    size_t count, item_size, offset, capacity, address;
    memory->storage = PyObject_CallMethodNoArgs(tensor, state->name.untyped_storage);
    if (memory->storage == NULL || !ask_size(tensor, state->name.numel, &count) ||
        !ask_size(tensor, state->name.element_size, &item_size) ||
        !ask_size(tensor, state->name.storage_offset, &offset) ||
        !ask_size(memory->storage, state->name.nbytes, &capacity) ||
        !ask_size(tensor, state->name.data_ptr, &address)) {
        goto fail;
    }
    if (count > 0 && (address == 0 || (offset + count) * item_size > capacity)) {
        PyErr_SetString(PyExc_ValueError, "its storage has been freed or shrunk");
        goto fail;
    }
    memory->bytes = (const void *)address; /* NOLINT(performance-no-int-to-ptr) */
    memory->size = count * item_size;
    return 0;
fail:
    Py_CLEAR(memory->storage);
    return -1;
}

/* For a tensor that is strided, lazily conjugated or negated, or on an accelerator. */
static int read_pieces(Data *data, PyObject *tensor)
{
    const State *state = data_graph(data)->state;
    PyObject *pieces = PyObject_CallOneArg(state->bound.tensor_pieces, tensor), *piece;
    int status = pieces == NULL ? -1 : 0;
    while (status == 0 && (piece = PyIter_Next(pieces)) != NULL) {
        Memory memory;
        status = find_memory(state, piece, &memory) < 0
                     ? -1
                     : data_piece(data, memory.bytes, memory.size);
        Py_XDECREF(memory.storage);
        Py_DECREF(piece);
    }
    Py_XDECREF(pieces);
    return PyErr_Occurred() ? -1 : status;
}

static int read_tensor(Data *data, PyObject *tensor)
{
    const State *state = data_graph(data)->state;
    int in_place = passes(tensor, state->bound.memory_checks);
    if (in_place <= 0) {
        return in_place < 0 ? -1 : read_pieces(data, tensor);
    }
    Memory memory;
    int status = find_memory(state, tensor, &memory) < 0
                     ? -1
                     : data_in_place(data, memory.storage, memory.bytes, memory.size);
    Py_XDECREF(memory.storage);
    return status;
}

static int put_shape(Graph *graph, PyObject *tensor)
{
    PyObject *name = graph->state->name.shape;
    PyObject *shape = PyObject_GetAttr(tensor, name);
    Py_ssize_t rank = shape == NULL ? -1 : PyTuple_Size(shape);
    int status = rank < 0 ? -1 : put_number(graph, (uint64_t)rank);
    for (Py_ssize_t i = 0; status == 0 && i < rank; i++) {
        size_t size = PyLong_AsSize_t(PyTuple_GET_ITEM(shape, i));
        status = PyErr_Occurred() ? -1 : put_number(graph, size);
    }
    if (status == 0 && graph->describing) {
        status = put_new(graph, PyObject_Repr(shape), NAMED(STEP_ATTRIBUTE, name));
    }
    Py_XDECREF(shape);
    return status;
}

int put_tensor(Graph *graph, PyObject *tensor, PyObject *ignored)
{
    const State *state = graph->state;
    graph->reaches_torch = true;
    PyObject *names[] = {state->name.dtype, state->name.requires_grad};
    for (size_t i = 0; i < sizeof names / sizeof names[0]; i++) {
        if (put_new(graph, PyObject_GetAttr(tensor, names[i]), NAMED(STEP_ATTRIBUTE, names[i])) <
            0) {
            return -1;
        }
    }
    int dense = passes(tensor, state->bound.tensor_checks);
    if (dense < 0 || put_own_attributes(graph, tensor, ignored) < 0 ||
        put_number(graph, (uint64_t)dense) < 0) {
        return -1;
    }
    if (!dense) {
        PyObject *parts =
            PyObject_CallFunctionObjArgs(state->bound.tensor_parts, tensor, graph->walk, NULL);
        return put_new(graph, parts, HIDDEN);
    }
    return put_shape(graph, tensor) < 0 ? -1 : put_data(graph, read_tensor);
}
