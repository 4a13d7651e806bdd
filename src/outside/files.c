#include "outside/files.h"

#include <errno.h>
#include <fcntl.h>
#include <time.h>
#include <unistd.h>

#ifdef __APPLE__
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

enum { MAX_LARGE_DIGESTS = 4096, WRITEBACK_SECONDS = 120, MAX_UNSTAMPED = 8 };
static const int64_t SECOND = 1000000000;

/* What reads files, one after another. */
typedef struct {
    const State *state;
    int64_t max_size; /* a larger file counts by its size and modification time */
    int64_t began;
    char *piece;
    PyObject *mapped; /* see may_change_unstamped() */
    int unstamped;
} Reader;

static int64_t nanoseconds(struct timespec time)
{
    return ((int64_t)time.tv_sec * SECOND) + time.tv_nsec;
}

int64_t time_now(void)
{
    struct timespec time = {0};
    (void)clock_gettime(CLOCK_REALTIME, &time);
    return nanoseconds(time);
}

PathType stamp_status(const struct stat *status, Stamp *stamp)
{
    *stamp = (Stamp){status->st_size, nanoseconds(status->st_mtim), nanoseconds(status->st_ctim),
                     (int64_t)status->st_ino};
    if (S_ISREG(status->st_mode)) {
        return PATH_FILE;
    }
    return S_ISDIR(status->st_mode) ? PATH_FOLDER : PATH_SPECIAL;
}

PathType stamp_path(const char *path, Stamp *stamp)
{
    struct stat status;
    PyThreadState *thread = PyEval_SaveThread();
    int failed = stat(path, &status);
    PyEval_RestoreThread(thread);
    *stamp = (Stamp){0};
    return failed ? PATH_MISSING : stamp_status(&status, stamp);
}

bool same_stamp(const Stamp *one, const Stamp *other)
{
    return one->size == other->size && one->modified == other->modified &&
           one->changed == other->changed && one->inode == other->inode;
}

bool changed_before(const Stamp *stamp, int64_t moment)
{
    int64_t tick = stamp->changed % SECOND == 0 ? 2 * SECOND : SECOND / 50;
    return stamp->changed < moment - tick;
}

static bool is_recent(const Stamp *stamp)
{
    return stamp->changed > time_now() - (WRITEBACK_SECONDS * SECOND);
}

int may_change_unstamped(const State *state, const Stamp *stamp, PyObject **mapped)
{
    if (!is_recent(stamp)) {
        return 0;
    }
    if (*mapped == NULL && (*mapped = PyObject_CallNoArgs(state->mapped_inodes)) == NULL) {
        return -1;
    }
    PyObject *inode = PyLong_FromUnsignedLongLong((unsigned long long)stamp->inode);
    int found = inode == NULL ? -1 : PySequence_Contains(*mapped, inode);
    Py_XDECREF(inode);
    return found;
}

/* Whether the next write is sure to change the stamp; -1 on error. It is quicker to read a few
 * small files again than to find out who has mapped them. */
static int stamp_lasts(Reader *reader, const Stamp *stamp)
{
    if (!changed_before(stamp, reader->began) ||
        (is_recent(stamp) && stamp->size <= PIECE_SIZE && reader->unstamped++ < MAX_UNSTAMPED)) {
        return 0;
    }
    int may_change = may_change_unstamped(reader->state, stamp, &reader->mapped);
    return may_change < 0 ? -1 : !may_change;
}

Py_ssize_t read_piece(int file, char *piece, int64_t wanted)
{
    Py_ssize_t size = 0;
    while (size < wanted) {
        Py_ssize_t count = read(file, piece + size, (size_t)(wanted - size));
        if (count == 0) {
            break;
        }
        if (count < 0 && errno != EINTR) {
            return -1;
        }
        size += Py_MAX(count, 0);
    }
    return size;
}

static PyObject *call_on_memory(PyObject *function, char *bytes, Py_ssize_t size)
{
    PyObject *view = PyMemoryView_FromMemory(bytes, size, PyBUF_READ);
    if (view == NULL) {
        return NULL;
    }
    PyObject *result = PyObject_CallOneArg(function, view);
    Py_DECREF(view);
    return result;
}

