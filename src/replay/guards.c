#include "replay/guards.h"

#include "replay/steps.h"

typedef struct {
    PyObject_HEAD
    Py_ssize_t roots; /* the slots that the caller fills */
    Py_ssize_t slots;
    Py_ssize_t count;
    Step *steps;
} Guards;

static int parse_steps(Guards *guards, PyObject *rows)
{
    guards->steps = PyMem_Calloc((size_t)PyTuple_GET_SIZE(rows), sizeof(Step));
    if (guards->steps == NULL) {
        PyErr_NoMemory();
        return -1;
    }
    while (guards->count < PyTuple_GET_SIZE(rows)) {
        Step *step = &guards->steps[guards->count];
        if (parse_step(PyTuple_GET_ITEM(rows, guards->count), guards->slots, step) < 0) {
            return -1;
        }
        guards->count++;
        guards->slots += is_read(step);
    }
    if (guards->count == 0 || guards->steps[guards->count - 1].operation != READ_SLOTS) {
        PyErr_SetString(PyExc_ValueError, "the last step must gather the slots to return");
        return -1;
    }
    return 0;
}

static PyObject *guards_new(PyTypeObject *type, PyObject *args, PyObject *kwargs)
{
    static char *keywords[] = {"roots", "steps", NULL};
    int roots;
    PyObject *rows;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "iO!:Guards", keywords, &roots, &PyTuple_Type,
                                     &rows)) {
        return NULL;
    }
    Guards *guards = (Guards *)type->tp_alloc(type, 0);
    if (guards == NULL) {
        return NULL;
    }
    guards->roots = guards->slots = roots;
    if (parse_steps(guards, rows) < 0) {
        Py_DECREF(guards);
        return NULL;
    }
    return (PyObject *)guards;
}

/* Returns the index of the first step that does not hold, or the number of steps. */
static Py_ssize_t run_steps(const Guards *guards, PyObject **slots, Py_ssize_t *filled)
{
    for (Py_ssize_t i = 0; i < guards->count; i++) {
        Step *step = &guards->steps[i];
        if (!is_read(step)) {
            if (run_check(step, slots) <= 0) {
                return i;
            }
            continue;
        }
        slots[*filled] = run_read(step, slots);
        if (slots[*filled] == NULL) {
            return i;
        }
        ++*filled;
    }
    return guards->count;
}

/* The slots belong to one call, since a step may let another thread in. */
static PyObject *check(PyObject *self, PyObject *roots)
{
    const Guards *guards = (Guards *)self;
    if (!PyTuple_Check(roots) || PyTuple_GET_SIZE(roots) != guards->roots) {
        return PyErr_Format(PyExc_TypeError, "check() needs a tuple of %zd values", guards->roots);
    }
    PyObject **slots = (PyObject **)PyMem_Malloc((size_t)guards->slots * sizeof(PyObject *));
    if (slots == NULL) {
        return PyErr_NoMemory();
    }
    Py_ssize_t filled = 0;
    for (; filled < guards->roots; filled++) {
        slots[filled] = Py_NewRef(PyTuple_GET_ITEM(roots, filled));
    }
    Py_ssize_t reached = run_steps(guards, slots, &filled);
    PyObject *result = NULL;
    if (reached == guards->count) {
        result = Py_NewRef(slots[filled - 1]);
    } else if (!PyErr_Occurred() || PyErr_ExceptionMatches(PyExc_Exception)) {
        PyErr_Clear(); /* a value that cannot be read is not the one that was traced */
        result = PyLong_FromSsize_t(reached);
    }
    while (filled > 0) {
        Py_DECREF(slots[--filled]);
    }
    PyMem_Free((void *)slots);
    return result;
}

static int guards_traverse(PyObject *self, visitproc visit, void *arg)
{
    const Guards *guards = (Guards *)self;
    Py_VISIT(Py_TYPE(self));
    for (Py_ssize_t i = 0; i < guards->count; i++) {
        Py_VISIT(guards->steps[i].argument);
        Py_VISIT(guards->steps[i].accepted);
    }
    return 0;
}

static void guards_dealloc(PyObject *self)
{
    Guards *guards = (Guards *)self;
    PyTypeObject *type = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    for (Py_ssize_t i = 0; i < guards->count; i++) {
        Py_DECREF(guards->steps[i].argument);
        Py_XDECREF(guards->steps[i].accepted);
    }
    PyMem_Free(guards->steps);
    type->tp_free(self);
    Py_DECREF(type);
}

static PyMethodDef methods[] = {
    {"check", check, METH_O,
     "Return the tuple that the last step gathers, or the index of the first step that fails."},
    {NULL, NULL, 0, NULL},
};

static PyType_Slot type_slots[] = {
    {Py_tp_new, guards_new},
    {Py_tp_traverse, guards_traverse},
    {Py_tp_dealloc, guards_dealloc},
    {Py_tp_methods, methods},
    {0, NULL},
};

static PyType_Spec specification = {
    .name = "compiled_pickle._core.Guards",
    .basicsize = sizeof(Guards),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE,
    .slots = type_slots,
};

int add_guards_type(PyObject *module)
{
    PyObject *type = PyType_FromModuleAndSpec(module, &specification, NULL);
    int status = PyModule_AddObjectRef(module, "Guards", type);
    Py_XDECREF(type);
    return status;
}
