#include "workers/ram_files.h"

#include <errno.h>

#ifdef __linux__
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

#ifdef SYS_memfd_create
/* The kernel's numbers, which old headers lack. */
enum { CLOSE_ON_EXEC = 1, ALLOW_SEALING = 2 };
enum { ADD_SEALS = 1033, NO_SHRINKING = 2, NO_GROWING = 4, NO_WRITING = 8 };

static int create(const char *name)
{
    return (int)syscall(SYS_memfd_create, name, CLOSE_ON_EXEC | ALLOW_SEALING);
}

static int seal(int descriptor)
{
    return fcntl(descriptor, ADD_SEALS, NO_SHRINKING | NO_GROWING | NO_WRITING);
}
#else
static int create(const char *Py_UNUSED(name))
{
    errno = ENOSYS;
    return -1;
}

static int seal(int Py_UNUSED(descriptor))
{
    errno = ENOSYS;
    return -1;
}
#endif

static PyObject *create_ram_file(PyObject *Py_UNUSED(module), PyObject *name)
{
    const char *text = PyUnicode_AsUTF8(name);
    if (text == NULL) {
        return NULL;
    }
    int descriptor = create(text);
    return descriptor < 0 ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromLong(descriptor);
}

static PyObject *seal_ram_file(PyObject *Py_UNUSED(module), PyObject *file)
{
    int descriptor = PyObject_AsFileDescriptor(file);
    if (descriptor < 0) {
        return NULL;
    }
    return seal(descriptor) < 0 ? PyErr_SetFromErrno(PyExc_OSError) : Py_NewRef(Py_None);
}

PyMethodDef ram_file_methods[] = {
    {"create_ram_file", create_ram_file, METH_O, NULL},
    {"seal_ram_file", seal_ram_file, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};
