#include "replay/steps.h"

#include <math.h>
#include <stdint.h>

static const char *const operation_names[] = {
    [READ_ATTRIBUTE] = "attribute",
    [READ_GENERIC_ATTRIBUTE] = "generic_attribute",
    [READ_ITEM] = "item",
    [READ_KEY] = "key",
    [READ_NAMESPACE] = "namespace",
    [READ_TYPE] = "type",
    [READ_MODULE] = "module",
    [READ_RESULT] = "result",
    [READ_SLOTS] = "slots",
    [CHECK_EQUALS] = "equals",
    [CHECK_LENGTH] = "length",
    [CHECK_HAS_KEY] = "has_key",
    [CHECK_LACKS_KEY] = "lacks_key",
    [CHECK_KEY_COUNT] = "key_count",
    [CHECK_LACKS_ATTRIBUTE] = "lacks_attribute",
    [CHECK_SAME] = "same",
    [CHECK_TYPE] = "has_type",
    [CHECK_DISTINCT] = "distinct",
    [CHECK_PASSES] = "passes",
    [CHECK_KNOWN] = "known",
};

static int operation_named(const char *name)
{
    for (int operation = READ_ATTRIBUTE; operation <= CHECK_KNOWN; operation++) {
        if (strcmp(name, operation_names[operation]) == 0) {
            return operation;
        }
    }
    PyErr_Format(PyExc_ValueError, "unknown step: %s", name);
    return -1;
}

/* -1 on error. */
static Py_ssize_t slot_number(PyObject *number, Py_ssize_t filled)
{
    Py_ssize_t slot = PyLong_AsSsize_t(number);
    if (slot >= 0 && slot < filled) {
        return slot;
    }
    if (!PyErr_Occurred()) {
        PyErr_Format(PyExc_ValueError, "a step refers to slot %zd, which is not filled", slot);
    }
    return -1;
}

static int check_slot_numbers(PyObject *numbers, Py_ssize_t filled)
{
    if (!PyTuple_Check(numbers)) {
        PyErr_SetString(PyExc_TypeError, "the step needs a tuple of slots");
        return -1;
    }
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(numbers); i++) {
        if (slot_number(PyTuple_GET_ITEM(numbers, i), filled) < 0) {
            return -1;
        }
    }
    return 0;
}

/* Half of all steps are on functions, whose attributes are slow to read as they are audited. */
enum { FIELD_NONE, FIELD_CODE, FIELD_NAME, FIELD_DEFAULTS, FIELD_KWDEFAULTS, FIELD_GLOBALS };

static int function_field(PyObject *name)
{
    static const char *const names[] = {
        [FIELD_CODE] = "__code__",         [FIELD_NAME] = "__name__",
        [FIELD_DEFAULTS] = "__defaults__", [FIELD_KWDEFAULTS] = "__kwdefaults__",
        [FIELD_GLOBALS] = "__globals__",
    };
    for (int field = FIELD_CODE; PyUnicode_Check(name) && field <= FIELD_GLOBALS; field++) {
        if (PyUnicode_CompareWithASCIIString(name, names[field]) == 0) {
            return field;
        }
    }
    return FIELD_NONE;
}

static PyObject *read_attribute(const Step *step, PyObject *value)
{
    if (step->number == FIELD_NONE || !PyFunction_Check(value)) {
        return PyObject_GetAttr(value, step->argument);
    }
    const PyFunctionObject *function = (PyFunctionObject *)value;
    PyObject *const fields[] = {
        [FIELD_CODE] = function->func_code,         [FIELD_NAME] = function->func_name,
        [FIELD_DEFAULTS] = function->func_defaults, [FIELD_KWDEFAULTS] = function->func_kwdefaults,
        [FIELD_GLOBALS] = function->func_globals,
    };
    return Py_NewRef(fields[step->number] == NULL ? Py_None : fields[step->number]);
}

static int parse_argument(PyObject *argument, Py_ssize_t filled, Step *step)
{
    switch (step->operation) {
    case READ_ATTRIBUTE:
        step->number = function_field(argument);
        break;
    case READ_SLOTS:
    case CHECK_DISTINCT:
        (void)check_slot_numbers(argument, filled);
        break;
    case CHECK_SAME:
    case CHECK_TYPE:
        step->number = slot_number(argument, filled);
        break;
    case CHECK_LENGTH:
        step->number = PyLong_AsSsize_t(argument);
        break;
    case CHECK_KEY_COUNT:
        if (!PyTuple_Check(argument)) {
            PyErr_SetString(PyExc_TypeError, "the step needs a tuple of names and a count");
            return -1;
        }
        (void)PyArg_ParseTuple(argument, "O!n", &PyFrozenSet_Type, &argument, &step->number);
        break;
    default:
        break;
    }
    if (PyErr_Occurred()) {
        return -1;
    }
    step->argument = Py_NewRef(argument);
    /* Namespaces hold interned keys, which are then found by their address. */
    if (PyUnicode_CheckExact(argument)) {
        PyUnicode_InternInPlace(&step->argument);
    }
    return 0;
}

