#include "outside/journal.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

#include "outside/files.h"

enum { MAX_JOURNALS = 8, RECENT_COUNT = 1 << 15, ALIGNMENT = 8, KEPT_SIZE = 1 << 20 };

typedef struct {
    _Atomic uint32_t watchers;
    _Atomic uint32_t epoch; /* an event is written once in each */
    _Atomic uint64_t used;  /* past the capacity if events were lost */
    _Atomic uint64_t recent[RECENT_COUNT];
    char entries[];
} Journal;

/* The folder and the path follow it. */
typedef struct {
    _Atomic uint32_t size; /* 0 in room that a killed writer had reserved */
    _Atomic uint8_t is_whole;
    uint8_t event;
    uint16_t folder_size, path_size;
    int64_t time;
    Stamp stamp; /* its size is -1 if there is no such path, or if it is only probed */
} Entry;

/* A hook has no module to ask. These are never unmapped, as a hook may be using them. */
static struct {
    Journal *journal;
    uint64_t capacity;
} journals[MAX_JOURNALS];
static _Atomic int journal_count;
static int own_index = -1;

static uint64_t hash_text(uint64_t hash, const char *text)
{
    for (; *text != '\0'; text++) {
        hash = (hash ^ (uint8_t)*text) * 0x100000001B3U;
    }
    return hash;
}

static bool is_repeat(Journal *journal, uint64_t hash)
{
    hash += atomic_load(&journal->epoch) * 0x9E3779B97F4A7C15U;
    return atomic_exchange(&journal->recent[(hash >> 20) % RECENT_COUNT], hash) == hash;
}

static bool name_folder(int descriptor, char folder[PATH_MAX])
{
    if (descriptor == AT_FDCWD) {
        return getcwd(folder, PATH_MAX) != NULL;
    }
    char link[32] = "/proc/self/fd/", *end = link + strlen(link);
    for (int scale = 1000000000; scale > 0; scale /= 10) {
        if (descriptor >= scale || scale == 1) {
            *end++ = (char)('0' + (descriptor / scale % 10));
        }
    }
    ssize_t size = readlink(link, folder, PATH_MAX - 1);
    folder[Py_MAX(size, 0)] = '\0';
    return size > 0;
}

