#include "reduce/record_format.h"

static bool has_text_keys(PyObject *dict)
{
    PyObject *key, *value;
    for (Py_ssize_t at = 0; PyDict_Next(dict, &at, &key, &value);) {
        if (!PyUnicode_Check(key)) {
            return false;
        }
    }
    return true;
}

static bool argument_is_well_formed(PyObject *name, PyObject *value)
{
    if (text_equals(name, "backend")) {
        return PyUnicode_Check(value) || PyCallable_Check(value);
    }
    if (text_equals(name, "mode")) {
        return PyUnicode_Check(value);
    }
    if (text_equals(name, "options")) {
        return PyDict_CheckExact(value) && has_text_keys(value);
    }
    if (text_equals(name, "fullgraph") || text_equals(name, "dynamic")) {
        return PyBool_Check(value);
    }
    /* torch.compile(disable=True) makes nothing compiled, so no record holds it. */
    return !text_equals(name, "disable");
}

/* The version comes first: a newer format may have other fields. */
static int check_fields(const State *state, PyObject *fields)
{
    PyObject *error = state->unpickling_error;
    Py_ssize_t count = PyTuple_GET_SIZE(fields);
    int overflow = 0;
    long version = count > 0 && PyLong_CheckExact(PyTuple_GET_ITEM(fields, 0))
                       ? PyLong_AsLongAndOverflow(PyTuple_GET_ITEM(fields, 0), &overflow)
                       : 0;
    if (version > FORMAT_VERSION) {
        PyErr_Format(error,
                     "this compile record has format version %ld, newer than the %d that this "
                     "compiled_pickle reads; upgrade compiled_pickle",
                     version, FORMAT_VERSION);
        return -1;
    }
    const char *fault = NULL;
    if (version < 1) {
        fault = "it has no format version";
    } else if (count != 3) {
        fault = "it does not have three fields";
    } else if (record_kind_named(PyTuple_GET_ITEM(fields, 1)) < 0) {
        fault = "its kind is unknown";
    } else if (!PyDict_CheckExact(PyTuple_GET_ITEM(fields, 2)) ||
               !has_text_keys(PyTuple_GET_ITEM(fields, 2))) {
        fault = "its arguments are not a dict of names";
    }
    if (fault != NULL) {
        PyErr_Format(error, "malformed compile record: %s", fault);
        return -1;
    }
    PyObject *name, *value;
    for (Py_ssize_t at = 0; PyDict_Next(PyTuple_GET_ITEM(fields, 2), &at, &name, &value);) {
        if (!argument_is_well_formed(name, value)) {
            PyErr_Format(error, "malformed compile record: %R cannot be this %s", name,
                         Py_TYPE(value)->tp_name);
            return -1;
        }
    }
    return 0;
}

/* Applies on_load, and checks the arguments against this torch. */
static PyObject *admit(const State *state, PyObject *fields)
{
    RecordKind kind = (RecordKind)record_kind_named(PyTuple_GET_ITEM(fields, 1));
    PyObject *stored = (PyObject *)new_record(state, kind, PyTuple_GET_ITEM(fields, 2));
    PyObject *record = stored == NULL ? NULL : PyObject_CallOneArg(state->bound.admit, stored);
    Py_XDECREF(stored);
    return record;
}

static PyObject *load_record(PyObject *module, PyObject *fields)
{
    const State *state = state_of(module);
    return check_fields(state, fields) < 0 ? NULL : admit(state, fields);
}

/* The only way to a Record under weights_only=True, so the file is not trusted here. */
static PyObject *load_safe_record(PyObject *module, PyObject *fields)
{
    const State *state = state_of(module);
    if (check_fields(state, fields) < 0) {
        return NULL;
    }
    PyObject *offender[2];
    int unsafe = find_unsafe(state->bound.safe_arguments, PyTuple_GET_ITEM(fields, 2), offender);
    if (unsafe > 0) {
        PyObject *shown =
            PyUnicode_CheckExact(offender[1]) ? offender[1] : (PyObject *)Py_TYPE(offender[1]);
        PyErr_Format(state->unpickling_error,
                     "refusing the compile argument %.80R = %.80R: it is not among the backends, "
                     "modes and options known to run no code from a file. If you trust the "
                     "source, call torch.compile with that argument yourself",
                     offender[0], shown);
    }
    return unsafe != 0 ? NULL : admit(state, fields);
}

PyMethodDef record_format_methods[] = {
    {"_record", load_record, METH_VARARGS, NULL},
    {"_safe_record", load_safe_record, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