int digest_memory(const State *state, const char *bytes, int64_t size, uint8_t digest[DIGEST_SIZE])
{
    PyObject *result = call_on_memory(state->hash_bytes, (char *)bytes, (Py_ssize_t)size);
    if (result == NULL) {
        return -1;
    }
    bool whole = PyBytes_Check(result) && PyBytes_GET_SIZE(result) == DIGEST_SIZE;
    if (whole) {
        memcpy(digest, PyBytes_AS_STRING(result), DIGEST_SIZE);
    } else {
        PyErr_SetString(PyExc_SystemError, "xxhash did not return a 128-bit digest");
    }
    Py_DECREF(result);
    return whole ? 0 : -1;
}

/* The digest of the rest of an open file, or None if it cannot be read. */
static PyObject *hash_pieces(const Reader *reader, int file)
{
    PyObject *digest = NULL, *update = NULL;
    PyObject *hasher = PyObject_CallNoArgs(reader->state->hasher_type);
    if (hasher == NULL || (update = PyObject_GetAttrString(hasher, "update")) == NULL) {
        goto done;
    }
    for (Py_ssize_t size = PIECE_SIZE; size == PIECE_SIZE;) {
        PyThreadState *thread = PyEval_SaveThread();
        size = read_piece(file, reader->piece, PIECE_SIZE);
        PyEval_RestoreThread(thread);
        if (size < 0) {
            digest = Py_NewRef(Py_None);
            goto done;
        }
        PyObject *updated = call_on_memory(update, reader->piece, size);
        Py_XDECREF(updated);
        if (updated == NULL || PyErr_CheckSignals() < 0) {
            goto done;
        }
    }
    digest = PyObject_CallMethod(hasher, "digest", NULL);
done:
    Py_XDECREF(update);
    Py_XDECREF(hasher);
    return digest;
}

/* A checkpoint is read once in a process, however many records name it. */
static PyObject *hash_large_file(Reader *reader, int file, const Stamp *stamp, int64_t device)
{
    int64_t identity[] = {stamp->size, stamp->modified, stamp->changed, stamp->inode, device};
    if (stamp->size > reader->max_size) {
        return call_on_memory(reader->state->hash_bytes, (char *)identity, 2 * sizeof identity[0]);
    }
    PyObject *known = reader->state->large_digests;
    PyObject *key = PyBytes_FromStringAndSize((char *)identity, sizeof identity);
    if (key == NULL) {
        return NULL;
    }
    PyObject *digest = Py_XNewRef(PyDict_GetItem(known, key));
    if (digest == NULL) {
        digest = hash_pieces(reader, file);
        if (PyDict_GET_SIZE(known) >= MAX_LARGE_DIGESTS) {
            PyDict_Clear(known);
        }
        int lasts = digest == NULL || digest == Py_None ? 0 : stamp_lasts(reader, stamp);
        if (lasts < 0 || (lasts && PyDict_SetItem(known, key, digest) < 0)) {
            Py_CLEAR(digest);
        }
    }
    Py_DECREF(key);
    return digest;
}

/* Gives the digest of a regular file, and its stamp after it was read.
 * Returns 1, or 0 if there is no such file to read, or -1 with an exception. */
static int read_value(Reader *reader, const char *path, int64_t expected_size, Value *value)
{
    struct stat status;
    PyThreadState *thread = PyEval_SaveThread();
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    bool small = expected_size <= PIECE_SIZE;
    Py_ssize_t size = file >= 0 && small ? read_piece(file, reader->piece, expected_size) : 0;
    bool readable = file >= 0 && size >= 0 && fstat(file, &status) == 0 &&
                    stamp_status(&status, &value->stamp) == PATH_FILE &&
                    (!small || value->stamp.size == size);
    if (file >= 0 && (small || !readable)) {
        (void)close(file);
    }
    PyEval_RestoreThread(thread);
    if (!readable) {
        return 0;
    }
    if (small) {
        return digest_memory(reader->state, reader->piece, size, value->digest) < 0 ? -1 : 1;
    }
    PyObject *digest = hash_large_file(reader, file, &value->stamp, (int64_t)status.st_dev);
    Stamp after;
    readable = fstat(file, &status) == 0 && stamp_status(&status, &after) == PATH_FILE &&
               same_stamp(&after, &value->stamp);
    (void)close(file);
    if (digest == NULL) {
        return -1;
    }
    readable = readable && PyBytes_Check(digest) && PyBytes_GET_SIZE(digest) == DIGEST_SIZE;
    if (readable) {
        memcpy(value->digest, PyBytes_AS_STRING(digest), DIGEST_SIZE);
    }
    Py_DECREF(digest);
    return readable;
}

