#include "fingerprint/memory.h"

#ifdef __linux__
#include <sys/uio.h>
#include <unistd.h>
#endif

bool has_other_threads(void)
{
    PyThreadState *own = PyThreadState_Get();
    return PyInterpreterState_ThreadHead(PyInterpreterState_Get()) != own ||
           PyThreadState_Next(own) != NULL;
}

bool copy_if_mapped(void *target, const void *source, size_t size)
{
    size_t done = 0;
#ifdef __linux__
    /* The kernel reports a missing page as an error, where memcpy would raise SIGSEGV. */
    while (done < size) {
        struct iovec local = {(char *)target + done, size - done};
        struct iovec remote = {(char *)source + done, size - done};
        ssize_t copied = process_vm_readv(getpid(), &local, 1, &remote, 1, 0);
        if (copied > 0) {
            done += (size_t)copied;
        } else if (errno == EFAULT) {
            return false;
        } else {
            break; /* a sandbox forbids the call */
        }
    }
#endif
    if (done < size) {
        memcpy((char *)target + done, (const char *)source + done, size - done);
    }
    return true;
}

static PyObject *copy_memory(PyObject *Py_UNUSED(module), PyObject *args)
{
    unsigned long long target, source, size;
    if (!PyArg_ParseTuple(args, "KKK:copy_memory", &target, &source, &size)) {
        return NULL;
    }
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    void *to = (void *)(uintptr_t)target, *from = (void *)(uintptr_t)source;
    return PyBool_FromLong(copy_if_mapped(to, from, (size_t)size));
}

static PyObject *is_only_thread(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    return PyBool_FromLong(!has_other_threads());
}

PyMethodDef memory_methods[] = {
    {"copy_memory", copy_memory, METH_VARARGS, NULL},
    {"is_only_thread", is_only_thread, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};