static void write_entry(int index, Event event, int descriptor, const char *folder,
                        const char *path)
{
    size_t folder_size = strlen(folder), path_size = strlen(path);
    size_t size = (sizeof(Entry) + folder_size + path_size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    Journal *journal = journals[index].journal;
    uint64_t start = atomic_fetch_add(&journal->used, size);
    if (start + size > journals[index].capacity) {
        return;
    }
    Entry *entry = (Entry *)(void *)(journal->entries + start);
    atomic_store(&entry->size, (uint32_t)size);
    entry->event = (uint8_t)event;
    entry->folder_size = (uint16_t)folder_size;
    entry->path_size = (uint16_t)path_size;
    entry->time = time_now();
    entry->stamp = (Stamp){.size = -1};
    struct stat status;
    if (event != EVENT_PROBE && fstatat(descriptor, path, &status, 0) == 0) {
        (void)stamp_status(&status, &entry->stamp);
    }
    /* NOLINTBEGIN(bugprone-not-null-terminated-result) */
    memcpy(entry + 1, folder, folder_size);
    memcpy((char *)(entry + 1) + folder_size, path, path_size);
    /* NOLINTEND(bugprone-not-null-terminated-result) */
    atomic_store(&entry->is_whole, 1);
}

static bool is_watched(int index, int skipped)
{
    return index != skipped && atomic_load(&journals[index].journal->watchers) > 0;
}

/* Apart from its caller, which then needs no room on the stack between runs. */
__attribute__((noinline)) static void add_watched(Event event, int descriptor, const char *path,
                                                  int skipped)
{
    int error = errno;
    char folder[PATH_MAX];
    folder[0] = '\0';
    if (strlen(path) < PATH_MAX && (path[0] == '/' || name_folder(descriptor, folder))) {
        uint64_t hash = hash_text(hash_text(0xCBF29CE484222325U + event, folder) * 31, path);
        for (int i = 0; i < atomic_load(&journal_count); i++) {
            if (is_watched(i, skipped) && !is_repeat(journals[i].journal, hash)) {
                write_entry(i, event, descriptor, folder, path);
            }
        }
    }
    errno = error;
}

static void add_to_others(Event event, int descriptor, const char *path, int skipped)
{
    for (int i = 0; path != NULL && i < atomic_load(&journal_count); i++) {
        if (is_watched(i, skipped) && path[0] != '\0') {
            add_watched(event, descriptor, path, skipped);
            return;
        }
    }
}

void add_to_journals(Event event, int folder, const char *path)
{
    add_to_others(event, folder, path, -1);
}

static PyObject *tell_ancestors(PyObject *Py_UNUSED(module), PyObject *args)
{
    int event;
    const char *path;
    if (!PyArg_ParseTuple(args, "iy:tell_ancestors", &event, &path)) {
        return NULL;
    }
    add_to_others((Event)event, AT_FDCWD, path, own_index);
    Py_RETURN_NONE;
}

static PyObject *open_journal(PyObject *Py_UNUSED(module), PyObject *args)
{
    int descriptor, is_own, count = atomic_load(&journal_count);
    if (!PyArg_ParseTuple(args, "ip:open_journal", &descriptor, &is_own)) {
        return NULL;
    }
    struct stat status;
    if (fstat(descriptor, &status) < 0) {
        return PyErr_SetFromErrno(PyExc_OSError);
    }
    if (count == MAX_JOURNALS || (size_t)status.st_size <= sizeof(Journal)) {
        return PyErr_Format(PyExc_ValueError, "runs are nested in over %d processes", MAX_JOURNALS);
    }
    size_t size = (size_t)status.st_size;
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (memory == MAP_FAILED) {
        return PyErr_SetFromErrno(PyExc_OSError);
    }
    journals[count].journal = memory;
    journals[count].capacity = size - sizeof(Journal);
    own_index = is_own ? count : own_index;
    atomic_store(&journal_count, count + 1);
    Py_RETURN_NONE;
}

/* A fork has one thread, so no hook is at work. */
static PyObject *inherit_journals(PyObject *Py_UNUSED(module), PyObject *keeps_parents)
{
    if (own_index >= 0 && keeps_parents != Py_True) {
        int last = atomic_fetch_sub(&journal_count, 1) - 1;
        (void)munmap(journals[own_index].journal, journals[own_index].capacity + sizeof(Journal));
        journals[own_index] = journals[last];
    }
    own_index = -1;
    Py_RETURN_NONE;
}

static Journal *own_journal(void)
{
    if (own_index < 0) {
        PyErr_SetString(PyExc_RuntimeError, "this process has no journal");
        return NULL;
    }
    return journals[own_index].journal;
}

/* A small journal is not emptied, as a late writer could then spoil the next run's entries. */
static void empty_if_large(Journal *journal)
{
    uint64_t used = Py_MIN(atomic_load(&journal->used), journals[own_index].capacity);
    if (used <= KEPT_SIZE) {
        return;
    }
#ifdef MADV_REMOVE
    bool is_zeroed = madvise(journal, sizeof(Journal) + used, MADV_REMOVE) == 0;
#else
    bool is_zeroed = false;
#endif
    if (!is_zeroed) {
        memset(journal->entries, 0, used);
        atomic_store(&journal->used, 0);
    }
}

static PyObject *watch_journal(PyObject *Py_UNUSED(module), PyObject *args)
{
    int change;
    Journal *journal = own_journal();
    if (journal == NULL || !PyArg_ParseTuple(args, "i:watch_journal", &change)) {
        return NULL;
    }
    uint64_t position = atomic_load(&journal->used);
    atomic_fetch_add(&journal->epoch, 1);
    if (atomic_fetch_add(&journal->watchers, (uint32_t)change) + (uint32_t)change == 0) {
        empty_if_large(journal);
    }
    return PyLong_FromUnsignedLongLong(position);
}

static int append_entry(PyObject *list, const Entry *entry)
{
    const char *folder = (const char *)(entry + 1);
    PyObject *item = Py_BuildValue(
        "iy#y#Ly#", (int)entry->event, folder, (Py_ssize_t)entry->folder_size,
        folder + entry->folder_size, (Py_ssize_t)entry->path_size, (long long)entry->time,
        entry->stamp.size < 0 ? NULL : (const char *)&entry->stamp, (Py_ssize_t)sizeof(Stamp));
    int status = item == NULL ? -1 : PyList_Append(list, item);
    Py_XDECREF(item);
    return status;
}

static PyObject *read_journal(PyObject *Py_UNUSED(module), PyObject *args)
{
    unsigned long long at;
    Journal *journal = own_journal();
    if (journal == NULL || !PyArg_ParseTuple(args, "K:read_journal", &at)) {
        return NULL;
    }
    uint64_t end = atomic_load(&journal->used);
    if (end > journals[own_index].capacity) {
        return PyErr_Format(PyExc_OverflowError, "the run has opened too many files");
    }
    PyObject *found = PyList_New(0);
    while (found != NULL && at % ALIGNMENT == 0 && at + sizeof(Entry) <= end) {
        const Entry *entry = (const Entry *)(const void *)(journal->entries + at);
        uint64_t size = atomic_load(&entry->size);
        bool is_whole = atomic_load(&entry->is_whole) && size <= end - at &&
                        sizeof(Entry) + entry->folder_size + entry->path_size <= size;
        if (size > 0 && is_whole && append_entry(found, entry) < 0) {
            Py_CLEAR(found);
        }
        at += size > 0 ? size : ALIGNMENT;
    }
    return Py_BuildValue("NK", found, (unsigned long long)end);
}

PyMethodDef journal_methods[] = {
    {"open_journal", open_journal, METH_VARARGS, NULL},
    {"inherit_journals", inherit_journals, METH_O, NULL},
    {"watch_journal", watch_journal, METH_VARARGS, NULL},
    {"read_journal", read_journal, METH_VARARGS, NULL},
    {"tell_ancestors", tell_ancestors, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
