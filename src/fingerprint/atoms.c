#include "fingerprint/atoms.h"

/* Anything longer gets a node, and so is read once however often it is referred to. */
enum { ATOM_LENGTH = 1024 };

bool is_atom(PyObject *object)
{
    if (PyUnicode_CheckExact(object)) {
        return PyUnicode_GetLength(object) <= ATOM_LENGTH;
    }
    if (PyBytes_CheckExact(object)) {
        return PyBytes_GET_SIZE(object) <= ATOM_LENGTH;
    }
    return object == Py_None || PyBool_Check(object) || PyLong_CheckExact(object) ||
           PyFloat_CheckExact(object) || PyComplex_CheckExact(object) || object == Py_Ellipsis ||
           object == Py_NotImplemented;
}

static int add_tagged(Buffer *buffer, int tag, const void *bytes, size_t size)
{
    if (buffer_add_byte(buffer, tag) < 0 || buffer_add_number(buffer, size) < 0) {
        return -1;
    }
    return buffer_add(buffer, bytes, size);
}

static int add_integer(Buffer *buffer, PyObject *integer)
{
    int overflow = 0;
    long long value = PyLong_AsLongLongAndOverflow(integer, &overflow);
    if (overflow == 0) {
        return buffer_add_byte(buffer, value < 0 ? '~' : 'I') < 0
                   ? -1
                   : buffer_add_number(buffer, (uint64_t)(value < 0 ? ~value : value));
    }
    PyObject *digits = PyNumber_ToBase(integer, 16);
    int status =
        digits == NULL ? -1 : add_tagged(buffer, 'L', PyUnicode_DATA(digits), text_size(digits));
    Py_XDECREF(digits);
    return status;
}

int add_atom(Buffer *buffer, PyObject *atom)
{
    if (PyUnicode_Check(atom)) {
        return add_tagged(buffer, '0' + (int)PyUnicode_KIND(atom), PyUnicode_DATA(atom),
                          text_size(atom));
    }
    if (PyBool_Check(atom)) {
        return buffer_add_byte(buffer, atom == Py_True ? 'T' : 'F');
    }
    if (PyLong_Check(atom)) {
        return add_integer(buffer, atom);
    }
    if (PyBytes_Check(atom)) {
        return add_tagged(buffer, 'B', PyBytes_AS_STRING(atom), (size_t)PyBytes_GET_SIZE(atom));
    }
    if (atom == Py_None || atom == Py_Ellipsis) {
        return buffer_add_byte(buffer, atom == Py_None ? 'N' : 'E');
    }
    if (PyFloat_CheckExact(atom)) {
        double value = PyFloat_AS_DOUBLE(atom);
        return add_tagged(buffer, 'D', &value, sizeof value);
    }
    if (PyComplex_CheckExact(atom)) {
        double parts[] = {PyComplex_RealAsDouble(atom), PyComplex_ImagAsDouble(atom)};
        return add_tagged(buffer, 'J', parts, sizeof parts);
    }
    return buffer_add_byte(buffer, 'U');
}
