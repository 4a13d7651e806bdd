#include "outside/logs.h"

#include <unistd.h>

#include "outside/callers.h"
#include "outside/files.h"
#include "outside/libraries.h"

/* A log is a tuple of these. See `Log` in _outside.pyi. */
enum { READS, PROBES, VARIABLES, KEPT, DEFERRED, BATCH, FOLDER, LIMIT, NOTIFY, LOG_SIZE };

/* Models and prompts are among the first files that a run reads, and are stamped at once. */
enum { STAMPED_AT_ONCE = 1000, BATCH_SIZE = 512 };

/* Set while this thread is in a hook, whose own reads are not the run's. */
static _Thread_local bool busy;

static int notify(const State *state, PyObject *log, Event event, PyObject *subject,
                  const Callers *callers)
{
    PyObject *number = PyLong_FromLong(event);
    if (number == NULL) {
        return -1;
    }
    PyObject *args[] = {number, subject, callers->kept ? Py_True : Py_False};
    PyObject *result = call_untraced(state, PyTuple_GET_ITEM(log, NOTIFY), args, 3);
    Py_DECREF(number);
    Py_XDECREF(result);
    return result == NULL ? -1 : 0;
}

/* Whether the working folder, which this gives, is not the one in which the run began. */
static bool is_away(PyObject *log, char folder[PATH_MAX])
{
    return getcwd(folder, PATH_MAX) != NULL &&
           strcmp(folder, PyBytes_AS_STRING(PyTuple_GET_ITEM(log, FOLDER))) != 0;
}

/* A relative path stays relative, unless the run has left the folder in which it began. */
static PyObject *path_for_log(const State *state, PyObject *log, PyObject *path)
{
    char folder[PATH_MAX];
    if (!state->folder_changed || PyBytes_AS_STRING(path)[0] == '/' || !is_away(log, folder)) {
        return Py_NewRef(path);
    }
    return PyBytes_FromFormat("%s/%s", folder, PyBytes_AS_STRING(path));
}

/* Leaves a file to another thread, which can tell from the time whether it has changed since. */
static int defer_read(const State *state, PyObject *log, PyObject *path, const Callers *callers)
{
    PyObject *deferred = PyTuple_GET_ITEM(log, DEFERRED), *batch = PyTuple_GET_ITEM(log, BATCH);
    Py_ssize_t known = PySet_GET_SIZE(deferred);
    if (PySet_Add(deferred, path) < 0) {
        return -1;
    }
    if (PySet_GET_SIZE(deferred) == known) {
        return 0;
    }
    PyObject *time = PyLong_FromLongLong(time_now());
    int status = time == NULL ? -1 : PyDict_SetItem(batch, path, time);
    Py_XDECREF(time);
    if (status < 0 || PyDict_GET_SIZE(batch) < BATCH_SIZE) {
        return status;
    }
    PyObject *full = PyDict_Copy(batch);
    if (full == NULL) {
        return -1;
    }
    PyDict_Clear(batch);
    status = notify(state, log, EVENT_BATCH_FULL, full, callers);
    Py_DECREF(full);
    return status;
}

static Py_ssize_t limit_of(PyObject *log)
{
    return PyLong_AsSsize_t(PyTuple_GET_ITEM(log, LIMIT));
}

/* The first sight of a path is the one that counts. */
static int log_path(const State *state, PyObject *log, Event event, PyObject *path,
                    const Callers *callers)
{
    PyObject *reads = PyTuple_GET_ITEM(log, READS), *probes = PyTuple_GET_ITEM(log, PROBES);
    if (callers->kept && PySet_Add(PyTuple_GET_ITEM(log, KEPT), path) < 0) {
        return -1;
    }
    /* The user's own `stat` is after a size or a time, and a loader will read what it finds. */
    bool read = event == EVENT_READ || callers->direct || callers->loader;
    Py_ssize_t limit = limit_of(log);
    if (limit < 0) {
        return PySet_Add(PyTuple_GET_ITEM(log, DEFERRED), path);
    }
    if (limit == 0) {
        return notify(state, log, read ? EVENT_READ : EVENT_PROBE, path, callers);
    }
    int known = PyDict_Contains(read ? reads : probes, path);
    if (known != 0) {
        return Py_MIN(known, 0);
    }
    if (read && PyDict_GET_SIZE(reads) >= STAMPED_AT_ONCE && !callers->kept) {
        return defer_read(state, log, path, callers);
    }
    if (Py_MAX(PyDict_GET_SIZE(reads), PyDict_GET_SIZE(probes)) >= limit &&
        notify(state, log, EVENT_LOG_FULL, path, callers) < 0) {
        return -1;
    }
    Stamp stamp;
    PathType type = stamp_path(PyBytes_AS_STRING(path), &stamp);
    read = read && type == PATH_FILE;
    PyObject *value =
        read ? PyBytes_FromStringAndSize((char *)&stamp, sizeof stamp) : PyLong_FromLong(type);
    bool stored = value != NULL && PyDict_SetDefault(read ? reads : probes, path, value) != NULL;
    Py_XDECREF(value);
    return stored ? 0 : -1;
}

