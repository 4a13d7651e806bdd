#include "outside/audit.h"

#include "outside/logs.h"

#define SELF_TEST "compiled_pickle.observe"

typedef struct {
    const char *name;
    Event event;
    int first, count;    /* which arguments are paths */
    bool has_descriptor; /* the last argument is -1, or the folder that they are relative to */
} PathEvent;

static const PathEvent PATH_EVENTS[] = {
    {"os.listdir", EVENT_LIST, 0, 1, false},     {"os.scandir", EVENT_LIST, 0, 1, false},
    {"os.mkdir", EVENT_MAKE_FOLDER, 0, 1, true}, {"os.rename", EVENT_REMOVE, 0, 1, true},
    {"os.rename", EVENT_WRITE, 1, 1, true},      {"os.remove", EVENT_REMOVE, 0, 1, true},
    {"os.truncate", EVENT_WRITE, 0, 1, false},   {"os.link", EVENT_WRITE, 1, 1, true},
    {"os.symlink", EVENT_WRITE, 1, 1, true},     {"sqlite3.connect", EVENT_CONNECT, 0, 1, false},
};

/* The arguments are a path, a mode and flags. C's fopen gives a mode and no flags. */
static Event event_of_open(PyObject *args)
{
    PyObject *mode = PyTuple_GET_ITEM(args, 1), *number = PyTuple_GET_ITEM(args, 2);
    int overflow;
    long flags = PyLong_Check(number) ? PyLong_AsLongAndOverflow(number, &overflow) : 0;
    if (flags == 0 && PyUnicode_Check(mode) && PyUnicode_GET_LENGTH(mode) > 0) {
        Py_UCS4 letter = PyUnicode_READ_CHAR(mode, 0);
        if (letter == 'r') {
            return EVENT_READ;
        }
        return letter == 'a' ? EVENT_APPEND : EVENT_WRITE;
    }
    return event_of_opening(flags);
}

static int note_paths(State *state, const PathEvent *row, PyObject *args)
{
    Py_ssize_t size = PyTuple_GET_SIZE(args);
    if (size < row->first + row->count) {
        return 0;
    }
    int overflow;
    PyObject *last = PyTuple_GET_ITEM(args, size - 1);
    if (row->has_descriptor && PyLong_Check(last) &&
        PyLong_AsLongAndOverflow(last, &overflow) >= 0) {
        return 0;
    }
    for (Py_ssize_t i = row->first; i < row->first + row->count; i++) {
        PyObject *given = PyTuple_GET_ITEM(args, i);
        bool here = row->event == EVENT_LIST && given == Py_None;
        PyObject *path = here ? PyBytes_FromString(".") : Py_NewRef(given);
        int status = path == NULL ? -1 : note_event(state, row->event, path);
        Py_XDECREF(path);
        if (status < 0) {
            return -1;
        }
    }
    return 0;
}

static int dispatch(State *state, const char *name, PyObject *args)
{
    if (strcmp(name, "open") == 0 && PyTuple_GET_SIZE(args) == 3) {
        return note_event(state, event_of_open(args), PyTuple_GET_ITEM(args, 0));
    }
    if (strcmp(name, "exec") == 0 && PyTuple_GET_SIZE(args) == 1) {
        PyObject *code = PyTuple_GET_ITEM(args, 0);
        return PyCode_Check(code) ? note_event(state, EVENT_EXECUTE, code) : 0;
    }
    if (strcmp(name, "pickle.find_class") == 0 && PyTuple_GET_SIZE(args) == 2) {
        return note_event(state, EVENT_FIND_CLASS, args);
    }
    if (strcmp(name, "os.putenv") == 0 && PyTuple_GET_SIZE(args) == 2) {
        return note_event(state, EVENT_SET_VARIABLE, PyTuple_GET_ITEM(args, 0));
    }
    if (strcmp(name, "subprocess.Popen") == 0 || strcmp(name, "os.system") == 0 ||
        strcmp(name, "os.posix_spawn") == 0 || strcmp(name, "os.exec") == 0) {
        return note_event(state, EVENT_RUN_PROGRAM, args);
    }
    if (strncmp(name, "ctypes.dlsym", strlen("ctypes.dlsym")) == 0) {
        return note_event(state, EVENT_IMPORTED, Py_None);
    }
    if (strcmp(name, "os.chdir") == 0) {
        state->folder_changed = true;
        return 0;
    }
    for (size_t i = 0; i < sizeof PATH_EVENTS / sizeof PATH_EVENTS[0]; i++) {
        if (strcmp(name, PATH_EVENTS[i].name) == 0 &&
            note_paths(state, &PATH_EVENTS[i], args) < 0) {
            return -1;
        }
    }
    return 0;
}

/* Runs for every audit event of the process from now on, of which `id()` alone raises millions. */
static int hook(const char *name, PyObject *args, void *data)
{
    State *state = data;
    state->hook_ran = true;
    if (!state->watching || strchr("oespc", name[0]) == NULL) {
        return 0;
    }
    if (PyInterpreterState_Get() != state->interpreter || !PyTuple_Check(args)) {
        return 0;
    }
    return dispatch(state, name, args);
}

static PyObject *add_hook(PyObject *module, PyObject *Py_UNUSED(ignored))
{
    State *state = state_of(module);
    if (!state->hook_added) {
        state->hook_added = true;
        state->interpreter = PyInterpreterState_Get();
        Py_INCREF(module); /* a hook cannot be removed, so its state must never be freed */
        /* An earlier hook can refuse this one in silence, so see that it runs. */
        if (PySys_AddAuditHook(hook, state) < 0 || PySys_Audit(SELF_TEST, NULL) < 0) {
            return NULL;
        }
    }
    return PyBool_FromLong(state->hook_ran);
}

PyMethodDef audit_methods[] = {
    {"add_hook", add_hook, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};
