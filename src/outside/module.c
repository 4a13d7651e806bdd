/* Creates compiled_pickle._outside, which is first imported when a cache needs it. */
#include "outside/state.h"

#include "outside/audit.h"
#include "outside/batches.h"
#include "outside/entries.h"
#include "outside/files.h"
#include "outside/journal.h"
#include "outside/libraries.h"
#include "outside/logs.h"
#include "outside/tap.h"

static PyObject *bind(PyObject *module, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"role_of", "set_eval_frame", "mapped_inodes", NULL};
    State *state = state_of(module);
    PyObject *role_of = state->role_of, *set_eval_frame = state->set_eval_frame;
    PyObject *mapped_inodes = state->mapped_inodes;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "|OOO:bind", names, &role_of, &set_eval_frame,
                                     &mapped_inodes)) {
        return NULL;
    }
    Py_SETREF(state->mapped_inodes, Py_NewRef(mapped_inodes));
    Py_SETREF(state->role_of, Py_NewRef(role_of));
    Py_SETREF(state->set_eval_frame, Py_NewRef(set_eval_frame));
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"bind", (PyCFunction)(void (*)(void))bind, METH_VARARGS | METH_KEYWORDS, NULL},
    {NULL, NULL, 0, NULL},
};

static int add_constants(PyObject *module)
{
#define EVENT(name) {#name, EVENT_##name},
#define ROLE(name, bit) {#name, bit},
    static const struct {
        const char *name;
        long value;
    } constants[] = {
        {"PATH_MISSING", PATH_MISSING}, {"PATH_FILE", PATH_FILE},     {"PATH_FOLDER", PATH_FOLDER},
        {"KIND_FILE", KIND_FILE},       {"KIND_MADE", KIND_MADE},     {"KIND_PROBE", KIND_PROBE},
        {"KIND_FOLDER", KIND_FOLDER},   {"KIND_OUTPUT", KIND_OUTPUT}, {"DIGEST_SIZE", DIGEST_SIZE},
        {"STAMP_SIZE", sizeof(Stamp)},  EVENTS(EVENT) ROLES(ROLE)};
#undef EVENT
#undef ROLE
    for (size_t i = 0; i < sizeof constants / sizeof constants[0]; i++) {
        if (PyModule_AddIntConstant(module, constants[i].name, constants[i].value) < 0) {
            return -1;
        }
    }
    return 0;
}

static int fill_state(State *state)
{
    state->role_of = Py_NewRef(Py_None);
    state->set_eval_frame = Py_NewRef(Py_None);
    state->mapped_inodes = Py_NewRef(Py_None);
    PyObject *xxhash = PyImport_ImportModule("xxhash");
    bool filled = xxhash != NULL &&
                  (state->hasher_type = PyObject_GetAttrString(xxhash, "xxh3_128")) != NULL &&
                  (state->hash_bytes = PyObject_GetAttrString(xxhash, "xxh3_128_digest")) != NULL &&
                  (state->logs = PyTuple_New(0)) != NULL && (state->roles = PyDict_New()) != NULL &&
                  (state->large_digests = PyDict_New()) != NULL &&
                  (state->hooked = PySet_New(NULL)) != NULL;
    Py_XDECREF(xxhash);
    return filled ? 0 : -1;
}

static int exec_module(PyObject *module)
{
    PyMethodDef *tables[] = {audit_methods,   batch_methods,   entry_methods, file_methods,
                             journal_methods, library_methods, log_methods};
    for (size_t i = 0; i < sizeof tables / sizeof tables[0]; i++) {
        if (PyModule_AddFunctions(module, tables[i]) < 0) {
            return -1;
        }
    }
    if (fill_state(state_of(module)) < 0 || add_constants(module) < 0) {
        return -1;
    }
    return add_tap_type(module);
}

static int traverse_module(PyObject *module, visitproc visit, void *arg)
{
    State *state = state_of(module);
#define VISIT(field) Py_VISIT(state->field);
    OWNED(VISIT)
#undef VISIT
    return 0;
}

static int clear_module(PyObject *module)
{
    State *state = state_of(module);
    state->watching = false;
#define CLEAR(field) Py_CLEAR(state->field);
    OWNED(CLEAR)
#undef CLEAR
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
    .m_name = "compiled_pickle._outside",
    .m_doc = "Observes the files that a cached run reads, and checks them before a hit.",
    .m_size = sizeof(State),
    .m_methods = methods,
    .m_slots = slots,
    .m_traverse = traverse_module,
    .m_clear = clear_module,
    .m_free = free_module,
};

PyMODINIT_FUNC PyInit__outside(void)
{
    return PyModuleDef_Init(&definition);
}
