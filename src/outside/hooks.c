#include "outside/hooks.h"

#if CAN_HOOK

#include <fcntl.h>
#include <stdarg.h>

#include "outside/journal.h"

static Event event_of_flags(int flags)
{
    if (flags & O_PATH) {
        return EVENT_PROBE;
    }
    if (flags & O_DIRECTORY) { /* O_TMPFILE has this bit too, and makes a file without a name */
        return (flags & O_ACCMODE) == O_RDONLY ? EVENT_LIST : EVENT_PROBE;
    }
    return event_of_opening(flags);
}

static Event event_of_mode(const char *mode)
{
    if (mode == NULL || mode[0] == 'w') {
        return EVENT_WRITE;
    }
    if (strchr(mode, '+') != NULL) {
        return EVENT_UPDATE;
    }
    return mode[0] == 'a' ? EVENT_APPEND : EVENT_READ;
}

static bool takes_mode(int flags)
{
    return (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE;
}

/* clang-format off */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define HERE(event, path) add_to_journals(event, AT_FDCWD, path)
#define AT(event) add_to_journals(event, folder, path)
#define PATH const char *path

/* A name, its result, its parameters, the same as arguments, and what to add to the journals. The
 * names with "64" are the same functions on a 64-bit system. Those with "_2" are what a fortified
 * build calls, and those with "x" what one for a glibc before 2.33 does. */
#define TWINS(X, name, twin, ...) X(name, __VA_ARGS__) X(twin, __VA_ARGS__)
#define FIXED(X) \
    TWINS(X, __open_2, __open64_2, int, (PATH, int flags), (path, flags), \
          HERE(event_of_flags(flags), path)) \
    TWINS(X, __openat_2, __openat64_2, int, (int folder, PATH, int flags), (folder, path, flags), \
          AT(event_of_flags(flags))) \
    TWINS(X, creat, creat64, int, (PATH, mode_t mode), (path, mode), HERE(EVENT_WRITE, path)) \
    TWINS(X, fopen, fopen64, void *, (PATH, const char *mode), (path, mode), \
          HERE(event_of_mode(mode), path)) \
    TWINS(X, freopen, freopen64, void *, (PATH, const char *mode, void *file), (path, mode, file), \
          HERE(event_of_mode(mode), path)) \
    TWINS(X, stat, stat64, int, (PATH, void *out), (path, out), HERE(EVENT_PROBE, path)) \
    TWINS(X, lstat, lstat64, int, (PATH, void *out), (path, out), HERE(EVENT_PROBE, path)) \
    TWINS(X, fstatat, fstatat64, int, (int folder, PATH, void *out, int flags), \
          (folder, path, out, flags), AT(EVENT_PROBE)) \
    TWINS(X, __xstat, __xstat64, int, (int version, PATH, void *out), (version, path, out), \
          HERE(EVENT_PROBE, path)) \
    TWINS(X, __lxstat, __lxstat64, int, (int version, PATH, void *out), (version, path, out), \
          HERE(EVENT_PROBE, path)) \
    TWINS(X, __fxstatat, __fxstatat64, int, (int version, int folder, PATH, void *out, int flags), \
          (version, folder, path, out, flags), AT(EVENT_PROBE)) \
    X(statx, int, (int folder, PATH, int flags, unsigned mask, void *out), \
      (folder, path, flags, mask, out), AT(EVENT_PROBE)) \
    X(access, int, (PATH, int mode), (path, mode), HERE(EVENT_PROBE, path)) \
    X(faccessat, int, (int folder, PATH, int mode, int flags), (folder, path, mode, flags), \
      AT(EVENT_PROBE)) \
    X(opendir, void *, (PATH), (path), HERE(EVENT_LIST, path)) \
    TWINS(X, scandir, scandir64, int, (PATH, void *out, Function filter, Function order), \
          (path, out, filter, order), HERE(EVENT_LIST, path)) \
    X(mkdir, int, (PATH, mode_t mode), (path, mode), HERE(EVENT_MAKE_FOLDER, path)) \
    TWINS(X, unlink, remove, int, (PATH), (path), HERE(EVENT_REMOVE, path)) \
    TWINS(X, truncate, truncate64, int, (PATH, off_t size), (path, size), HERE(EVENT_WRITE, path)) \
    X(rename, int, (PATH, const char *to), (path, to), \
      HERE(EVENT_REMOVE, path); HERE(EVENT_WRITE, to)) \
    X(renameat, int, (int folder, PATH, int other, const char *to), (folder, path, other, to), \
      AT(EVENT_REMOVE); add_to_journals(EVENT_WRITE, other, to)) \
    X(unlinkat, int, (int folder, PATH, int flags), (folder, path, flags), AT(EVENT_REMOVE))
#define VARIADIC(X) \
    TWINS(X, open, open64, int, (PATH, int flags, ...), (path, flags, mode), AT_FDCWD) \
    TWINS(X, openat, openat64, int, (int folder, PATH, int flags, ...), \
          (folder, path, flags, mode), folder)

#define DEFINE(name, result, parameters, arguments, note) \
    static Function original_##name; \
    static result hook_##name parameters \
    { \
        note; \
        return ((result (*) parameters)original_##name) arguments; \
    }
#define DEFINE_VARIADIC(name, result, parameters, arguments, folder) \
    static Function original_##name; \
    static result hook_##name parameters \
    { \
        va_list rest; \
        va_start(rest, flags); \
        mode_t mode = takes_mode(flags) ? va_arg(rest, mode_t) : 0; \
        va_end(rest); \
        add_to_journals(event_of_flags(flags), folder, path); \
        int descriptor = ((result (*) parameters)original_##name) arguments; \
        if (descriptor >= 0 && (flags & O_EXCL)) { \
            add_to_journals(EVENT_CREATED, folder, path); \
        } \
        return descriptor; \
    }
#define ROW(name, ...) {#name, (Function)hook_##name, &original_##name},

FIXED(DEFINE)
VARIADIC(DEFINE_VARIADIC)

const Hook hooks[] = {FIXED(ROW) VARIADIC(ROW) {NULL, NULL, NULL}};
/* NOLINTEND(bugprone-macro-parentheses) */
/* clang-format on */

#endif
