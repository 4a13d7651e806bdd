#include "reduce/record.h"

static const char *const kind_names[] = {"compile", "disable", "eager"};

const char *record_kind_name(RecordKind kind)
{
    return kind_names[kind];
}

int record_kind_named(PyObject *name)
{
    for (int kind = RECORD_COMPILE; kind <= RECORD_EAGER; kind++) {
        if (text_equals(name, kind_names[kind])) {
            return kind;
        }
    }
    return -1;
}

/* A copy sorted by key, and so are the dicts within it down to `levels`: the order in which
 * arguments and options were written must reach neither a pickle nor a fingerprint. */
static PyObject *sorted_copy(PyObject *dict, int levels)
{
    PyObject *copy = PyDict_New();
    PyObject *items = copy == NULL ? NULL : PyDict_Items(dict);
    if (items == NULL || PyList_Sort(items) < 0) {
        goto fail;
    }
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(items); i++) {
        PyObject *item = PyList_GET_ITEM(items, i);
        PyObject *value = PyTuple_GET_ITEM(item, 1);
        value = levels > 1 && PyDict_CheckExact(value) ? sorted_copy(value, levels - 1)
                                                       : Py_NewRef(value);
        int status = value == NULL ? -1 : PyDict_SetItem(copy, PyTuple_GET_ITEM(item, 0), value);
        Py_XDECREF(value);
        if (status < 0) {
            goto fail;
        }
    }
    Py_DECREF(items);
    return copy;
fail:
    Py_XDECREF(items);
    Py_XDECREF(copy);
    return NULL;
}

Record *new_record(const State *state, RecordKind kind, PyObject *arguments)
{
    PyTypeObject *type = (PyTypeObject *)state->record_type;
    PyObject *copy = arguments == NULL ? PyDict_New() : sorted_copy(arguments, 2);
    Record *record = copy == NULL ? NULL : (Record *)type->tp_alloc(type, 0);
    if (record == NULL) {
        Py_XDECREF(copy);
        return NULL;
    }
    record->kind = kind;
    record->arguments = copy;
    record->kernels = Py_NewRef(Py_None);
    return record;
}

static PyObject *record_new(PyTypeObject *type, PyObject *args, PyObject *kwargs)
{
    static char *keywords[] = {"kind", "arguments", NULL};
    PyObject *name, *arguments;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "UO!:Record", keywords, &name, &PyDict_Type,
                                     &arguments)) {
        return NULL;
    }
    int kind = record_kind_named(name);
    if (kind < 0) {
        return PyErr_Format(PyExc_ValueError, "unknown kind of record: %R", name);
    }
    return (PyObject *)new_record(PyType_GetModuleState(type), (RecordKind)kind, arguments);
}

static int record_traverse(PyObject *self, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(((Record *)self)->arguments);
    Py_VISIT(((Record *)self)->kernels);
    return 0;
}

static void record_dealloc(PyObject *self)
{
    PyTypeObject *type = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    Py_XDECREF(((Record *)self)->arguments);
    Py_XDECREF(((Record *)self)->kernels);
    type->tp_free(self);
    Py_DECREF(type);
}

static PyObject *record_repr(PyObject *self)
{
    Record *record = (Record *)self;
    return PyUnicode_FromFormat("Record('%s', %R)", kind_names[record->kind], record->arguments);
}

static PyObject *get_kind(PyObject *self, void *Py_UNUSED(closure))
{
    return PyUnicode_FromString(kind_names[((Record *)self)->kind]);
}

static PyObject *get_arguments(PyObject *self, void *Py_UNUSED(closure))
{
    return sorted_copy(((Record *)self)->arguments, 2);
}

static PyObject *get_kernels(PyObject *self, void *Py_UNUSED(closure))
{
    return Py_NewRef(((Record *)self)->kernels);
}

static int set_kernels(PyObject *self, PyObject *kernels, void *Py_UNUSED(closure))
{
    Py_SETREF(((Record *)self)->kernels, Py_NewRef(kernels == NULL ? Py_None : kernels));
    return 0;
}

int find_unsafe(PyObject *schema, PyObject *values, PyObject *offender[2])
{
    PyObject *key, *value;
    for (Py_ssize_t at = 0; PyDict_Next(values, &at, &key, &value);) {
        PyObject *rule = PyUnicode_CheckExact(key) ? PyDict_GetItem(schema, key) : NULL;
        int safe = 0;
        if (rule != NULL && PyDict_Check(rule) && PyDict_CheckExact(value)) {
            int found = find_unsafe(rule, value, offender);
            if (found != 0) {
                return found;
            }
            safe = 1;
        } else if (rule != NULL && PyFrozenSet_Check(rule)) {
            safe = PyUnicode_CheckExact(value) ? PySet_Contains(rule, value) : 0;
        } else {
            safe = rule == (PyObject *)Py_TYPE(value);
        }
        if (safe <= 0) {
            offender[0] = key;
            offender[1] = value;
            return safe < 0 ? -1 : 1;
        }
    }
    return 0;
}

static PyObject *reduce_record(const State *state, Record *record)
{
    if (record->kernels != Py_None) {
        PyObject *reduced = PyObject_CallOneArg(state->bound.reduce_kernels, (PyObject *)record);
        if (reduced != Py_None) {
            return reduced;
        }
        Py_DECREF(reduced);
    }
    PyObject *offender[2];
    int unsafe = find_unsafe(state->bound.safe_arguments, record->arguments, offender);
    if (unsafe < 0) {
        return NULL;
    }
    return Py_BuildValue("N(isO)", own_function(state, unsafe ? "_record" : "_safe_record"),
                         FORMAT_VERSION, record_kind_name(record->kind), record->arguments);
}

static PyObject *record_reduce(PyObject *self, PyObject *Py_UNUSED(ignored))
{
    return reduce_record(PyType_GetModuleState(Py_TYPE(self)), (Record *)self);
}

/* A deep copy shares the backend, as it shares any function. A memo that has the Record type as
 * a key asks for an uncompiled copy instead. */
static PyObject *record_deepcopy(PyObject *self, PyObject *memo)
{
    const State *state = PyType_GetModuleState(Py_TYPE(self));
    int eager = PySequence_Contains(memo, state->record_type);
    if (eager != 0) {
        return eager < 0 ? NULL : (PyObject *)new_record(state, RECORD_EAGER, NULL);
    }
    return Py_NewRef(self);
}

static PyGetSetDef attributes[] = {
    {"kind", get_kind, NULL, NULL, NULL},
    {"arguments", get_arguments, NULL, "A new dict of the non-default arguments.", NULL},
    {"kernels", get_kernels, set_kernels, NULL, NULL},
    {NULL, NULL, NULL, NULL, NULL},
};

static PyMethodDef methods[] = {
    {"__reduce__", record_reduce, METH_NOARGS, NULL},
    {"__deepcopy__", record_deepcopy, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

static PyType_Slot slots[] = {
    {Py_tp_new, record_new},
    {Py_tp_traverse, record_traverse},
    {Py_tp_dealloc, record_dealloc},
    {Py_tp_repr, record_repr},
    {Py_tp_getset, attributes},
    {Py_tp_methods, methods},
    {0, NULL},
};

static PyType_Spec specification = {
    .name = "compiled_pickle._core.Record",
    .basicsize = sizeof(Record),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE,
    .slots = slots,
};

int add_record_type(State *state)
{
    state->record_type = PyType_FromModuleAndSpec(state->module, &specification, NULL);
    return PyModule_AddObjectRef(state->module, "Record", state->record_type);
}
