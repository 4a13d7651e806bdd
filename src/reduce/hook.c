/* A built-in function can take no other name, does not bind to an instance, and cannot be pickled
 * once it holds state. A Python function around it would slow every pickle and every deep copy. */
#include "reduce/hook.h"

#include <stddef.h>
#include <structmember.h>

typedef struct {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    PyObject *function;
    PyObject *attributes;
} Hook;

static PyObject *call(PyObject *self, PyObject *const *args, size_t count, PyObject *keywords)
{
    return PyObject_Vectorcall(((Hook *)self)->function, args, count, keywords);
}

static PyObject *hook_new(PyTypeObject *type, PyObject *args, PyObject *kwargs)
{
    static char *keywords[] = {"function", NULL};
    PyObject *function;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "O:Hook", keywords, &function)) {
        return NULL;
    }
    Hook *hook = (Hook *)type->tp_alloc(type, 0);
    if (hook != NULL) {
        hook->vectorcall = call;
        hook->function = Py_NewRef(function);
    }
    return (PyObject *)hook;
}

static PyObject *bind_to(PyObject *self, PyObject *instance, PyObject *Py_UNUSED(owner))
{
    if (instance == NULL || instance == Py_None) {
        return Py_NewRef(self);
    }
    return PyMethod_New(self, instance);
}

PyObject *hooked_function(PyObject *object)
{
    return Py_TYPE(object)->tp_descr_get == bind_to ? ((Hook *)object)->function : object;
}

static int hook_traverse(PyObject *self, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(((Hook *)self)->function);
    Py_VISIT(((Hook *)self)->attributes);
    return 0;
}

static void hook_dealloc(PyObject *self)
{
    PyTypeObject *type = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    Py_XDECREF(((Hook *)self)->function);
    Py_XDECREF(((Hook *)self)->attributes);
    type->tp_free(self);
    Py_DECREF(type);
}

/* A reduction that is a string tells pickle to store the object by that name. */
static PyObject *hook_reduce(PyObject *self, PyObject *Py_UNUSED(ignored))
{
    return PyObject_GetAttrString(self, "__qualname__");
}

static PyMemberDef members[] = {
    {"__vectorcalloffset__", T_PYSSIZET, offsetof(Hook, vectorcall), READONLY, NULL},
    {"__dictoffset__", T_PYSSIZET, offsetof(Hook, attributes), READONLY, NULL},
    {"function", T_OBJECT, offsetof(Hook, function), READONLY, NULL},
    {NULL, 0, 0, 0, NULL},
};

static PyGetSetDef attributes[] = {
    {"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict, NULL, NULL},
    {NULL, NULL, NULL, NULL, NULL},
};

static PyMethodDef methods[] = {
    {"__reduce__", hook_reduce, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyType_Slot slots[] = {
    {Py_tp_new, hook_new},           {Py_tp_call, PyVectorcall_Call}, {Py_tp_descr_get, bind_to},
    {Py_tp_traverse, hook_traverse}, {Py_tp_dealloc, hook_dealloc},   {Py_tp_members, members},
    {Py_tp_getset, attributes},      {Py_tp_methods, methods},        {0, NULL},
};

static PyType_Spec specification = {
    .name = "compiled_pickle._core.Hook",
    .basicsize = sizeof(Hook),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE |
             Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR,
    .slots = slots,
};

int add_hook_type(State *state)
{
    PyObject *type = PyType_FromModuleAndSpec(state->module, &specification, NULL);
    int status = PyModule_AddObjectRef(state->module, "Hook", type);
    Py_XDECREF(type);
    return status;
}
