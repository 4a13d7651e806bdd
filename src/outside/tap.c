#include "outside/tap.h"

#include <structmember.h>

#include "outside/files.h"
#include "outside/logs.h"

typedef struct {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    PyObject *original, *keyword;
    int event;
} Tap;

/* Borrowed. NULL if there is no path, or if it is relative to a descriptor. */
static PyObject *path_among(const Tap *tap, PyObject *const *args, Py_ssize_t count,
                            PyObject *keywords)
{
    PyObject *path = count > 0 ? args[0] : NULL;
    for (Py_ssize_t i = 0; keywords != NULL && i < PyTuple_GET_SIZE(keywords); i++) {
        PyObject *keyword = PyTuple_GET_ITEM(keywords, i);
        if (PyUnicode_Compare(keyword, tap->keyword) == 0) {
            path = args[count + i];
        }
        if (PyUnicode_CompareWithASCIIString(keyword, "dir_fd") == 0 &&
            args[count + i] != Py_None) {
            return NULL;
        }
    }
    return path;
}

/* The event comes after the import, and its subject is the time at which that began. */
static PyObject *call_importer(State *state, const Tap *tap, PyObject *const *args, size_t count,
                               PyObject *keywords)
{
    int64_t began = time_now();
    PyObject *result = PyObject_Vectorcall(tap->original, args, count, keywords);
    PyObject *time = result == NULL ? NULL : PyLong_FromLongLong(began);
    if (time == NULL || note_event(state, EVENT_IMPORTED, time) < 0) {
        Py_CLEAR(result);
    }
    Py_XDECREF(time);
    return result;
}

static PyObject *call_tap(PyObject *self, PyObject *const *args, size_t count, PyObject *keywords)
{
    Tap *tap = (Tap *)self;
    State *state = PyType_GetModuleState(Py_TYPE(self));
    if (state->watching && tap->event == EVENT_IMPORTED) {
        return call_importer(state, tap, args, count, keywords);
    }
    PyObject *path =
        state->watching ? path_among(tap, args, PyVectorcall_NARGS(count), keywords) : NULL;
    if (path != NULL && note_event(state, (Event)tap->event, path) < 0) {
        return NULL;
    }
    return PyObject_Vectorcall(tap->original, args, count, keywords);
}

static PyObject *new_tap(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"original", "event", "keyword", NULL};
    PyObject *original, *keyword;
    int event;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "OiU:Tap", names, &original, &event,
                                     &keyword)) {
        return NULL;
    }
    if (event < 0 || (event >= EVENT_EXECUTE && event != EVENT_IMPORTED)) {
        return PyErr_Format(PyExc_ValueError, "event %d does not take a path", event);
    }
    Tap *tap = (Tap *)type->tp_alloc(type, 0);
    if (tap != NULL) {
        tap->vectorcall = call_tap;
        tap->original = Py_NewRef(original);
        tap->keyword = Py_NewRef(keyword);
        tap->event = event;
    }
    return (PyObject *)tap;
}

static int traverse_tap(PyObject *self, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(((Tap *)self)->original);
    return 0;
}

static void free_tap(PyObject *self)
{
    PyTypeObject *type = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    Py_XDECREF(((Tap *)self)->original);
    Py_XDECREF(((Tap *)self)->keyword);
    type->tp_free(self);
    Py_DECREF(type);
}

/* It has the original's name, module, docstring and signature. */
static PyObject *tap_attribute(PyObject *self, PyObject *name)
{
    static const char *const own[] = {"__wrapped__", "__class__", "__call__", "__reduce__",
                                      "__reduce_ex__"};
    for (size_t i = 0; i < sizeof own / sizeof own[0]; i++) {
        if (PyUnicode_CompareWithASCIIString(name, own[i]) == 0) {
            return PyObject_GenericGetAttr(self, name);
        }
    }
    return PyObject_GetAttr(((Tap *)self)->original, name);
}

/* It equals the original, as shutil and others ask whether `os.stat in os.supports_dir_fd`. */
static PyObject *compare_tap(PyObject *self, PyObject *other, int operation)
{
    return PyObject_RichCompare(((Tap *)self)->original, other, operation);
}

static Py_hash_t hash_tap(PyObject *self)
{
    return PyObject_Hash(((Tap *)self)->original);
}

static PyObject *describe_tap(PyObject *self)
{
    return PyObject_Repr(((Tap *)self)->original);
}

/* It loads as the original, in a process that need not have this package. */
static PyObject *reduce_tap(PyObject *self, PyObject *Py_UNUSED(ignored))
{
    PyObject *module = PyImport_ImportModule("operator");
    if (module == NULL) {
        return NULL;
    }
    PyObject *getitem = PyObject_GetAttrString(module, "getitem");
    Py_DECREF(module);
    return getitem == NULL ? NULL : Py_BuildValue("N((O)i)", getitem, ((Tap *)self)->original, 0);
}

static PyMethodDef methods_of_tap[] = {
    {"__reduce__", reduce_tap, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyMemberDef tap_members[] = {
    {"__wrapped__", T_OBJECT_EX, offsetof(Tap, original), READONLY, NULL},
    {"__vectorcalloffset__", T_PYSSIZET, offsetof(Tap, vectorcall), READONLY, NULL},
    {NULL, 0, 0, 0, NULL},
};

static PyType_Slot tap_slots[] = {
    {Py_tp_new, new_tap},
    {Py_tp_dealloc, free_tap},
    {Py_tp_traverse, traverse_tap},
    {Py_tp_call, PyVectorcall_Call},
    {Py_tp_getattro, tap_attribute},
    {Py_tp_richcompare, compare_tap},
    {Py_tp_hash, hash_tap},
    {Py_tp_repr, describe_tap},
    {Py_tp_methods, methods_of_tap},
    {Py_tp_members, tap_members},
    {0, NULL},
};

static PyType_Spec tap_spec = {
    .name = "compiled_pickle._outside.Tap",
    .basicsize = sizeof(Tap),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL |
             Py_TPFLAGS_IMMUTABLETYPE,
    .slots = tap_slots,
};

int add_tap_type(PyObject *module)
{
    PyObject *type = PyType_FromModuleAndSpec(module, &tap_spec, NULL);
    int status = PyModule_AddObjectRef(module, "Tap", type);
    Py_XDECREF(type);
    return status;
}
