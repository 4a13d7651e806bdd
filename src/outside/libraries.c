#include "outside/libraries.h"

#include "outside/hooks.h"

#if CAN_HOOK

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef __x86_64__
enum { JUMP_SLOT = R_X86_64_JUMP_SLOT, DATA_SLOT = R_X86_64_GLOB_DAT };
#define FIRST_GLIBC "GLIBC_2.2.5"
#else
enum { JUMP_SLOT = R_AARCH64_JUMP_SLOT, DATA_SLOT = R_AARCH64_GLOB_DAT };
#define FIRST_GLIBC "GLIBC_2.17"
#endif

/* NOLINTBEGIN(performance-no-int-to-ptr) */

typedef struct {
    char *name; /* a copy, as the library may be unloaded */
    uintptr_t base, start, end;
    uintptr_t dynamic, relro_start, relro_end;
} Library;

typedef struct {
    Library *items;
    size_t count, capacity;
    bool is_short; /* of memory */
} Libraries;

typedef struct {
    const Elf64_Sym *symbols;
    const char *names;
    const Elf64_Rela *calls, *data;
    size_t calls_size, data_size, relative_count;
} Tables;

static Function resolve(void *handle, const char *name)
{
    void *found = dlsym(handle, name);
#ifdef __GLIBC__
    /* A newer glibc keeps `__xstat` under its old version alone. */
    found = found != NULL ? found : dlvsym(handle, name, FIRST_GLIBC);
#endif
    return (Function)(uintptr_t)found;
}

static bool holds(const Library *library, uintptr_t address)
{
    return library->start <= address && address < library->end;
}

static int list_library(struct dl_phdr_info *info, size_t Py_UNUSED(size), void *data)
{
    Libraries *all = data;
    Library library = {.base = info->dlpi_addr, .start = UINTPTR_MAX};
    for (size_t i = 0; i < info->dlpi_phnum; i++) {
        const Elf64_Phdr *header = &info->dlpi_phdr[i];
        uintptr_t start = library.base + header->p_vaddr, end = start + header->p_memsz;
        if (header->p_type == PT_LOAD) {
            library.start = Py_MIN(library.start, start);
            library.end = Py_MAX(library.end, end);
        } else if (header->p_type == PT_DYNAMIC) {
            library.dynamic = start;
        } else if (header->p_type == PT_GNU_RELRO) {
            library.relro_start = start;
            library.relro_end = end;
        }
    }
    if (all->count == all->capacity) {
        all->capacity = (all->capacity * 2) + 256;
        Library *items = realloc(all->items, all->capacity * sizeof *items);
        all->is_short = items == NULL;
        all->items = items == NULL ? all->items : items;
    }
    library.name = all->is_short ? NULL : strdup(info->dlpi_name);
    all->is_short = library.name == NULL;
    if (!all->is_short) {
        all->items[all->count++] = library;
    }
    return all->is_short;
}

static Tables tables_of(const Library *library)
{
    Tables tables = {0};
    for (const Elf64_Dyn *entry = (Elf64_Dyn *)library->dynamic; entry->d_tag != DT_NULL; entry++) {
        /* glibc adds the base to these in place, and musl does not. */
        uintptr_t value = entry->d_un.d_val;
        const void *address = (void *)(holds(library, value) ? value : value + library->base);
        switch (entry->d_tag) {
        case DT_SYMTAB:
            tables.symbols = address;
            break;
        case DT_STRTAB:
            tables.names = address;
            break;
        case DT_JMPREL:
            tables.calls = address;
            break;
        case DT_RELA:
            tables.data = address;
            break;
        case DT_PLTRELSZ:
            tables.calls_size = value;
            break;
        case DT_RELASZ:
            tables.data_size = value;
            break;
        case DT_RELACOUNT:
            tables.relative_count = value;
            break;
        default:
            break;
        }
    }
    return tables;
}

/* The loader has made the whole pages of the RELRO segment read-only, and so they are left. */
static int write_slot(const Library *library, uintptr_t slot, Function function)
{
    uintptr_t page_size = (uintptr_t)sysconf(_SC_PAGESIZE), page = slot & -page_size;
    bool is_protected =
        (library->relro_start & -page_size) <= slot && slot < (library->relro_end & -page_size);
    if (is_protected && mprotect((void *)page, page_size, PROT_READ | PROT_WRITE) < 0) {
        return -1;
    }
    __atomic_store_n((Function *)slot, function, __ATOMIC_RELEASE);
    return is_protected ? mprotect((void *)page, page_size, PROT_READ) : 0;
}

/* A slot that has not been called yet points into its own library. One that points anywhere else
 * than at the usual function belongs to another tool, whose own call of libc is hooked. */
static bool is_usual(const Library *library, const Hook *hook, Function current, bool is_call)
{
    return current == *hook->original || (is_call && holds(library, (uintptr_t)current)) ||
           (current != hook->stand_in && current == resolve(RTLD_NEXT, hook->name));
}

