#include "outside/entries.h"

#include "outside/files.h"

enum { LENGTH_SIZE = 4 };

static bool check_entry(PyObject *key, PyObject *value)
{
    if (!PyBytes_Check(key) || PyBytes_GET_SIZE(key) == 0 || PyBytes_GET_SIZE(key) > INT32_MAX ||
        !PyBytes_Check(value) || PyBytes_GET_SIZE(value) != sizeof(Value)) {
        PyErr_Format(PyExc_ValueError, "%R is not an input", key);
        return false;
    }
    return true;
}

static uint8_t *pack_number(uint8_t *next, size_t number)
{
    for (int i = 0; i < LENGTH_SIZE; i++) {
        *next++ = (uint8_t)(number >> (8 * i));
    }
    return next;
}

static uint8_t *pack_entry(uint8_t *next, PyObject *key, PyObject *value, size_t value_size)
{
    size_t length = (size_t)PyBytes_GET_SIZE(key);
    next = pack_number(next, length);
    memcpy(next, PyBytes_AS_STRING(key), length);
    memcpy(next + length, PyBytes_AS_STRING(value), value_size);
    return next + length + value_size;
}

static PyObject *pack(PyObject *Py_UNUSED(module), PyObject *inputs)
{
    if (!PyDict_Check(inputs)) {
        return PyErr_Format(PyExc_TypeError, "the inputs must be a dict");
    }
    PyObject *key, *value;
    size_t total = 0;
    for (Py_ssize_t at = 0; PyDict_Next(inputs, &at, &key, &value);) {
        if (!check_entry(key, value)) {
            return NULL;
        }
        total += LENGTH_SIZE + (size_t)PyBytes_GET_SIZE(key) + sizeof(Value);
    }
    PyObject *packed = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)total);
    if (packed == NULL) {
        return NULL;
    }
    uint8_t *next = (uint8_t *)PyBytes_AS_STRING(packed);
    for (Py_ssize_t at = 0; PyDict_Next(inputs, &at, &key, &value);) {
        next = pack_entry(next, key, value, sizeof(Value));
    }
    return packed;
}

/* The inputs of some calls, each packed once. See `pack_calls` in _outside.pyi. */
typedef struct {
    PyObject *inputs, *other_keys;          /* borrowed */
    PyObject *numbers;                      /* of the keys that are packed */
    PyObject *counts, *references, *packed; /* bytearrays */
} Calls;

/* Returns the bytes that it has added to a bytearray, or NULL with an exception. */
static uint8_t *extend(PyObject *array, Py_ssize_t size)
{
    Py_ssize_t used = PyByteArray_GET_SIZE(array);
    return PyByteArray_Resize(array, used + size) < 0
               ? NULL
               : (uint8_t *)PyByteArray_AS_STRING(array) + used;
}

static int append_number(PyObject *array, Py_ssize_t number)
{
    uint8_t *room = extend(array, LENGTH_SIZE);
    if (room == NULL) {
        return -1;
    }
    pack_number(room, (size_t)number);
    return 0;
}

/* Does nothing unless the key is among the inputs. */
static int refer_to(const Calls *calls, PyObject *key)
{
    PyObject *value = PyDict_GetItemWithError(calls->inputs, key);
    if (value == NULL || !check_entry(key, value)) {
        return PyErr_Occurred() ? -1 : 0;
    }
    Py_ssize_t known = PyDict_GET_SIZE(calls->numbers);
    PyObject *next = PyLong_FromSsize_t(known);
    PyObject *number = next == NULL ? NULL : PyDict_SetDefault(calls->numbers, key, next);
    Py_XDECREF(next);
    if (number == NULL) {
        return -1;
    }
    if (PyDict_GET_SIZE(calls->numbers) > known) {
        uint8_t *room =
            extend(calls->packed, LENGTH_SIZE + PyBytes_GET_SIZE(key) + (Py_ssize_t)sizeof(Value));
        if (room == NULL) {
            return -1;
        }
        pack_entry(room, key, value, sizeof(Value));
    }
    return append_number(calls->references, PyLong_AsSsize_t(number));
}

static int refer_to_path(const Calls *calls, PyObject *path)
{
    PyObject *key = file_key(path);
    int status = key == NULL ? -1 : refer_to(calls, key);
    Py_XDECREF(key);
    PyObject *others = status < 0 ? NULL : PyDict_GetItemWithError(calls->other_keys, path);
    if (others == NULL || !holds_bytes(others)) {
        return PyErr_Occurred() ? -1 : 0;
    }
    for (Py_ssize_t i = 0; status == 0 && i < PyTuple_GET_SIZE(others); i++) {
        status = refer_to(calls, PyTuple_GET_ITEM(others, i));
    }
    return status;
}