static int open_reader(Reader *reader, PyObject *module, int64_t max_size)
{
    *reader = (Reader){state_of(module), max_size, time_now(), PyMem_Malloc(PIECE_SIZE), NULL, 0};
    if (reader->piece == NULL) {
        PyErr_NoMemory();
        return -1;
    }
    return 0;
}

static void close_reader(Reader *reader)
{
    PyMem_Free(reader->piece);
    Py_XDECREF(reader->mapped);
}

/* 1 if it kept the stamp. */
static int store_value(Reader *reader, PyObject *inputs, PyObject *key, Value value)
{
    int lasts = stamp_lasts(reader, &value.stamp);
    if (lasts == 0) {
        value.stamp = (Stamp){0};
    }
    PyObject *packed = lasts < 0 ? NULL : PyBytes_FromStringAndSize((char *)&value, sizeof value);
    int status = packed == NULL ? -1 : PyDict_SetItem(inputs, key, packed);
    Py_XDECREF(packed);
    return status < 0 ? -1 : lasts;
}

static bool check_pair(PyObject *key, PyObject *value, Py_ssize_t size)
{
    if (PyBytes_Check(key) && PyBytes_GET_SIZE(key) > 0 && PyBytes_Check(value) &&
        PyBytes_GET_SIZE(value) == size) {
        return true;
    }
    PyErr_Format(PyExc_ValueError, "%R does not map bytes to %zd bytes", key, size);
    return false;
}

bool holds_bytes(PyObject *tuple)
{
    if (!PyTuple_Check(tuple)) {
        PyErr_Format(PyExc_TypeError, "%R is not a tuple", tuple);
        return false;
    }
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(tuple); i++) {
        if (!PyBytes_Check(PyTuple_GET_ITEM(tuple, i))) {
            PyErr_Format(PyExc_TypeError, "%R is not bytes", PyTuple_GET_ITEM(tuple, i));
            return false;
        }
    }
    return true;
}

PyObject *file_key(PyObject *path)
{
    PyObject *key = PyBytes_FromStringAndSize(NULL, PyBytes_GET_SIZE(path) + 1);
    if (key != NULL) {
        PyBytes_AS_STRING(key)[0] = KIND_FILE;
        memcpy(PyBytes_AS_STRING(key) + 1, PyBytes_AS_STRING(path), (size_t)PyBytes_GET_SIZE(path));
    }
    return key;
}

/* Adds one file to `inputs` if it still has the stamp that it was read with. */
static int digest_file(Reader *reader, PyObject *path, const Stamp *stamp, PyObject *inputs)
{
    Value value;
    int found = read_value(reader, PyBytes_AS_STRING(path), stamp->size, &value);
    if (found <= 0 || !same_stamp(&value.stamp, stamp)) {
        return Py_MIN(found, 0);
    }
    PyObject *key = file_key(path);
    if (key == NULL) {
        return -1;
    }
    int status = store_value(reader, inputs, key, value);
    Py_DECREF(key);
    return status < 0 ? -1 : 1;
}

static PyObject *digest_files(PyObject *module, PyObject *args)
{
    PyObject *reads, *inputs;
    long long started, max_size;
    Reader reader;
    if (!PyArg_ParseTuple(args, "O!O!LL:digest_files", &PyDict_Type, &reads, &PyDict_Type, &inputs,
                          &started, &max_size) ||
        open_reader(&reader, module, max_size) < 0) {
        return NULL;
    }
    PyObject *unusual = PyList_New(0), *path, *packed;
    for (Py_ssize_t at = 0; unusual != NULL && PyDict_Next(reads, &at, &path, &packed);) {
        if (!check_pair(path, packed, sizeof(Stamp))) {
            Py_CLEAR(unusual);
            break;
        }
        Stamp stamp;
        memcpy(&stamp, PyBytes_AS_STRING(packed), sizeof stamp);
        Py_INCREF(path);
        int added = digest_file(&reader, path, &stamp, inputs);
        bool usual = added > 0 && changed_before(&stamp, started) && stamp.size <= max_size;
        if (added < 0 || (!usual && PyList_Append(unusual, path) < 0) || PyErr_CheckSignals() < 0) {
            Py_CLEAR(unusual);
        }
        Py_DECREF(path);
    }
    close_reader(&reader);
    return unusual;
}