int parse_step(PyObject *row, Py_ssize_t filled, Step *step)
{
    const char *name;
    PyObject *slot, *argument;
    if (!PyTuple_Check(row)) {
        PyErr_SetString(PyExc_TypeError, "a step must be a tuple");
        return -1;
    }
    if (!PyArg_ParseTuple(row, "sOO:step", &name, &slot, &argument)) {
        return -1;
    }
    int operation = operation_named(name);
    if (operation < 0) {
        return -1;
    }
    step->operation = (Operation)operation;
    step->slot = slot_number(slot, filled);
    return step->slot < 0 ? -1 : parse_argument(argument, filled, step);
}

static PyObject *listed_slot(PyObject *numbers, Py_ssize_t index, PyObject *const *slots)
{
    return slots[PyLong_AsSsize_t(PyTuple_GET_ITEM(numbers, index))];
}

static PyObject *gather(PyObject *numbers, PyObject *const *slots)
{
    PyObject *values = PyTuple_New(PyTuple_GET_SIZE(numbers));
    for (Py_ssize_t i = 0; values != NULL && i < PyTuple_GET_SIZE(numbers); i++) {
        PyTuple_SET_ITEM(values, i, Py_NewRef(listed_slot(numbers, i, slots)));
    }
    return values;
}

/* The dict itself, where `vars` would give a class's proxy or run a __getattribute__. */
static PyObject *namespace_of(PyObject *value)
{
    if (!PyType_Check(value)) {
        return PyObject_GenericGetDict(value, NULL);
    }
#if PY_VERSION_HEX >= 0x030C0000
    return PyType_GetDict((PyTypeObject *)value);
#else
    return Py_XNewRef(((PyTypeObject *)value)->tp_dict);
#endif
}

/* The traced code may import it, and has not run in this process. */
static PyObject *module_named(PyObject *name)
{
    PyObject *module = PyDict_GetItemWithError(PyImport_GetModuleDict(), name);
    return module != NULL || PyErr_Occurred() ? Py_XNewRef(module) : PyImport_Import(name);
}

PyObject *run_read(const Step *step, PyObject *const *slots)
{
    PyObject *value = slots[step->slot];
    switch (step->operation) {
    case READ_ATTRIBUTE:
        return read_attribute(step, value);
    case READ_GENERIC_ATTRIBUTE:
        return PyObject_GenericGetAttr(value, step->argument);
    case READ_ITEM:
        return PyObject_GetItem(value, step->argument);
    case READ_KEY:
        if (!PyDict_Check(value)) {
            return NULL;
        }
        return Py_XNewRef(PyDict_GetItemWithError(value, step->argument));
    case READ_NAMESPACE:
        return namespace_of(value);
    case READ_TYPE:
        return Py_NewRef(Py_TYPE(value));
    case READ_MODULE:
        return module_named(step->argument);
    case READ_RESULT:
        return PyObject_CallOneArg(step->argument, value);
    default:
        return gather(step->argument, slots);
    }
}

static bool is_same_float(double found, double expected)
{
    if (isnan(expected)) {
        return isnan(found);
    }
    return found == expected && !signbit(found) == !signbit(expected);
}

/* Stricter than ==, for which 1 is 1.0 and True, and 0.0 is -0.0. */
static int is_same_constant(PyObject *found, PyObject *expected)
{
    if (found == expected) {
        return 1;
    }
    if (!Py_IS_TYPE(found, Py_TYPE(expected))) {
        return 0;
    }
    if (PyFloat_CheckExact(expected)) {
        return is_same_float(PyFloat_AS_DOUBLE(found), PyFloat_AS_DOUBLE(expected));
    }
    if (!PyTuple_CheckExact(expected)) {
        return PyObject_RichCompareBool(found, expected, Py_EQ);
    }
    if (Py_EnterRecursiveCall(" while checking a guard")) {
        return -1;
    }
    int is_same = PyTuple_GET_SIZE(found) == PyTuple_GET_SIZE(expected);
    for (Py_ssize_t i = 0; is_same > 0 && i < PyTuple_GET_SIZE(expected); i++) {
        is_same = is_same_constant(PyTuple_GET_ITEM(found, i), PyTuple_GET_ITEM(expected, i));
    }
    Py_LeaveRecursiveCall();
    return is_same;
}

static int has_length(PyObject *value, Py_ssize_t expected)
{
    Py_ssize_t length = PyDict_Check(value) ? PyDict_GET_SIZE(value) : PyObject_Size(value);
    return length < 0 ? -1 : length == expected;
}