static int add_call(const Calls *calls, PyObject *paths)
{
    Py_ssize_t before = PyByteArray_GET_SIZE(calls->references);
    int status = holds_bytes(paths) ? 0 : -1;
    for (Py_ssize_t i = 0; status == 0 && i < PyTuple_GET_SIZE(paths); i++) {
        status = refer_to_path(calls, PyTuple_GET_ITEM(paths, i));
    }
    Py_ssize_t count = (PyByteArray_GET_SIZE(calls->references) - before) / LENGTH_SIZE;
    return status < 0 ? -1 : append_number(calls->counts, count);
}

static PyObject *pack_calls(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *paths, *result = NULL;
    Calls calls = {0};
    if (PyArg_ParseTuple(args, "O!O!O!:pack_calls", &PyTuple_Type, &paths, &PyDict_Type,
                         &calls.inputs, &PyDict_Type, &calls.other_keys) &&
        (calls.numbers = PyDict_New()) != NULL &&
        (calls.counts = PyByteArray_FromStringAndSize(NULL, 0)) != NULL &&
        (calls.references = PyByteArray_FromStringAndSize(NULL, 0)) != NULL &&
        (calls.packed = PyByteArray_FromStringAndSize(NULL, 0)) != NULL) {
        int status = 0;
        for (Py_ssize_t i = 0; status == 0 && i < PyTuple_GET_SIZE(paths); i++) {
            status = add_call(&calls, PyTuple_GET_ITEM(paths, i));
        }
        result = status < 0 ? NULL : PyTuple_Pack(3, calls.counts, calls.references, calls.packed);
    }
    Py_XDECREF(calls.numbers);
    Py_XDECREF(calls.counts);
    Py_XDECREF(calls.references);
    Py_XDECREF(calls.packed);
    return result;
}

/* The sum of the entries' digests, which does not depend on the order in which threads read.
 * What a run wrote is left out. */
static PyObject *summarise(PyObject *module, PyObject *inputs)
{
    if (!PyDict_Check(inputs)) {
        return PyErr_Format(PyExc_TypeError, "the inputs must be a dict");
    }
    uint64_t sum[2] = {0}, part[2];
    PyObject *key, *value;
    for (Py_ssize_t at = 0; PyDict_Next(inputs, &at, &key, &value);) {
        if (!check_entry(key, value)) {
            return NULL;
        }
        if (PyBytes_AS_STRING(key)[0] == KIND_OUTPUT) {
            continue;
        }
        uint8_t *entry = PyMem_Malloc(LENGTH_SIZE + (size_t)PyBytes_GET_SIZE(key) + DIGEST_SIZE);
        if (entry == NULL) {
            return PyErr_NoMemory();
        }
        int64_t size = pack_entry(entry, key, value, DIGEST_SIZE) - entry;
        int status = digest_memory(state_of(module), (char *)entry, size, (uint8_t *)part);
        PyMem_Free(entry);
        if (status < 0) {
            return NULL;
        }
        sum[0] += part[0];
        sum[1] += part[1];
    }
    return PyBytes_FromStringAndSize((char *)sum, sizeof sum);
}

/* Returns the size of the entry that it added, or 0 with an exception. */
static size_t unpack_entry(const uint8_t *entry, size_t left, PyObject *inputs)
{
    size_t length = 0, fixed = LENGTH_SIZE + sizeof(Value);
    for (int i = 0; left >= fixed && i < LENGTH_SIZE; i++) {
        length |= (size_t)entry[i] << (8 * i);
    }
    if (length == 0 || length > left - fixed) {
        PyErr_SetString(PyExc_ValueError, "an input is cut short");
        return 0;
    }
    const char *name = (const char *)entry + LENGTH_SIZE;
    PyObject *key = PyBytes_FromStringAndSize(name, (Py_ssize_t)length);
    PyObject *value = PyBytes_FromStringAndSize(name + length, sizeof(Value));
    bool added = key != NULL && value != NULL && PyDict_SetItem(inputs, key, value) == 0;
    Py_XDECREF(key);
    Py_XDECREF(value);
    return added ? fixed + length : 0;
}

static PyObject *unpack(PyObject *Py_UNUSED(module), PyObject *packed)
{
    Py_buffer view;
    if (PyObject_GetBuffer(packed, &view, PyBUF_SIMPLE) < 0) {
        return NULL;
    }
    PyObject *inputs = PyDict_New();
    for (size_t at = 0; inputs != NULL && at < (size_t)view.len;) {
        size_t size = unpack_entry((const uint8_t *)view.buf + at, (size_t)view.len - at, inputs);
        if (size == 0) {
            Py_CLEAR(inputs);
        }
        at += size;
    }
    PyBuffer_Release(&view);
    return inputs;
}

PyMethodDef entry_methods[] = {
    {"pack", pack, METH_O, NULL},
    {"pack_calls", pack_calls, METH_VARARGS, NULL},
    {"summarise", summarise, METH_O, NULL},
    {"unpack", unpack, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};