static int log_variable(PyObject *log, PyObject *name, const Callers *callers)
{
    PyObject *variables = PyTuple_GET_ITEM(log, VARIABLES);
    if (callers->kept) {
        return PyDict_SetItem(variables, name, Py_True);
    }
    return PyDict_SetDefault(variables, name, Py_False) == NULL ? -1 : 0;
}

static int log_event(const State *state, PyObject *log, Event event, PyObject *subject,
                     const Callers *callers)
{
    if (event == EVENT_READ_VARIABLE && limit_of(log) != 0) {
        return log_variable(log, subject, callers);
    }
    if (event == EVENT_EXECUTE || event == EVENT_SET_VARIABLE || event == EVENT_LIST_VARIABLES ||
        event == EVENT_CONNECT || event == EVENT_FIND_CLASS || event == EVENT_READ_VARIABLE ||
        event == EVENT_RUN_PROGRAM || event == EVENT_IMPORTED) {
        return notify(state, log, event, subject, callers);
    }
    PyObject *path = path_for_log(state, log, subject);
    if (path == NULL) {
        return -1;
    }
    int status = event == EVENT_READ || event == EVENT_PROBE
                     ? log_path(state, log, event, path, callers)
                     : notify(state, log, event, path, callers);
    Py_DECREF(path);
    return status;
}

/* NULL, with no exception, for a descriptor, a file object, or a path that no file can have. */
static PyObject *as_path(PyObject *subject)
{
    PyObject *path = NULL;
    if (PyLong_Check(subject)) {
        return NULL;
    }
    if (!PyUnicode_FSConverter(subject, (void *)&path)) {
        if (PyErr_ExceptionMatches(PyExc_Exception)) {
            PyErr_Clear();
        }
        return NULL;
    }
    if (PyBytes_GET_SIZE(path) == 0) {
        Py_CLEAR(path);
    }
    return path;
}

/* The name of a variable is encoded as a path is. */
static int deliver(State *state, PyObject *logs, Event event, PyObject *subject)
{
    bool of_variables = event == EVENT_READ_VARIABLE || event == EVENT_LIST_VARIABLES;
    Callers callers = {0};
    /* The importer is noise, but not what it runs. */
    bool is_anyones = event == EVENT_MAKE_FOLDER || event == EVENT_EXECUTE ||
                      event == EVENT_SET_VARIABLE || event == EVENT_IMPORTED;
    if ((event == EVENT_IMPORTED && hook_new_libraries(state) < 0) ||
        (!is_anyones && find_callers(state, of_variables, &callers) < 0)) {
        return -1;
    }
    /* Whoever writes a file, it is no longer an input. */
    if (callers.noise && (event == EVENT_WRITE || event == EVENT_APPEND || event == EVENT_REMOVE)) {
        event = EVENT_WRITE_ASIDE;
        callers.noise = false;
    }
    if (callers.noise || (callers.resolving && event == EVENT_PROBE) ||
        (of_variables && !callers.direct)) {
        return 0;
    }
    bool as_given = event == EVENT_EXECUTE || event == EVENT_LIST_VARIABLES ||
                    event == EVENT_FIND_CLASS || event == EVENT_RUN_PROGRAM ||
                    event == EVENT_IMPORTED;
    PyObject *name = as_given ? Py_NewRef(subject) : as_path(subject);
    if (name == NULL) {
        return PyErr_Occurred() ? -1 : 0;
    }
    int status = 0;
    for (Py_ssize_t i = 0; status == 0 && i < PyTuple_GET_SIZE(logs); i++) {
        status = log_event(state, PyTuple_GET_ITEM(logs, i), event, name, &callers);
    }
    Py_DECREF(name);
    return status;
}

