#include "outside/batches.h"

#include <fcntl.h>
#include <unistd.h>

#include "outside/files.h"

enum { ARENA_SIZE = 16 * PIECE_SIZE };

typedef struct {
    PyObject *path;
    const char *bytes; /* in the arena, or NULL if the file is left to the caller */
    Stamp stamp;
} Item;

typedef struct {
    const char *base;
    int64_t started;
    char *arena;
    Item *items;
    Py_ssize_t count;
    PyObject *mapped; /* borrowed: see may_change_unstamped() */
} Batch;

/* Reads a small regular file that has not changed since before the run. Needs no GIL. */
static bool read_old_file(const Batch *batch, Item *item, char *room)
{
    char joined[PATH_MAX];
    const char *path = PyBytes_AS_STRING(item->path);
    if (path[0] != '/') {
        if (snprintf(joined, sizeof joined, "%s/%s", batch->base, path) >= (int)sizeof joined) {
            return false;
        }
        path = joined;
    }
    struct stat status;
    if (stat(path, &status) < 0 || stamp_status(&status, &item->stamp) != PATH_FILE ||
        item->stamp.size > PIECE_SIZE || !changed_before(&item->stamp, batch->started)) {
        return false;
    }
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) {
        return false;
    }
    Stamp after;
    bool whole = read_piece(file, room, item->stamp.size) == item->stamp.size &&
                 fstat(file, &status) == 0 && stamp_status(&status, &after) == PATH_FILE &&
                 same_stamp(&after, &item->stamp);
    (void)close(file);
    return whole;
}

/* Reads items until the arena is full, and returns the index after the last. */
static Py_ssize_t fill_arena(const Batch *batch, Py_ssize_t next)
{
    PyThreadState *thread = PyEval_SaveThread();
    for (int64_t used = 0; next < batch->count && used + PIECE_SIZE <= ARENA_SIZE; next++) {
        Item *item = &batch->items[next];
        if (read_old_file(batch, item, batch->arena + used)) {
            item->bytes = batch->arena + used;
            used += item->stamp.size;
        }
    }
    PyEval_RestoreThread(thread);
    return next;
}

static int add_item(const State *state, const Item *item, PyObject *inputs)
{
    Value value = {.stamp = item->stamp};
    if (digest_memory(state, item->bytes, item->stamp.size, value.digest) < 0) {
        return -1;
    }
    PyObject *key = file_key(item->path);
    PyObject *packed = PyBytes_FromStringAndSize((char *)&value, sizeof value);
    int status = key == NULL || packed == NULL ? -1 : PyDict_SetItem(inputs, key, packed);
    Py_XDECREF(key);
    Py_XDECREF(packed);
    return status;
}

static int digest_items(const State *state, const Batch *batch, PyObject *inputs, PyObject *others)
{
    for (Py_ssize_t next = 0; next < batch->count;) {
        for (Py_ssize_t end = fill_arena(batch, next); next < end; next++) {
            const Item *item = &batch->items[next];
            PyObject *mapped = batch->mapped;
            int is_left =
                item->bytes == NULL ? 1 : may_change_unstamped(state, &item->stamp, &mapped);
            if (is_left < 0 ||
                (is_left ? PyList_Append(others, item->path) : add_item(state, item, inputs)) < 0) {
                return -1;
            }
        }
    }
    return 0;
}

static PyObject *digest_batch(PyObject *module, PyObject *args)
{
    PyObject *paths, *inputs, *mapped;
    const char *base;
    long long started;
    if (!PyArg_ParseTuple(args, "O!O!yLO:digest_batch", &PyTuple_Type, &paths, &PyDict_Type,
                          &inputs, &base, &started, &mapped) ||
        !holds_bytes(paths)) {
        return NULL;
    }
    Py_ssize_t count = PyTuple_GET_SIZE(paths);
    Batch batch = {base,  started, PyMem_Malloc(ARENA_SIZE), PyMem_Calloc(count, sizeof(Item)),
                   count, mapped};
    PyObject *others =
        batch.arena == NULL || batch.items == NULL ? PyErr_NoMemory() : PyList_New(0);
    for (Py_ssize_t i = 0; batch.items != NULL && i < count; i++) {
        batch.items[i].path = PyTuple_GET_ITEM(paths, i);
    }
    if (others != NULL && digest_items(state_of(module), &batch, inputs, others) < 0) {
        Py_CLEAR(others);
    }
    PyMem_Free(batch.arena);
    PyMem_Free(batch.items);
    return others;
}

static bool has_affix(const char *name, Py_ssize_t size, PyObject *affixes, bool at_end)
{
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(affixes); i++) {
        const char *affix = PyBytes_AS_STRING(PyTuple_GET_ITEM(affixes, i));
        Py_ssize_t length = PyBytes_GET_SIZE(PyTuple_GET_ITEM(affixes, i));
        const char *part = at_end && length <= size ? name + size - length : name;
        if (length <= size && part[0] == affix[0] && memcmp(part, affix, (size_t)length) == 0) {
            return true;
        }
    }
    return false;
}

/* 1 if the path needs a closer look, 0 if not, and -1 with an exception. */
static int is_doubtful(PyObject *path, PyObject *folders, PyObject *starts, PyObject *ends)
{
    const char *text = PyBytes_AS_STRING(path), *slash = strrchr(text, '/');
    Py_ssize_t split = slash == NULL ? 0 : slash + 1 - text, size = PyBytes_GET_SIZE(path) - split;
    if (has_affix(text + split, size, starts, false) || has_affix(text + split, size, ends, true)) {
        return 1;
    }
    PyObject *folder = PyBytes_FromStringAndSize(text, split);
    int known = folder == NULL ? -1 : PySet_Contains(folders, folder);
    Py_XDECREF(folder);
    return known < 0 ? -1 : !known;
}

static PyObject *doubtful_paths(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *paths, *folders, *starts, *ends;
    if (!PyArg_ParseTuple(args, "O!O!O!O!:doubtful_paths", &PyTuple_Type, &paths, &PySet_Type,
                          &folders, &PyTuple_Type, &starts, &PyTuple_Type, &ends) ||
        !holds_bytes(paths) || !holds_bytes(starts) || !holds_bytes(ends)) {
        return NULL;
    }
    PyObject *found = PyList_New(0);
    for (Py_ssize_t i = 0; found != NULL && i < PyTuple_GET_SIZE(paths); i++) {
        int doubtful = is_doubtful(PyTuple_GET_ITEM(paths, i), folders, starts, ends);
        if (doubtful < 0 || (doubtful && PyList_Append(found, PyTuple_GET_ITEM(paths, i)) < 0)) {
            Py_CLEAR(found);
        }
    }
    return found;
}

PyMethodDef batch_methods[] = {
    {"digest_batch", digest_batch, METH_VARARGS, NULL},
    {"doubtful_paths", doubtful_paths, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