static int contains_is(PyObject *dict, PyObject *key, int expected)
{
    if (!PyDict_Check(dict)) {
        return 0;
    }
    int found = PyDict_Contains(dict, key);
    return found < 0 ? -1 : found == expected;
}

/* Whether the dict has the very keys that the list holds, in that order. */
static bool has_keys(PyObject *dict, PyObject *keys)
{
    if (keys == NULL || PyList_GET_SIZE(keys) != PyDict_GET_SIZE(dict)) {
        return false;
    }
    PyObject *key;
    for (Py_ssize_t at = 0, i = 0; PyDict_Next(dict, &at, &key, NULL); i++) {
        if (key != PyList_GET_ITEM(keys, i)) {
            return false;
        }
    }
    return true;
}

static int has_key_count(Step *step, PyObject *dict)
{
    if (!PyDict_Check(dict)) {
        return 0;
    }
    if (has_keys(dict, step->accepted)) {
        return 1;
    }
    PyObject *keys = PyDict_Keys(dict);
    if (keys == NULL) {
        return -1;
    }
    Py_ssize_t count = 0;
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(keys); i++) {
        PyObject *key = PyList_GET_ITEM(keys, i);
        /* Looking up a str cannot fail, and anything else could run code. */
        count += PyUnicode_CheckExact(key) && PySet_Contains(step->argument, key) > 0;
    }
    if (count != step->number) {
        Py_DECREF(keys);
        return 0;
    }
    Py_XSETREF(step->accepted, keys);
    return 1;
}

static int lacks_attribute(PyObject *value, PyObject *name)
{
    PyObject *found = PyObject_GetAttr(value, name);
    if (found != NULL) {
        Py_DECREF(found);
        return 0;
    }
    if (!PyErr_ExceptionMatches(PyExc_AttributeError)) {
        return -1;
    }
    PyErr_Clear();
    return 1;
}

/* With an open-addressed table of addresses that is at most half full. */
static int are_distinct(PyObject *numbers, PyObject *const *slots)
{
    size_t size = 4;
    while (size < 2 * (size_t)PyTuple_GET_SIZE(numbers)) {
        size *= 2;
    }
    PyObject **table = (PyObject **)PyMem_Calloc(size, sizeof(PyObject *));
    if (table == NULL) {
        PyErr_NoMemory();
        return -1;
    }
    int is_distinct = 1;
    for (Py_ssize_t i = 0; is_distinct && i < PyTuple_GET_SIZE(numbers); i++) {
        PyObject *value = listed_slot(numbers, i, slots);
        size_t at =
            (size_t)(((uint64_t)(uintptr_t)value * 0x9E3779B97F4A7C15U) >> 32U) & (size - 1);
        while (table[at] != NULL && table[at] != value) {
            at = (at + 1) & (size - 1);
        }
        is_distinct = table[at] == NULL;
        table[at] = value;
    }
    PyMem_Free((void *)table);
    return is_distinct;
}

/* A test that passes may return a quicker test of the same thing, which takes its place. */
static int passes(Step *step, PyObject *value)
{
    PyObject *test = Py_NewRef(step->argument); /* another thread may replace it meanwhile */
    PyObject *answer = PyObject_CallOneArg(test, value);
    Py_DECREF(test);
    if (answer == NULL || !PyCallable_Check(answer)) {
        return truth_of(answer);
    }
    Py_SETREF(step->argument, answer);
    return 1;
}

/* For values that cannot change, so that one which has passed need not be tested again. */
static int is_known(Step *step, PyObject *value)
{
    if (value == step->accepted) {
        return 1;
    }
    int truth = truth_of(PyObject_CallOneArg(step->argument, value));
    if (truth > 0) {
        Py_XSETREF(step->accepted, Py_NewRef(value));
    }
    return truth;
}

int run_check(Step *step, PyObject *const *slots)
{
    PyObject *value = slots[step->slot];
    switch (step->operation) {
    case CHECK_EQUALS:
        return is_same_constant(value, step->argument);
    case CHECK_LENGTH:
        return has_length(value, step->number);
    case CHECK_HAS_KEY:
        return contains_is(value, step->argument, 1);
    case CHECK_LACKS_KEY:
        return contains_is(value, step->argument, 0);
    case CHECK_KEY_COUNT:
        return has_key_count(step, value);
    case CHECK_LACKS_ATTRIBUTE:
        return lacks_attribute(value, step->argument);
    case CHECK_SAME:
        return value == slots[step->number];
    case CHECK_TYPE:
        return (PyObject *)Py_TYPE(value) == slots[step->number];
    case CHECK_DISTINCT:
        return are_distinct(step->argument, slots);
    case CHECK_PASSES:
        return passes(step, value);
    default:
        return is_known(step, value);
    }
}
