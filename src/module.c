/* Creates compiled_pickle._core and its state. */
#include "state.h"

#include "caches/collections.h"
#include "checkpoint/keys.h"
#include "checkpoint/opcodes.h"
#include "checkpoint/outline.h"
#include "fingerprint/enums.h"
#include "fingerprint/fingerprint.h"
#include "fingerprint/memory.h"
#include "reduce/deepcopy.h"
#include "reduce/functions.h"
#include "reduce/hook.h"
#include "reduce/in_place.h"
#include "reduce/modules.h"
#include "reduce/pickler_hook.h"
#include "reduce/recognise.h"
#include "reduce/record.h"
#include "reduce/record_format.h"
#include "replay/guards.h"
#include "rows/digests.h"
#include "rows/index.h"
#include "workers/ram_files.h"

typedef struct {
    const char *name;
    PyObject **field;
} Binding;

/* Only the first call takes effect, so code that borrows a binding never sees it replaced. A later
 * one comes from importlib.reload(), and is checked all the same. */
static PyObject *fill(const Binding *wanted, size_t count, PyObject *args, PyObject *given)
{
    if (!PyArg_ParseTuple(args, ":bind")) {
        return NULL;
    }
    for (size_t i = 0; i < count; i++) {
        PyObject *value = given == NULL ? NULL : PyDict_GetItemString(given, wanted[i].name);
        if (value == NULL || value == Py_None) {
            return PyErr_Format(PyExc_TypeError, "bind() needs a value for %s", wanted[i].name);
        }
    }
    if ((size_t)PyDict_Size(given) != count) {
        return PyErr_Format(PyExc_TypeError, "bind() was given a name that is not in state.h");
    }
    for (size_t i = 0; i < count; i++) {
        if (*wanted[i].field == Py_None) {
            Py_SETREF(*wanted[i].field, Py_NewRef(PyDict_GetItemString(given, wanted[i].name)));
        }
    }
    Py_RETURN_NONE;
}

#define WANTED(binding) {#binding, &state_of(module)->bound.binding},

static PyObject *bind(PyObject *module, PyObject *args, PyObject *given)
{
    const Binding wanted[] = {CORE_BINDINGS(WANTED)};
    return fill(wanted, sizeof wanted / sizeof wanted[0], args, given);
}

static PyObject *bind_fingerprints(PyObject *module, PyObject *args, PyObject *given)
{
    const Binding wanted[] = {FINGERPRINT_BINDINGS(WANTED)};
    return fill(wanted, sizeof wanted / sizeof wanted[0], args, given);
}

static PyMethodDef methods[] = {
    {"bind", (PyCFunction)(void (*)(void))bind, METH_VARARGS | METH_KEYWORDS, NULL},
    {"bind_fingerprints", (PyCFunction)(void (*)(void))bind_fingerprints,
     METH_VARARGS | METH_KEYWORDS, NULL},
    {NULL, NULL, 0, NULL},
};

static bool import_from(const char *module_name, const char *name, PyObject **target)
{
    PyObject *module = PyImport_ImportModule(module_name);
    *target = module == NULL ? NULL : PyObject_GetAttrString(module, name);
    Py_XDECREF(module);
    return *target != NULL;
}

static int add_error_type(State *state)
{
    state->fingerprint_error = PyErr_NewExceptionWithDoc("compiled_pickle._core.FingerprintError",
                                                         "A value has no meaningful fingerprint.",
                                                         state->pickling_error, NULL);
    return PyModule_AddObjectRef(state->module, "FingerprintError", state->fingerprint_error);
}

static int exec_module(PyObject *module)
{
    State *state = state_of(module);
    state->module = module;
#define UNBOUND(binding) state->bound.binding = Py_NewRef(Py_None);
    BINDINGS(UNBOUND)
#undef UNBOUND
#define INTERN(text)                                                                               \
    state->name.text = PyUnicode_InternFromString(#text);                                          \
    if (state->name.text == NULL) {                                                                \
        return -1;                                                                                 \
    }
    NAMES(INTERN)
#undef INTERN

    PyMethodDef *tables[] = {
        record_format_methods, recognise_methods,    function_methods, module_methods,
        in_place_methods,      pickler_hook_methods, deepcopy_methods, fingerprint_methods,
        memory_methods,        key_methods,          opcode_methods,   outline_methods,
        ram_file_methods,      row_methods,          index_methods,    collection_methods};
    for (size_t i = 0; i < sizeof tables / sizeof tables[0]; i++) {
        if (PyModule_AddFunctions(module, tables[i]) < 0) {
            return -1;
        }
    }
    bool ready = import_from("pickle", "PicklingError", &state->pickling_error) &&
                 import_from("pickle", "UnpicklingError", &state->unpickling_error) &&
                 import_from("copy", "deepcopy", &state->deepcopy) &&
                 import_from("copyreg", "__newobj__", &state->new_object) &&
                 import_from("importlib", "import_module", &state->import_module) &&
                 add_error_type(state) == 0 && add_record_type(state) == 0 &&
                 add_hook_type(state) == 0 && add_guards_type(module) == 0 &&
                 add_enums(module) == 0 &&
                 PyModule_AddIntConstant(module, "FORMAT_VERSION", FORMAT_VERSION) == 0;
    return ready ? 0 : -1;
}

static int traverse_module(PyObject *module, visitproc visit, void *arg)
{
    State *state = state_of(module);
#define VISIT_BINDING(binding) Py_VISIT(state->bound.binding);
#define VISIT_OWNED(field) Py_VISIT(state->field);
    BINDINGS(VISIT_BINDING)
    OWNED(VISIT_OWNED)
    return 0;
}

static int clear_module(PyObject *module)
{
    State *state = state_of(module);
#define CLEAR_BINDING(binding) Py_CLEAR(state->bound.binding);
#define CLEAR_NAME(text) Py_CLEAR(state->name.text);
#define CLEAR_OWNED(field) Py_CLEAR(state->field);
    BINDINGS(CLEAR_BINDING)
    NAMES(CLEAR_NAME)
    OWNED(CLEAR_OWNED)
    return 0;
}

static void free_module(void *module)
{
    (void)clear_module(module);
}

static PyModuleDef_Slot slots[] = {
    {Py_mod_exec, exec_module},
#ifdef Py_mod_multiple_interpreters
    {Py_mod_multiple_interpreters, Py_MOD_MULTIPLE_INTERPRETERS_NOT_SUPPORTED},
#endif
    {0, NULL},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "compiled_pickle._core",
    .m_doc = "Reducers, fingerprints and key rewriting for compiled_pickle.",
    .m_size = sizeof(State),
    .m_methods = methods,
    .m_slots = slots,
    .m_traverse = traverse_module,
    .m_clear = clear_module,
    .m_free = free_module,
};

PyMODINIT_FUNC PyInit__core(void)
{
    return PyModuleDef_Init(&definition);
}