typedef struct {
    Reader reader;
    PyObject *inputs, *holds;
    Py_ssize_t restamped;
} Check;

/* The next three return 1 if the input is as recorded, 0 if not, and -1 with an exception. */

static int file_holds(Check *check, PyObject *key, const Value *recorded)
{
    const char *text = PyBytes_AS_STRING(key);
    Value value;
    PathType type = stamp_path(text + 1, &value.stamp);
    if (type != PATH_FILE) {
        return type == PATH_MISSING && text[0] == KIND_MADE;
    }
    if (same_stamp(&value.stamp, &recorded->stamp)) {
        return 1;
    }
    if (recorded->stamp.changed != 0 && value.stamp.size != recorded->stamp.size) {
        return 0;
    }
    int found = read_value(&check->reader, text + 1, value.stamp.size, &value);
    if (found <= 0 || memcmp(value.digest, recorded->digest, DIGEST_SIZE) != 0) {
        return Py_MIN(found, 0);
    }
    int is_stamped = store_value(&check->reader, check->inputs, key, value);
    check->restamped += is_stamped > 0;
    return is_stamped < 0 ? -1 : 1;
}

static int holds_in_python(const Check *check, PyObject *key, const Value *recorded)
{
    PyObject *answer =
        PyObject_CallFunction(check->holds, "Oy#", key, recorded->digest, (Py_ssize_t)DIGEST_SIZE);
    int holds = answer == NULL ? -1 : PyObject_IsTrue(answer);
    Py_XDECREF(answer);
    return holds;
}

static int input_holds(Check *check, PyObject *key, const Value *recorded)
{
    const char *text = PyBytes_AS_STRING(key);
    Stamp stamp;
    switch (text[0]) {
    case KIND_FILE:
    case KIND_MADE:
    case KIND_OUTPUT:
        return file_holds(check, key, recorded);
    case KIND_PROBE:
        return stamp_path(text + 1, &stamp) == recorded->digest[0];
    case KIND_FOLDER:
        if (stamp_path(text + 1, &stamp) == PATH_FOLDER && same_stamp(&stamp, &recorded->stamp)) {
            return 1;
        }
        return holds_in_python(check, key, recorded);
    default:
        return holds_in_python(check, key, recorded);
    }
}

static PyObject *find_changes(PyObject *module, PyObject *args)
{
    Check check = {0};
    PyObject *on_change, *key, *packed;
    long long max_size;
    if (!PyArg_ParseTuple(args, "O!OOL:find_changes", &PyDict_Type, &check.inputs, &check.holds,
                          &on_change, &max_size) ||
        open_reader(&check.reader, module, max_size) < 0) {
        return NULL;
    }
    int go_on = 1;
    for (Py_ssize_t at = 0; go_on > 0 && PyDict_Next(check.inputs, &at, &key, &packed);) {
        if (!check_pair(key, packed, sizeof(Value)) || PyErr_CheckSignals() < 0) {
            go_on = -1;
            break;
        }
        Value recorded;
        memcpy(&recorded, PyBytes_AS_STRING(packed), sizeof recorded);
        Py_INCREF(key);
        go_on = input_holds(&check, key, &recorded);
        if (go_on == 0) {
            PyObject *answer = PyObject_CallOneArg(on_change, key);
            go_on = answer == NULL ? -1 : PyObject_IsTrue(answer);
            Py_XDECREF(answer);
        }
        Py_DECREF(key);
    }
    close_reader(&check.reader);
    return go_on < 0 ? NULL : PyLong_FromSsize_t(check.restamped);
}

static PyObject *stamp(PyObject *Py_UNUSED(module), PyObject *path)
{
    const char *text = PyBytes_AsString(path);
    if (text == NULL) {
        return NULL;
    }
    Stamp found;
    int64_t moment = time_now();
    PathType type = stamp_path(text, &found);
    return Py_BuildValue("iy#O", (int)type, (char *)&found, (Py_ssize_t)sizeof found,
                         changed_before(&found, moment) ? Py_True : Py_False);
}

PyMethodDef file_methods[] = {
    {"digest_files", digest_files, METH_VARARGS, NULL},
    {"find_changes", find_changes, METH_VARARGS, NULL},
    {"stamp", stamp, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};