static int hook_slots(const Library *library, const Tables *tables, const Elf64_Rela *first,
                      size_t count)
{
    for (const Elf64_Rela *entry = first; count > 0; entry++, count--) {
        uint64_t type = ELF64_R_TYPE(entry->r_info);
        const Elf64_Sym *symbol = &tables->symbols[ELF64_R_SYM(entry->r_info)];
        if ((type != JUMP_SLOT && type != DATA_SLOT) || symbol->st_shndx != SHN_UNDEF) {
            continue;
        }
        const char *name = tables->names + symbol->st_name;
        const Hook *hook = hooks;
        while (hook->name != NULL && (hook->name[0] != name[0] || strcmp(hook->name, name) != 0)) {
            hook++;
        }
        uintptr_t slot = library->base + entry->r_offset;
        if (hook->name != NULL && *hook->original != NULL &&
            is_usual(library, hook, *(Function *)slot, type == JUMP_SLOT) &&
            write_slot(library, slot, hook->stand_in) < 0) {
            PyErr_SetFromErrnoWithFilename(PyExc_OSError, library->name);
            return -1;
        }
    }
    return 0;
}

/* Those are Python, this module, and whatever the stand-ins call, such as a preloaded library. */
static bool is_left_alone(const Library *library)
{
    bool is_left = holds(library, (uintptr_t)PyOS_FSPath) || holds(library, (uintptr_t)hooks);
    for (const Hook *hook = hooks; !is_left && hook->name != NULL; hook++) {
        is_left = holds(library, (uintptr_t)*hook->original);
    }
    return is_left || library->dynamic == 0 || library->name[0] == '\0';
}

/* Opening it again waits until another thread has finished loading it, and keeps it loaded. */
static int hook_library(const Library *library)
{
    void *handle = is_left_alone(library) ? NULL : dlopen(library->name, RTLD_LAZY | RTLD_NOLOAD);
    if (handle == NULL) {
        return 0;
    }
    struct link_map *map = NULL;
    int status = 0;
    if (dlinfo(handle, RTLD_DI_LINKMAP, (void *)&map) == 0 &&
        (uintptr_t)map->l_ld == library->dynamic) {
        Tables tables = tables_of(library);
        size_t count = tables.data_size / sizeof(Elf64_Rela);
        size_t skipped = Py_MIN(tables.relative_count, count);
        status = hook_slots(library, &tables, tables.calls, tables.calls_size / sizeof(Elf64_Rela));
        if (status == 0 && count > 0) {
            status = hook_slots(library, &tables, tables.data + skipped, count - skipped);
        }
    }
    (void)dlclose(handle);
    return status;
}

/* NOLINTEND(performance-no-int-to-ptr) */

static int hook_unless_done(const State *state, const Library *library)
{
    PyObject *address = PyLong_FromSize_t(library->dynamic);
    int status = address == NULL ? -1 : PySet_Contains(state->hooked, address);
    if (status == 0) {
        status = hook_library(library) < 0 ? -1 : PySet_Add(state->hooked, address);
    }
    Py_XDECREF(address);
    return Py_MIN(status, 0);
}

static int read_counts(struct dl_phdr_info *info, size_t Py_UNUSED(size), void *counts)
{
    ((unsigned long long *)counts)[0] = info->dlpi_adds;
    ((unsigned long long *)counts)[1] = info->dlpi_subs;
    return 1;
}

int hook_new_libraries(State *state)
{
    unsigned long long counts[2] = {0};
    if (!state->is_hooking || (dl_iterate_phdr(read_counts, counts), counts[0] == state->loads)) {
        return 0;
    }
    /* Another library may now lie where one that was unloaded did. */
    int status = counts[1] == state->unloads ? 0 : PySet_Clear(state->hooked);
    Libraries all = {0};
    (void)dl_iterate_phdr(list_library, &all);
    for (size_t i = 0; i < all.count; i++) {
        status = status < 0 ? -1 : hook_unless_done(state, &all.items[i]);
        free(all.items[i].name);
    }
    free(all.items);
    (void)dlerror();
    if (status == 0 && all.is_short) {
        PyErr_NoMemory();
        return -1;
    }
    if (status == 0) {
        state->loads = counts[0];
        state->unloads = counts[1];
    }
    return status;
}

static PyObject *hook_libraries(PyObject *module, PyObject *Py_UNUSED(ignored))
{
    State *state = state_of(module);
    for (const Hook *hook = hooks; !state->is_hooking && hook->name != NULL; hook++) {
        *hook->original = resolve(RTLD_DEFAULT, hook->name);
    }
    state->is_hooking = true;
    if (hook_new_libraries(state) < 0) {
        state->is_hooking = false;
        return NULL;
    }
    Py_RETURN_NONE;
}

#else

int hook_new_libraries(State *Py_UNUSED(state))
{
    return 0;
}

static PyObject *hook_libraries(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    return PyErr_Format(PyExc_OSError, "that needs Linux on x86-64 or AArch64");
}

#endif

PyMethodDef library_methods[] = {
    {"hook_libraries", hook_libraries, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};