static int report_failure(const State *state, PyObject *logs)
{
    if (!PyErr_ExceptionMatches(PyExc_Exception)) {
        return -1;
    }
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    Callers none = {0};
    int status = 0;
    for (Py_ssize_t i = 0; status == 0 && i < PyTuple_GET_SIZE(logs); i++) {
        status = notify(state, PyTuple_GET_ITEM(logs, i), EVENT_FAILURE, error, &none);
    }
    Py_XDECREF(type);
    Py_XDECREF(error);
    Py_XDECREF(traceback);
    return status;
}

int note_event(State *state, Event event, PyObject *subject)
{
    if (!state->watching || busy) {
        return 0;
    }
    busy = true;
    PyObject *logs = Py_NewRef(state->logs);
    int status = deliver(state, logs, event, subject);
    if (status < 0) {
        status = report_failure(state, logs);
    }
    Py_DECREF(logs);
    busy = false;
    return status;
}

static PyObject *note(PyObject *module, PyObject *args)
{
    int event;
    PyObject *subject;
    if (!PyArg_ParseTuple(args, "iO:note", &event, &subject)) {
        return NULL;
    }
    if (event < 0 || event >= EVENT_LOG_FULL) {
        return PyErr_Format(PyExc_ValueError, "there is no event %d", event);
    }
    return note_event(state_of(module), (Event)event, subject) < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *note_variable(PyObject *module, PyObject *name)
{
    return note_event(state_of(module), EVENT_READ_VARIABLE, name) < 0 ? NULL : Py_NewRef(Py_None);
}

static bool is_log(PyObject *log)
{
    return PyTuple_Check(log) && PyTuple_GET_SIZE(log) == LOG_SIZE &&
           PyDict_Check(PyTuple_GET_ITEM(log, READS)) &&
           PyDict_Check(PyTuple_GET_ITEM(log, PROBES)) &&
           PyDict_Check(PyTuple_GET_ITEM(log, VARIABLES)) &&
           PySet_Check(PyTuple_GET_ITEM(log, KEPT)) &&
           PySet_Check(PyTuple_GET_ITEM(log, DEFERRED)) &&
           PyDict_Check(PyTuple_GET_ITEM(log, BATCH)) &&
           PyBytes_Check(PyTuple_GET_ITEM(log, FOLDER)) &&
           PyLong_Check(PyTuple_GET_ITEM(log, LIMIT));
}

/* Makes a new tuple, since a hook on another thread may be going through the old one. */
static PyObject *set_watched(PyObject *module, PyObject *args)
{
    PyObject *log;
    int watched;
    if (!PyArg_ParseTuple(args, "Op:set_watched", &log, &watched)) {
        return NULL;
    }
    if (!is_log(log)) {
        return PyErr_Format(PyExc_TypeError, "%R is not a log", log);
    }
    State *state = state_of(module);
    PyObject *others = PyList_New(0);
    int status = others == NULL ? -1 : 0;
    for (Py_ssize_t i = 0; status == 0 && i < PyTuple_GET_SIZE(state->logs); i++) {
        PyObject *other = PyTuple_GET_ITEM(state->logs, i);
        status = other == log ? 0 : PyList_Append(others, other);
    }
    if (status == 0 && watched) {
        status = PyList_Append(others, log);
    }
    /* A collection could run Python code, and so another thread, before the tuple is stored. */
    int collecting = PyGC_Disable();
    PyObject *logs = status < 0 ? NULL : PyList_AsTuple(others);
    if (collecting) {
        PyGC_Enable();
    }
    Py_XDECREF(others);
    if (logs == NULL) {
        return NULL;
    }
    char folder[PATH_MAX];
    state->watching = PyTuple_GET_SIZE(logs) > 0;
    state->folder_changed =
        state->watching && (state->folder_changed || (watched && is_away(log, folder)));
    Py_SETREF(state->logs, logs);
    Py_RETURN_NONE;
}

PyMethodDef log_methods[] = {
    {"note", note, METH_VARARGS, NULL},
    {"note_variable", note_variable, METH_O, NULL},
    {"set_watched", set_watched, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
