#include "fingerprint/threads.h"

#include "fingerprint/memory.h"

enum { MAX_THREADS = 16, BYTES_PER_THREAD = 4 * 1024 * 1024 };

/* Guarded by the GIL, which a thread holds except while xxhash reads a chunk. */
typedef struct {
    const State *state;
    Chunk *chunks;
    size_t count, next;
    bool may_move, has_moved, failed;
} Work;

typedef struct {
    Work *work;
    PyThread_type_lock running;
} Worker;

static int hash_copy(Work *work, Chunk *chunk, Buffer *copy)
{
    if (buffer_reserve(copy, chunk->size + 1) < 0) {
        return -1;
    }
    PyThreadState *saved = chunk->size < RELEASE_GIL_SIZE ? NULL : PyEval_SaveThread();
    bool is_copied = copy_if_mapped(copy->data, chunk->bytes, chunk->size);
    if (saved != NULL) {
        PyEval_RestoreThread(saved);
    }
    work->has_moved |= !is_copied;
    return is_copied ? digest_of(work->state, copy->data, chunk->size, chunk->digest) : 0;
}

static int take_chunks(Work *work)
{
    Buffer copy = {0};
    int status = 0;
    while (status == 0 && work->next < work->count && !work->failed) {
        Chunk *chunk = &work->chunks[work->next++];
        status = work->may_move ? hash_copy(work, chunk, &copy)
                                : digest_of(work->state, chunk->bytes, chunk->size, chunk->digest);
        status = status < 0 ? -1 : PyErr_CheckSignals();
    }
    work->failed |= status < 0;
    buffer_free(&copy);
    return status;
}

static void run_worker(void *argument)
{
    Worker *worker = argument;
    PyGILState_STATE gil = PyGILState_Ensure();
    if (take_chunks(worker->work) < 0) {
        PyErr_WriteUnraisable(NULL);
    }
    PyGILState_Release(gil);
    PyThread_release_lock(worker->running);
}

/* A thread that cannot start leaves its share to the others. */
static bool start_worker(Worker *worker, Work *work)
{
    *worker = (Worker){work, PyThread_allocate_lock()};
    if (worker->running == NULL) {
        return false;
    }
    PyThread_acquire_lock(worker->running, WAIT_LOCK);
    if (PyThread_start_new_thread(run_worker, worker) != PYTHREAD_INVALID_THREAD_ID) {
        return true;
    }
    PyThread_release_lock(worker->running);
    PyThread_free_lock(worker->running);
    return false;
}

/* How many threads to start besides this one; -1 on error. */
static Py_ssize_t helpers_for(const Work *work)
{
    size_t total = 0;
    for (size_t i = 0; i < work->count; i++) {
        total += work->chunks[i].size;
    }
    Py_ssize_t useful = (Py_ssize_t)Py_MIN(total / BYTES_PER_THREAD, (size_t)MAX_THREADS);
    if (useful < 2) {
        return 0;
    }
    PyObject *count = PyObject_CallNoArgs(work->state->bound.thread_count);
    Py_ssize_t available = count == NULL ? -1 : PyLong_AsSsize_t(count);
    Py_XDECREF(count);
    return PyErr_Occurred() ? -1 : Py_MAX(Py_MIN(useful, available), 1) - 1;
}

int hash_chunks(const State *state, Chunk *chunks, size_t count, bool may_move)
{
    Work work = {.state = state, .chunks = chunks, .count = count, .may_move = may_move};
    Py_ssize_t wanted = helpers_for(&work), started = 0;
    if (wanted < 0) {
        return -1;
    }
    Worker workers[MAX_THREADS];
    while (started < wanted && start_worker(&workers[started], &work)) {
        started++;
    }
    int status = take_chunks(&work);
    for (Py_ssize_t i = 0; i < started; i++) {
        PyThreadState *saved = PyEval_SaveThread();
        PyThread_acquire_lock(workers[i].running, WAIT_LOCK);
        PyThread_release_lock(workers[i].running);
        PyThread_free_lock(workers[i].running);
        PyEval_RestoreThread(saved);
    }
    if (status == 0 && work.failed) {
        PyErr_SetString(PyExc_RuntimeError, "a hashing thread failed");
        return -1;
    }
    return status < 0 ? -1 : work.has_moved;
}
